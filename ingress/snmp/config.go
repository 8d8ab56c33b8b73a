package snmp

import (
	"maps"
	"slices"
	"strings"

	"github.com/gosnmp/gosnmp"

	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/config"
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
	// KeepOriginal adds the packet, which holds the community, to each event. The default is false.
	KeepOriginal bool `yaml:"keep_original"`
}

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

// A User must authenticate if it has an AuthPassword, and encrypt if it has a PrivacyPassword.
type User struct {
	Auth            string        `yaml:"auth"` // the default is sha
	AuthPassword    config.Secret `yaml:"auth_password"`
	Privacy         string        `yaml:"privacy"` // the default is aes
	PrivacyPassword config.Secret `yaml:"privacy_password"`
	// IgnoreTime takes packets from outside the time window. The default is false.
	IgnoreTime bool `yaml:"ignore_time"`
}

var (
	hashes = map[string]gosnmp.SnmpV3AuthProtocol{
		"md5": gosnmp.MD5, "sha": gosnmp.SHA, "sha224": gosnmp.SHA224, "sha256": gosnmp.SHA256, "sha384": gosnmp.SHA384, "sha512": gosnmp.SHA512,
	}
	ciphers = map[string]gosnmp.SnmpV3PrivProtocol{
		"des": gosnmp.DES, "aes": gosnmp.AES, "aes192": gosnmp.AES192, "aes256": gosnmp.AES256, "aes192c": gosnmp.AES192C, "aes256c": gosnmp.AES256C,
	}
)

func spelled(name, otherwise string) string {
	if name == "" {
		return otherwise
	}
	return strings.ReplaceAll(strings.ToLower(name), "-", "")
}

func (c *Config) asks() bool { return len(c.Communities)+len(c.Users) > 0 }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Listener().CheckAdvising(f, "add communities or users")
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
		f.At("auth").OneOf(spelled(u.Auth, "sha"), slices.Sorted(maps.Keys(hashes))...)
		f.At("privacy").OneOf(spelled(u.Privacy, "aes"), slices.Sorted(maps.Keys(ciphers))...)
		if u.AuthPassword == "" && (u.Auth != "" || u.PrivacyPassword != "") {
			f.Addf("needs an auth_password")
		}
		if u.PrivacyPassword == "" && u.Privacy != "" {
			f.Addf("needs a privacy_password")
		}
	}
}

// decoder returns what reads the user's packets, and those of versions 1 and 2c.
func (u User) decoder(name string) *gosnmp.GoSNMP {
	usm := &gosnmp.UsmSecurityParameters{UserName: name, AuthenticationProtocol: gosnmp.NoAuth, PrivacyProtocol: gosnmp.NoPriv}
	d := &gosnmp.GoSNMP{Version: gosnmp.Version3, SecurityModel: gosnmp.UserSecurityModel, SecurityParameters: usm}
	if u.AuthPassword != "" {
		d.MsgFlags, usm.AuthenticationProtocol, usm.AuthenticationPassphrase = gosnmp.AuthNoPriv, hashes[spelled(u.Auth, "sha")], u.AuthPassword.Reveal()
	}
	if u.PrivacyPassword != "" {
		d.MsgFlags, usm.PrivacyProtocol, usm.PrivacyPassphrase = gosnmp.AuthPriv, ciphers[spelled(u.Privacy, "aes")], u.PrivacyPassword.Reveal()
	}
	return d
}
