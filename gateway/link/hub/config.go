package hub

import (
	"maps"
	"path"
	"slices"

	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/tls"
)

// Config is an ingress of type link.
type Config struct {
	// Listen is a host and a port, for both UDP and TCP. It is required.
	Listen string `yaml:"listen"`
	// ProxyFrom names the load balancers that begin each TCP connection with a PROXY
	// protocol header. The default is none.
	ProxyFrom []ingress.Network `yaml:"proxy_from"`
	// TLS has the hub's certificate and key, and the CA of its sites. It is required.
	TLS *tls.Config `yaml:"tls"`
	// Transport is auto, the default, which takes both, or tcp, which leaves UDP closed.
	Transport link.Transport `yaml:"transport"`
	// Relays names the sites that may pass on others' messages, each with patterns
	// for the sites that it may speak for. Where it is not set, a site with a hub's
	// certificate may speak for any, and every other only for itself.
	Relays map[string][]string `yaml:"relays"`
	// Queue bounds the commands that wait for each site.
	Queue QueueConfig `yaml:"queue"`
}

// Listener returns the settings that every listener has.
func (c *Config) Listener() *ingress.Endpoint {
	return &ingress.Endpoint{Listen: c.Listen, TLS: c.TLS, Anonymous: true}
}

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Listener().Check(f)
	c.Queue.Check(f.At("queue"))
	if c.TLS == nil || c.TLS.CA == "" {
		f.Addf("a link needs tls: {cert, key, ca}; `sluice cert` makes them")
	}
	if c.Transport == link.QUIC {
		f.At("transport").Addf("a hub always takes TCP, for edges whose UDP is blocked; write auto or tcp")
	}
	for _, relay := range slices.Sorted(maps.Keys(c.Relays)) {
		for i, pattern := range c.Relays[relay] {
			if _, err := path.Match(pattern, ""); err != nil {
				f.At("relays", relay, i).Addf(`%q is not a pattern; write a site's name, or one with a star such as "plant-*"`, pattern)
			}
		}
	}
}

// QueueConfig bounds what a hub keeps for one lane of one site. A command beyond
// it becomes a dead letter. With no limits, buffer.max_size is the bound, and commands wait for room.
type QueueConfig struct {
	// MaxMessages is unlimited by default.
	MaxMessages int `yaml:"max_messages"`
	// MaxSize is unlimited by default.
	MaxSize config.Size `yaml:"max_size"`
}

// Check records what is wrong with the settings.
func (c *QueueConfig) Check(f config.Faults) {
	if c.MaxMessages < 0 {
		f.At("max_messages").Addf("cannot be negative")
	}
}
