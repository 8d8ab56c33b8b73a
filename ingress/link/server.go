// Package link is the receiving half of each end of a site link: the Server, at
// which a hub takes its edges' messages, and the Inbox, at which an edge takes
// commands. Each stores what it knows of a batch in the same commit as the batch,
// so whatever is sent again, after any crash, is stored once.
//
// They keep in the buffer:
//
//	link/NAME/site/SITE                 when a site was last seen, as JSON
//	link/NAME/cursor/SITE/EGRESS/LANE   what the hub holds of a site's lane
//	link/NAME/seen/LANE/PAGE            the fingerprints of an edge's last commands
package link

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"sync"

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
}

// Listener returns the settings that every listener has.
func (c *Config) Listener() *ingress.Endpoint {
	return &ingress.Endpoint{Listen: c.Listen, TLS: c.TLS, Anonymous: true}
}

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Listener().Check(f)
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

// Commands is what the hub has for its sites.
type Commands interface {
	// Serve starts to send a site its commands. wait is called once the link has ended.
	Serve(conn *link.Conn) (wait func())
	// Tally calls visit with numbers to add to a site's.
	Tally(visit func(site string, waiting int, expired uint64))
}

// A Server is a hub's listener.
type Server struct {
	cfg      Config
	input    *ingress.Input
	commands Commands
	prefix   string
	links    *link.Listener
	streams  net.Listener

	leaving sync.WaitGroup // one for each link admitted and not yet cleared away

	mu    sync.Mutex // guards sites, and each one's fields
	sites map[string]*site
}

// Listen binds the hub's port.
func Listen(cfg Config, input *ingress.Input, commands Commands) (*Server, error) {
	s, err := New(cfg, input, commands, nil)
	if err == nil {
		s.links.Enter = input.Enter
		s.streams, err = s.links.Bind(cfg.Listen, cfg.Transport != link.TCP)
		s.streams = ingress.Paced(ingress.BehindProxies(input.Limit(s.streams), cfg.ProxyFrom))
	}
	return s, err
}

// New returns a hub that takes its byte streams from a listener of the caller's.
func New(cfg Config, input *ingress.Input, commands Commands, streams net.Listener) (*Server, error) {
	secure, err := cfg.TLS.Server()
	if err != nil {
		return nil, err
	}
	if streams == nil { // the turns are the process's, which a simulated network must not wait on
		ingress.PaceHandshakes(secure)
	}
	s := &Server{cfg: cfg, input: input, commands: commands, prefix: "link/" + input.Name + "/", streams: streams}
	s.links = link.NewListener(input.Site(), secure, hub{s})
	if err := s.loadSites(); err != nil {
		return nil, fmt.Errorf("reading the list of sites: %w", err)
	}
	return s, nil
}

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.streams.Addr() }

// Serve takes links until ctx ends, and then tells each edge that it is stopping.
func (s *Server) Serve(ctx context.Context) error {
	var quic sync.WaitGroup
	quic.Go(func() { s.links.ServeQUIC(ctx) })
	ingress.Accept(ctx, s.streams, s.links.ServeStream)
	quic.Wait()
	s.leaving.Wait()
	s.links.Close()
	return nil
}
