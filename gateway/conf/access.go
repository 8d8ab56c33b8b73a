package conf

import (
	"log/slog"
	"maps"
	"path/filepath"
	"slices"

	"sluice/internal/access"
	"sluice/internal/broker"
	"sluice/internal/config"
)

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
	for _, s := range c.Sections() {
		if e := s.Settings.Network().Endpoint; e != nil && e.Auth != nil && e.Auth.Tenant != "" && !slices.Contains(names, e.Auth.Tenant) {
			f.At(s.Side, s.Name, "auth", "tenant").Addf("%q is not listed under tenants%s", e.Auth.Tenant, config.Suggest(e.Auth.Tenant, names))
		}
	}
}

// SubscriberQuotas returns what each tenant may keep among the local subscribers.
func (c *Config) SubscriberQuotas() map[string]broker.Quota {
	quotas := map[string]broker.Quota{}
	for name, t := range c.Tenants {
		quotas[name] = broker.Quota{Sessions: t.MaxSessions, Queues: t.MaxQueues, Retained: t.MaxRetained, RetainedSize: int64(t.MaxRetainedSize)}
	}
	return quotas
}

// AuditLog returns the audit log, which tells log when it cannot be written.
func (c *Config) AuditLog(log *slog.Logger) *slog.Logger {
	return slog.New(slog.NewJSONHandler(access.NewAuditFile(c.Audit, log), nil))
}
