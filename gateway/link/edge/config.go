package edge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/tls"
)

const (
	// defaultTimeout leaves the delivery loop time to see a silent line within 30 s.
	defaultTimeout = 25 * time.Second
	maxAddresses   = 6
)

// Config is an egress of type link.
type Config struct {
	// Address is a hub's host and port, or several in order of preference.
	Address []string `yaml:"address"`
	// TLS has this site's certificate and key, and the hubs' CA. It is required.
	TLS *tls.Config `yaml:"tls"`
	// Confirm is when this site's copy is freed: hub, or core, the default. Writing
	// core also has sync routes wait for the hub's egresses.
	Confirm Confirm `yaml:"confirm"`
	// Transport is auto, the default, quic or tcp.
	Transport link.Transport `yaml:"transport"`
	// Bandwidth caps the bytes a second, each way. The default is no cap.
	Bandwidth config.Size `yaml:"bandwidth"`
	// Timeout is how long a silent line takes to be noticed. The default is 25s.
	// The cost of an idle link falls in proportion as it rises.
	Timeout time.Duration `yaml:"timeout"`
	// Lanes has an allowance for the lane normal or bulk, on a metered line. Urgent always passes.
	Lanes map[string]Allowance `yaml:"lanes"`
}

// Confirm is what must have a message before its sender frees its copy.
type Confirm uint8

const (
	// ConfirmDefault waits for the hub's egresses, but holds up nothing else: a sync route waits
	// only for the hub's disk, and a message in a hub's window or delay counts as delivered.
	ConfirmDefault Confirm = iota
	// ConfirmHub waits for the hub's disk.
	ConfirmHub
	// ConfirmCore waits for the hub's egresses, in sync routes and through windows and delays too.
	ConfirmCore
)

// UnmarshalText reads hub or core in any letter case.
func (c *Confirm) UnmarshalText(text []byte) error {
	i := slices.Index([]string{"hub", "core"}, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("%q cannot confirm a message; write hub or core", text)
	}
	*c = ConfirmHub + Confirm(i)
	return nil
}

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if len(c.Address) == 0 {
		f.Addf(`needs its hub's address, such as address: "hub.example:7447"`)
	} else if len(c.Address) > maxAddresses {
		f.At("address").Addf("has %d hubs; list at most %d", len(c.Address), maxAddresses)
	}
	for i, address := range c.Address {
		if !config.IsAddress(address) {
			f.At("address", i).Addf(`%q is not a host and a port, such as "hub.example:7447"`, address)
		} else if slices.Index(c.Address, address) < i {
			f.At("address", i).Addf("%s is listed twice; remove one", address)
		}
	}
	if c.TLS == nil || c.TLS.Cert == "" && c.TLS.Key == "" {
		f.Addf("a link needs tls: {cert, key, ca}; `sluice cert` makes them")
	}
	c.TLS.CheckClient(f.At("tls"))
	if c.Bandwidth != 0 && c.Bandwidth < link.MinBandwidth {
		f.At("bandwidth").Addf("is too little to keep a link up; allow at least %d bytes a second", link.MinBandwidth)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Lanes)) {
		if name == message.Urgent.String() {
			f.At("lanes", name).Addf("urgent messages always pass; limit normal or bulk, and route to urgent only what must not wait")
		} else {
			f.At("lanes", name).OneOf(name, message.Normal.String(), message.Bulk.String())
		}
	}
	if c.Timeout != 0 && (c.Timeout < link.MinTimeout || c.Timeout > link.MaxTimeout) {
		f.At("timeout").Addf("must be from %v to %v", link.MinTimeout, link.MaxTimeout)
	}
}
