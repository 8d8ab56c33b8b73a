package conf

import (
	"cmp"
	"slices"

	"sluice/tls"
)

// Expiries reads every TLS file that the config names, and gives the most pressing first.
func (c *Config) Expiries() []tls.Expiry {
	all := c.Admin.TLS.Expiries()
	for _, s := range c.Sections() {
		all = append(all, s.Settings.Network().TLS.Expiries()...)
	}
	slices.SortFunc(all, func(a, b tls.Expiry) int {
		return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.File, b.File), cmp.Compare(a.Kind, b.Kind))
	})
	return slices.CompactFunc(all, func(a, b tls.Expiry) bool { return a.File == b.File && a.Kind == b.Kind })
}
