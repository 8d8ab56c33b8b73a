package gateway

import (
	"cmp"
	"slices"

	"sluice/tls"
)

// expiries reads every TLS file that the config names, and gives the most pressing first.
func (c *Config) expiries() []tls.Expiry {
	all := c.Admin.TLS.Expiries()
	for _, s := range c.sections() {
		all = append(all, s.files().Expiries()...)
	}
	slices.SortFunc(all, func(a, b tls.Expiry) int {
		return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.File, b.File), cmp.Compare(a.Kind, b.Kind))
	})
	return slices.CompactFunc(all, func(a, b tls.Expiry) bool { return a.File == b.File && a.Kind == b.Kind })
}
