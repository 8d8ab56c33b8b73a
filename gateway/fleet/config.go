// Package fleet runs many sites from their hubs, over the control stream of the link. This
// package has what the two ends share; the hub's end is in control, and the site's in agent.
//
// It guarantees that:
//
//   - A site's key is made at the site. A token is good for one site, once, and only at a hub
//     under the CA that it pins.
//   - A hub has no power over a site whose own file does not say `managed`. That file keeps the
//     site's name, data, admin listener and link, so no config from a hub can take those away.
//   - A config is the site's last good one only after it has run with no new fault, and a hub
//     has been heard under it. After any crash the site starts on its last good one.
//   - What hubs share through Kafka is signed and encrypted under the CA's key, and only moves
//     forward, so the right to read or write that topic is no power over a site.
package fleet

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	"sluice/internal/config"
	"sluice/tls"
)

// Link is the name of the egress by which a site is managed.
const Link = "central"

const maxAddresses = 6 // as many as a link takes

// Config is the `fleet` key. A hub sets ca_key and addresses, and a site sets managed.
type Config struct {
	// CAKey is the key that signs the certificates of sites that join. Every hub of a fleet has the same.
	CAKey config.Path `yaml:"ca_key"`
	// CACert is that key's certificate, with any intermediates above it. The default is the link's tls.ca.
	CACert config.Path `yaml:"ca_cert"`
	// Addresses are the hosts and ports at which sites reach the hubs, in order of preference.
	Addresses []string `yaml:"addresses"`
	// CertLifetime is how long a site's certificate is good. It is renewed after a third of that. The default is 730d.
	CertLifetime time.Duration `yaml:"cert_lifetime"`
	// Kafka names the egress through whose cluster the hubs share the fleet. With several
	// addresses the default is the egress of type kafka; with one, nothing is shared.
	Kafka string `yaml:"kafka"`

	// Managed lets the hubs of the egress central configure this site and call its API. `sluice join` writes it.
	Managed bool `yaml:"managed"`
	// Offer names the environment variables that a config from a hub may read. The default is none.
	Offer []string `yaml:"offer"`
	// RevertAfter is how long a site waits for a hub under a new config before it goes back. The default is 1m.
	RevertAfter time.Duration `yaml:"revert_after"`
}

// IsHub reports whether sites may join here.
func (c *Config) IsHub() bool { return c.CAKey != "" }

// Lifetime returns CertLifetime or its default.
func (c *Config) Lifetime() time.Duration { return cmp.Or(c.CertLifetime, 730*24*time.Hour) }

// Patience returns RevertAfter or its default.
func (c *Config) Patience() time.Duration { return cmp.Or(c.RevertAfter, time.Minute) }

// Check records what is wrong with the settings by themselves.
func (c *Config) Check(f config.Faults) {
	switch {
	case !c.IsHub() && (len(c.Addresses) > 0 || c.CACert != "" || c.CertLifetime != 0 || c.Kafka != ""):
		f.Addf("a hub needs the key that signs its sites' certificates; add ca_key: ca-key.pem")
	case c.IsHub() && len(c.Addresses) == 0:
		f.Addf(`needs the addresses at which sites reach the hubs, such as addresses: ["hub.example:7447"]`)
	case len(c.Addresses) > maxAddresses:
		f.At("addresses").Addf("has %d hubs; list at most %d", len(c.Addresses), maxAddresses)
	}
	for i, address := range c.Addresses {
		if !config.IsAddress(address) {
			f.At("addresses", i).Addf(`%q is not a host and a port, such as "hub.example:7447"`, address)
		} else if slices.Index(c.Addresses, address) < i {
			f.At("addresses", i).Addf("%s is listed twice; remove one", address)
		}
	}
	if c.Lifetime() < 10*time.Second {
		f.At("cert_lifetime").Addf("must be 10s or more")
	}
	if !c.Managed && (len(c.Offer) > 0 || c.RevertAfter != 0) {
		f.Addf("offer and revert_after are for a site that a hub manages; add managed: true")
	}
	for i, name := range c.Offer {
		if err := CheckVariable(name); err != nil {
			f.At("offer", i).Addf("%v", err)
		}
	}
	if c.Patience() < time.Second || c.Patience() > MaxPatience {
		f.At("revert_after").Addf("must be from 1s to %v", MaxPatience)
	}
}

// SiteVariable holds the site's name in every config from a hub.
const SiteVariable = "SITE"

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w{0,127}$`)
	siteName     = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)
)

// CheckVariable reports why a site cannot be given, or offer, a variable of this name.
func CheckVariable(name string) error {
	if !variableName.MatchString(name) {
		return fmt.Errorf("%.140q cannot name a variable; use letters, digits and _, with no digit first", name)
	}
	if name == SiteVariable {
		return fmt.Errorf("the variable %s is always the site's name", name)
	}
	return nil
}

// CheckName reports why a site, an ingress or an egress cannot have this name. A name must
// be good as a folder, in a Kafka transactional id and in a list of sites.
func CheckName(name string) error {
	if !siteName.MatchString(name) {
		return fmt.Errorf("%.80q cannot be a name; use up to 64 letters, digits, dots, - and _, starting with a letter or digit", name)
	}
	return nil
}

// LoadAuthority reads the CA that signs for a hub, whose link has these files.
func LoadAuthority(c Config, link *tls.Config) (*tls.Authority, error) {
	authority, err := tls.LoadAuthority(cmp.Or(c.CACert, link.CA), c.CAKey)
	if err != nil {
		return nil, fmt.Errorf("%w; for an intermediate CA, name its certificate with fleet.ca_cert", err)
	}
	if err := authority.Under(link.CA); err != nil {
		return nil, fmt.Errorf("%w, so this hub would refuse the sites that it lets join; add the intermediates to fleet.ca_cert", err)
	}
	return authority, nil
}
