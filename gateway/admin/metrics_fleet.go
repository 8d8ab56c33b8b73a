package admin

import (
	"slices"
	"time"

	"sluice/gateway/status"
)

const maxFleet = 2000

// ofFleet labels the worst maxFleet sites, so that their alerts hold in a fleet with more.
func (m series) ofFleet(f *status.Fleet) {
	states := map[string]int{status.SiteOnline: 0, status.SiteOffline: 0, status.SiteInvited: 0, status.SiteRevoked: 0}
	for i, name := range f.WorstFirst() {
		site := f.Sites[name]
		states[site.State]++
		if i < maxFleet && (site.State == status.SiteOnline || site.State == status.SiteOffline) {
			m.with("edge", name).ofFleetSite(site)
		}
	}
	for state, n := range states {
		m.with("state", state).gauge("fleet_sites", float64(n), "Sites of all the hubs.")
	}
	m.gauge("fleet_rollout_stopped", flag(f.Rollout != nil && f.Rollout.State == status.RolloutStopped), "Whether the latest rollout has stopped short.")
	m.gauge("fleet_unshared", flag(f.Unshared != ""), "Whether this hub cannot share the fleet with the others.")
	m.counter("fleet_forged_records", f.Forged, "Records in the shared topic that were not signed under the CA.")
}

func (m series) ofFleetSite(site status.FleetSite) {
	m.gauge("fleet_site_online", flag(site.State == status.SiteOnline), "Whether some hub has the site's link.")
	if !site.AsOf.IsZero() {
		m.gauge("fleet_site_report_age_seconds", time.Since(site.AsOf).Seconds(), "How old the figures of an offline site are.")
	}
	if !site.IsManaged || site.Version == "" {
		return
	}
	m.with("version", site.Version).with("config", site.Config).gauge("fleet_site_info", 1, "The site's version of Sluice, and its config.")
	for _, level := range []status.Level{status.Fault, status.Warning} {
		found := slices.DeleteFunc(slices.Clone(site.Findings), func(f status.Finding) bool { return f.Level != level })
		m.with("level", string(level)).gauge("fleet_site_findings", float64(len(found)), "What needs attention at the site.")
	}
	m.gauge("fleet_site_backlog_messages", float64(site.Backlog), "Messages waiting at the site, for all its egresses.")
	m.gauge("fleet_site_dead_letters", float64(site.Dead), "Dead letters at the site.")
	if site.FullSeconds > 0 {
		m.gauge("fleet_site_full_seconds", site.FullSeconds, "Time until the site's buffer is full, while a backlog grows.")
	}
}
