package gateway

import (
	"log/slog"
	"maps"
	"path/filepath"
	"slices"

	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/broker"
	"sluice/internal/config"
)

// endpoint returns the settings that a section has as a listener, or nil.
func (s section) endpoint() *ingress.Endpoint {
	if listener, ok := s.settings.(interface{ Listener() *ingress.Endpoint }); ok {
		return listener.Listener()
	}
	return nil
}

func (c *Config) checkAccess(f config.Faults) {
	if c.Audit.File == "" {
		c.Audit.File = config.Path(filepath.Join(string(c.Data), "audit.log"))
	}
	c.Limits.Check(f.At("limits"))
	c.Tenants.Check(f.At("tenants"))
	names := slices.Sorted(maps.Keys(c.Tenants))
	for _, name := range names {
		checkName(name, f.At("tenants", name))
	}
	for _, s := range c.sections() {
		if e := s.endpoint(); e != nil && e.Auth != nil && e.Auth.Tenant != "" && !slices.Contains(names, e.Auth.Tenant) {
			f.At(s.side, s.name, "auth", "tenant").Addf("%q is not listed under tenants%s", e.Auth.Tenant, config.Suggest(e.Auth.Tenant, names))
		}
	}
}

func (c *Config) subscriberQuotas() map[string]broker.Quota {
	quotas := map[string]broker.Quota{}
	for name, t := range c.Tenants {
		quotas[name] = broker.Quota{Sessions: t.MaxSessions, Queues: t.MaxQueues, Retained: t.MaxRetained, RetainedSize: int64(t.MaxRetainedSize)}
	}
	return quotas
}

func (c *Config) auditLog(log *slog.Logger) *slog.Logger {
	return slog.New(slog.NewJSONHandler(access.NewAuditFile(c.Audit, log), nil))
}

// seatTenants puts a wiring's tenants in force for new logins. An input's guard reviews the old.
func (g *Gateway) seatTenants(w *wiring) {
	g.broker.SetTenants(w.config.subscriberQuotas())
	g.gate.SetTenants(w.tenants)
}

// guard gives a listener's input its `auth`, whatever the adapter.
func (p *part) guard(s section) error {
	if e := s.endpoint(); e != nil && p.input != nil {
		return p.input.Guard(e)
	}
	return nil
}
