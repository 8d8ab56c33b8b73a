package admin

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/tls"
)

// defaultListen is where the admin listener is unless the config says otherwise.
const defaultListen = "127.0.0.1:9600"

// minToken makes guessing hopeless, so that failures need no lock-out.
const minToken = 16

// Config is the admin listener's settings.
type Config struct {
	// Listen is a host and a port. The default is 127.0.0.1:9600.
	Listen string `yaml:"listen"`
	// Token has the role admin. The default is none.
	Token config.Secret `yaml:"token"`
	// Tokens is a file of bearer tokens, each with its user, as `sluice passwd --token` writes it.
	Tokens config.Path `yaml:"tokens"`
	// JWT accepts signed tokens.
	JWT *access.JWT `yaml:"jwt"`
	// Users gives users of Tokens and JWT their roles: viewer, operator or admin.
	Users map[string]Role `yaml:"users"`
	// Groups gives a role to each JWT that names the group.
	Groups map[string]Role `yaml:"groups"`
	// GroupsClaim is the claim that lists a JWT's groups. The default is groups.
	GroupsClaim string `yaml:"groups_claim"`
	// TLS is off by default.
	TLS *tls.Config `yaml:"tls"`
	// Anonymous makes a viewer of whoever gives no token. By default that is so only on
	// loopback, and with none of Token, Tokens and JWT.
	Anonymous bool `yaml:"anonymous"`
	// Pprof serves Go's profiles from the start. By default the API must ask for them.
	Pprof bool `yaml:"pprof"`
}

func (c *Config) logins() *access.Config { return &access.Config{Tokens: c.Tokens, JWT: c.JWT} }

func (c *Config) hasLogins() bool { return c.Token != "" || c.logins().AsksForSecret() }

// Check reports what is wrong with c, and fills in its default.
func (c *Config) Check(f config.Faults) {
	if c.Listen == "" {
		c.Listen = defaultListen
	}
	(&ingress.Endpoint{Listen: c.Listen, TLS: c.TLS, Anonymous: true}).Check(f)
	if c.TLS != nil && c.TLS.CA != "" {
		f.At("tls", "ca").Addf("client certificates would shut out health checks; remove this, and set admin.token")
	}
	token := c.Token.Reveal()
	if token != "" && !soundToken(token) {
		f.At("token").Addf("must be %d or more ASCII characters, with no spaces; `openssl rand -hex 24` makes one", minToken)
	}
	c.logins().Check(f)
	c.checkRoles(f)
	host, _, err := net.SplitHostPort(c.Listen)
	switch {
	case err != nil || loopback(host):
	case !c.hasLogins() && !c.Anonymous:
		f.At("listen").Addf("anyone who can reach %s could see its clients and topics; "+
			"set admin.token, listen on 127.0.0.1, or add anonymous: true", c.Listen)
	case c.TLS == nil && token != "":
		f.At("token").Warnf("the token crosses the network unencrypted; add admin.tls")
	case c.TLS == nil && c.hasLogins():
		f.At("listen").Warnf("tokens cross the network unencrypted; add admin.tls")
	}
}

func (c *Config) checkRoles(f config.Faults) {
	check := func(key string, roles map[string]Role) {
		for _, name := range slices.Sorted(maps.Keys(roles)) {
			if !roles[name].Covers(Viewer) {
				f.At(key, name).Addf("must be %s", roleChoices)
			}
		}
	}
	check("users", c.Users)
	check("groups", c.Groups)
	switch {
	case c.JWT == nil && (len(c.Groups) > 0 || c.GroupsClaim != ""):
		f.Addf("only a JWT has groups; add admin.jwt, or remove groups and groups_claim")
	case len(c.Users) > 0 && !c.logins().AsksForSecret():
		f.At("users").Addf("these users have no way to log in; add admin.tokens or admin.jwt")
	case c.Tokens != "" && len(c.Users) == 0:
		f.At("tokens").Addf("none of its users has a role; add admin.users, such as {prometheus: viewer}")
	case c.JWT != nil && len(c.Users)+len(c.Groups) == 0:
		f.At("jwt").Addf("no token would have a role; add admin.groups, such as {noc: operator}, or admin.users")
	case c.JWT != nil && c.JWT.TenantClaim != "":
		f.At("jwt", "tenant_claim").Addf("a role covers every tenant, so this would confine nobody; remove it")
	}
}

// roleOf returns the greatest role that a user has, in its own name or by a group.
func (c *Config) roleOf(id access.Identity) Role {
	role := c.Users[id.User]
	for _, group := range id.Groups {
		if !role.Covers(c.Groups[group]) {
			role = c.Groups[group]
		}
	}
	return role
}

func soundToken(token string) bool {
	return len(token) >= minToken && !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
