package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"sluice/buffer"
	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/link"
	"sluice/routing/stage"
)

func metricsHandler(gateway Gateway) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		statusCollector{gateway, make(chan struct{}, 1)},
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// A statusCollector makes the metrics of one Status at each scrape. Their labels are
// names from the config and at most maxEdges sites, never a topic or a client.
type statusCollector struct {
	gateway Gateway
	reading chan struct{} // held while the disk is read
}

const (
	maxEdges     = 500
	diskPatience = 3 * time.Second
)

// Describe sends nothing, which tells the registry that the set may vary.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

// Collect sends every metric of Sluice's own.
func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	s := c.gateway.Status()
	m := series{out: out}
	m.with("site", s.Site).with("version", s.Version).gauge("info", 1, "The site's name and Sluice's version.")
	m.gauge("ready", flag(s.Ready), "Whether messages are being taken.")
	m.gauge("config_last_reload_successful", flag(s.Reload == nil || s.Reload.OK), "Whether the last reload, if any, was applied.")
	m.counter("config_reloads", s.Reloads, "Reloads that were asked for.")
	m.counter("config_reload_failures", s.ReloadFailures, "Reloads that were refused, and changed nothing.")
	m.ofBuffer(s.Buffer)
	for name, in := range s.Ingress {
		m.with("ingress", name).ofIngress(in)
	}
	for name, route := range s.Routes {
		m.with("route", name).ofRoute(route)
	}
	for name, e := range s.Egress {
		m.with("egress", name).ofEgress(e)
	}
	for name, age := range c.oldest(s) {
		m.with("egress", name).gauge("egress_oldest_message_age_seconds", age.Seconds(), "How long the oldest undelivered message has waited here.")
	}
	for name, t := range s.Tenants {
		m.with("tenant", name).ofTenant(t)
	}
	for _, c := range s.Certificates {
		m.with("file", c.File).with("kind", c.Kind).gauge("certificate_remaining_seconds", c.Days*24*60*60, "Time until a certificate or revocation list expires.")
	}
	m.ofSubscribers(s.Subscribers)
	if s.Fleet != nil {
		m.ofFleet(s.Fleet)
	}
}

// oldest gives up on a disk that hangs, which is when the other metrics matter most.
func (c statusCollector) oldest(s *status.Status) map[string]time.Duration {
	read, late := make(chan map[string]time.Duration, 1), time.After(diskPatience)
	select {
	case c.reading <- struct{}{}:
	case <-late:
		return nil
	}
	go func() {
		defer func() { <-c.reading }()
		ages := map[string]time.Duration{}
		for name := range s.Egress {
			if loop := c.gateway.Egress(name); loop != nil {
				ages[name] = loop.Oldest()
			}
		}
		read <- ages
	}()
	select {
	case ages := <-read:
		return ages
	case <-late:
		return nil
	}
}

func (m series) ofBuffer(b status.Buffer) {
	m.gauge("buffer_bytes", float64(b.Bytes), "Size of the buffer's files.")
	m.gauge("buffer_max_bytes", float64(b.MaxBytes), "The limit on the buffer's files.")
	m.gauge("buffer_room_bytes", float64(b.RoomBytes), "What the lanes can still take, within the limit and the free space.")
	m.gauge("buffer_store_bytes", float64(b.StoreBytes), "Size of sessions, queues and dead letters.")
	m.gauge("buffer_store_max_bytes", float64(b.StoreLimit), "The limit on sessions, queues and dead letters.")
	m.gauge("buffer_disk_full", flag(b.DiskFull), "Whether the file system is out of room.")
	m.gauge("buffer_failed", flag(b.Failure != ""), "Whether a failed write or sync has stopped the buffer.")
	m.counter("buffer_commits", b.Commits, "Synced commits.")
	m.syncTimes(b.Syncs)
	m.counter("buffer_damaged_records", b.Damaged, "Records lost to damage on disk.")
	for id, bytes := range b.KeyBytes {
		m.with("key", id).gauge("buffer_key_bytes", float64(bytes), "Size of the files, embedded logs included, that a key encrypts.")
	}
	for name, lane := range b.Lanes {
		m := m.with("lane", name)
		m.gauge("lane_bytes", float64(lane.Bytes), "Size of the lane's files.")
		m.gauge("lane_full", flag(lane.Full), "Whether the lane is pushing back.")
		m.counter("lane_appended_messages", lane.Appended, "Messages stored in the lane.")
		m.counter("lane_dropped_messages", lane.Dropped, "Messages dropped by when_full, once for each egress that missed them.")
	}
}

func (m series) syncTimes(t buffer.SyncTimes) {
	var count uint64
	buckets := map[float64]uint64{}
	for i, n := range t.Counts {
		count += n
		if i < len(buffer.SyncBounds) {
			buckets[buffer.SyncBounds[i].Seconds()] = count
		}
	}
	desc := m.describe("buffer_sync_duration_seconds", "Time to write and sync a commit, which every ack waits for.")
	m.out <- prometheus.MustNewConstHistogram(desc, count, t.Sum.Seconds(), buckets)
}

func (m series) ofIngress(in status.Ingress) {
	m.gauge("ingress_connections", float64(in.Connections), "Open connections.")
	m.gauge("ingress_source_down", flag(in.Cause != ""), "Whether it reads from a broker or polls, and cannot.")
	m.counter("ingress_messages", in.Accepted, "Messages taken.")
	m.counter("ingress_bytes", in.Bytes, "Bytes of payload taken.")
	m.counter("ingress_unrouted_messages", in.Unrouted, "Messages that no route or subscriber took.")
	m.counter("ingress_refusals", in.Refused, "Input that was malformed, too large or not allowed.")
	m.counter("ingress_looped_messages", in.Looped, "Messages that came back to this site, and went no further.")
	m.counter("ingress_shed_messages", in.Shed, "Messages at QoS 0 that reached local subscribers only, as their lane was full.")
	m.counter("ingress_missed_polls", in.MissedPolls, "Polls that were not made, as the buffer was full or the target was slow.")
	const dropped = "Datagrams lost, since UDP cannot be pushed back."
	m.with("reason", "full").counter("ingress_dropped_datagrams", in.DroppedWhenFull, dropped)
	m.with("reason", "kernel").counter("ingress_dropped_datagrams", in.DroppedByKernel, dropped)
	if in.Type == "link" {
		m.ofEdges(in.Sites)
	}
}

// ofEdges labels only sites that have logged in, since any command can name another. The
// offline come first, so that their alerts hold on a hub with more than maxEdges. The label
// is not "site", which is often a scrape target's own.
func (m series) ofEdges(sites map[string]link.Site) {
	var online, offline, elsewhere []string
	for _, name := range slices.Sorted(maps.Keys(sites)) {
		site := sites[name]
		switch {
		case site.Connected:
			online = append(online, name)
		case !site.Offline:
			elsewhere = append(elsewhere, name)
		case !site.LastSeen.IsZero():
			offline = append(offline, name)
		}
	}
	const help = "Sites that have logged in to this hub."
	m.with("state", "online").gauge("hub_edges", float64(len(online)), help)
	m.with("state", "offline").gauge("hub_edges", float64(len(offline)), help)
	m.with("state", "elsewhere").gauge("hub_edges", float64(len(elsewhere)), help)
	names := slices.Concat(offline, online, elsewhere)
	for _, name := range names[:min(len(names), maxEdges)] {
		m, site := m.with("edge", name), sites[name]
		m.gauge("edge_connected", flag(site.Connected), "Whether the site's link is up.")
		m.gauge("edge_backlog_messages", float64(site.Backlog), "Messages waiting at the site, when it last said.")
		m.gauge("edge_queued_commands", float64(site.Commands), "Commands waiting here for the site.")
		m.counter("edge_messages", site.Messages, "Messages taken from the site.")
		m.counter("edge_received_bytes", uint64(site.BytesIn), "Bytes of the link's frames from the site.")
		m.counter("edge_sent_bytes", uint64(site.BytesOut), "Bytes of the link's frames to the site.")
	}
}

func (m series) ofRoute(route status.Route) {
	m.counter("route_matched_messages", route.Matched, "Messages that the route has taken.")
	const help = "Messages passed over because the route's condition had no answer."
	m.with("reason", "missing").counter("route_undecided_messages", route.Missing, help)
	m.with("reason", "failed").counter("route_undecided_messages", route.Failed, help)
	if route.MissingRows > 0 {
		m.counter("route_missing_rows", route.MissingRows, "Messages whose key a lookup did not find.")
	}
	for reason, n := range route.Dropped {
		m.with("reason", reason).counter("route_dropped_messages", n, "Messages that a rule or an expiry left out.")
	}
	if route.Status != (stage.Status{}) {
		m.gauge("route_backlog_messages", float64(route.Backlog), "Messages that the route's rules have yet to see.")
		m.gauge("route_held_messages", float64(route.Held), "Delayed messages and open windows.")
		m.gauge("route_keys", float64(route.Keys), "Keys that the route's rules remember.")
		m.counter("route_evicted_keys", route.Evicted, "Keys that were ended early for want of room.")
	}
}

func (m series) ofEgress(e status.Egress) {
	parked := 0
	for _, p := range e.Parked {
		parked += p.Messages
	}
	m.gauge("egress_paused", flag(e.Paused), "Whether an operator has paused it.")
	m.gauge("egress_connected", flag(e.Connected), "Whether the destination is reachable.")
	m.gauge("egress_backlog_messages", float64(e.Backlog), "Messages waiting for the destination.")
	m.gauge("egress_parked_messages", float64(parked), "Messages of the backlog that wait for a topic.")
	m.gauge("egress_dead_letters", float64(e.Dead), "Messages that the destination will never take.")
	m.counter("egress_delivered_messages", e.Delivered, "Messages that the destination has confirmed.")
	m.counter("egress_expired_messages", e.Expired, "Messages that expired while they waited.")
	m.counter("egress_dead_messages", e.DeadLettered, "Messages made dead letters.")
	m.counter("egress_released_messages", e.Released, "Messages passed over because their route was released.")
	m.counter("egress_failures", e.Failures, "Connections that failed, or could not be made.")
}

func (m series) ofTenant(t ingress.TenantStats) {
	m.gauge("tenant_connections", float64(t.Connections), "The tenant's open connections.")
	m.gauge("tenant_buffer_bytes", float64(t.Buffer), "How much of the lanes the tenant's backlog takes.")
	m.gauge("tenant_buffer_max_bytes", float64(t.MaxBuffer), "The tenant's share of the lanes.")
	m.counter("tenant_messages", t.Accepted, "Messages taken from the tenant.")
	m.counter("tenant_pushbacks", t.PushedBack, "Times that one of the tenant's clients was over a quota.")
}

func (m series) ofSubscribers(subs broker.Stats) {
	m.gauge("subscriber_sessions", float64(subs.Sessions), "Sessions, connected or not.")
	m.gauge("subscriber_subscriptions", float64(subs.Subscriptions), "Subscriptions of all sessions.")
	m.gauge("subscriber_queued_messages", float64(subs.Queued), "Messages waiting for subscribers, once for each.")
	m.gauge("subscriber_retained_messages", float64(subs.Retained), "Retained messages.")
	m.gauge("subscriber_room_used_ratio", subs.Fill, "The part of the subscribers' room that is in use. At 1, publishers that add to a backlog wait.")
	m.counter("subscriber_abandoned_sessions", subs.Abandoned, "Sessions that were ended to make room.")
	m.counter("subscriber_delivered_messages", subs.Delivered, "Messages handed to subscribers.")
	for reason, n := range subs.Dropped {
		m.with("reason", reason).counter("subscriber_dropped_messages", n, "Messages that a subscriber did not get.")
	}
}

// A series sends metrics that share some labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (m series) with(label, value string) series {
	labels := prometheus.Labels{label: strings.ToValidUTF8(value, "\ufffd")}
	maps.Copy(labels, m.labels)
	return series{m.out, labels}
}

func (m series) gauge(name string, value float64, help string) {
	m.send(name, prometheus.GaugeValue, value, help)
}

func (m series) counter(name string, value uint64, help string) {
	m.send(name+"_total", prometheus.CounterValue, float64(value), help)
}

func (m series) send(name string, kind prometheus.ValueType, value float64, help string) {
	m.out <- prometheus.MustNewConstMetric(m.describe(name, help), kind, value)
}

func (m series) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("sluice_"+name, help, nil, m.labels)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
