package snmp

import (
	"maps"
	"slices"

	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/internal/mib"
	wire "sluice/internal/wire/snmp"
)

// Config is an ingress of type snmp.
type Config struct {
	// Listen is a host and a UDP port. It is required.
	Listen string `yaml:"listen"`
	// Communities are those that versions 1 and 2c may send, each under the name of its user.
	Communities map[string]config.Secret `yaml:"communities"`
	// Users are those of version 3, by name.
	Users map[string]User `yaml:"users"`
	// Auth says what the users may do. The default is anything.
	Auth *Auth `yaml:"auth"`
	// Anonymous takes any community. That is the default on loopback, if there are no
	// communities or users.
	Anonymous bool `yaml:"anonymous"`
	// MIBs are files, or folders of them, that give names to traps and variables.
	MIBs []config.Path `yaml:"mibs"`
	// KeepOriginal adds the packet, which holds the community, to each event. The default is false.
	KeepOriginal bool `yaml:"keep_original"`

	mibsDigest string
}

// FilesRead has a reload reopen the ingress if its MIBs have changed.
func (c *Config) FilesRead() (key, digest string) { return "mibs", c.mibsDigest }

// Auth is the part of a listener's `auth` that is not about secrets.
type Auth struct {
	ACL    config.Path `yaml:"acl"`
	Tenant string      `yaml:"tenant"`
}

// Listener returns the settings that every listener has. A sender that is neither
// anonymous nor known never comes as far as a login.
func (c *Config) Listener() *ingress.Endpoint {
	e := &ingress.Endpoint{Listen: c.Listen, Anonymous: c.Anonymous || c.asks()}
	if c.Auth != nil {
		e.Auth = &access.Config{ACL: c.Auth.ACL, Tenant: c.Auth.Tenant}
	}
	return e
}

// A User is one of version 3. It must use the security level that its passwords allow.
type User struct {
	wire.Security `yaml:",inline"`

	// IgnoreTime takes packets from outside the time window. The default is false.
	IgnoreTime bool `yaml:"ignore_time"`
}

func (c *Config) asks() bool { return len(c.Communities)+len(c.Users) > 0 }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Listener().CheckAdvising(f, "add communities or users")
	c.mibsDigest = mib.Check(c.MIBs, f.At("mibs")).Digest
	owners := map[config.Secret]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Communities)) {
		community, f := c.Communities[name], f.At("communities", name)
		if err := access.CheckUser(name); err != nil {
			f.Addf("%v", err)
		} else if community == "" {
			f.Addf("is empty; give the community, or take any with anonymous: true")
		} else if other, taken := owners[community]; taken {
			f.Addf("is also the community of %s; give each its own", other)
		}
		owners[community] = name
	}
	for _, name := range slices.Sorted(maps.Keys(c.Users)) {
		u, f := c.Users[name], f.At("users", name)
		if err := access.CheckUser(name); err != nil {
			f.Addf("%v", err)
		}
		u.Check(f)
	}
}
