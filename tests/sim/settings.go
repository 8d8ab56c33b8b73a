package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
)

// Topics begin with one of these, and end with a publisher's or an edge's name.
const (
	alarmTopics   = "up/alarm/"
	dataTopics    = "up/data/"
	lateTopics    = "up/late/" // the core lacks them at times
	bulkTopics    = "bulk/"    // no subscriber takes them
	commandTopics = "cmd/"
)

// tenant has a listener of its own at an edge, and the same topics as everyone else.
const tenant = "acme"

// expiry is more than all of a run's small clock steps, and less than a large one.
const expiry = 1000 * day

// settings are a site's config file. Sections of the type log or kafka stand for the
// simulation's own, which take their place once the file has been checked.
type settings struct {
	fixed      string // what only a restart can change
	reloadable string
}

func (s *site) drawFixed(rng *rand.Rand) string {
	return fmt.Sprintf(`
site: %s
data: %s
admin: {listen: "%[1]s:9600", anonymous: true}
audit: {file: %[3]s}
buffer: {max_size: %s, sync_interval: %s}
`, s.name, dataDir, os.DevNull, pick(rng, "1MiB", "1MiB", "2MiB"), pick(rng, "0", "0", "50ms"))
}

func (s *site) drawReloadable(rng *rand.Rand) string {
	if s.isRegion() {
		return s.drawRegion(rng)
	}
	if s.hub {
		return s.drawHub(rng)
	}
	return s.drawEdge(rng)
}

func (s *site) tls() string {
	files := s.world.certificates[s.name]
	return fmt.Sprintf("{cert: %q, key: %q, ca: %q}", files.Cert, files.Key, files.CA)
}

// passingOn returns a hub's or a region's routes to an egress, which begin each topic with a prefix.
func (s *site) passingOn(rng *rand.Rand, name, egress, prefix string) string {
	const remembers = "{sample: {every: 1}}" // a rule that passes everything must keep every promise
	w, hook := s.world, ""
	rules := slices.Contains(w.ruling, s)
	if rules && w.hook != nil {
		hook = ", {egress: hook}"
	}
	route := func(part, match, rule string) string {
		return fmt.Sprintf(`{name: %s, from: [sites], %s, rules: [%s], to: [{egress: %s, topic: "%s{topic}", expire: %v}%s]}`,
			name+part, match, rule, egress, prefix, expiry, hook)
	}
	switch {
	case rules && w.hubStage:
		return route("", `match: "#"`, remembers)
	case rules && w.split == inTwo:
		name = "split"
		return route("", `match: "#"`, splitInto(`["none", payload, [payload], "none"]`))
	case rules && w.split == eachItsOwn:
		split := splitInto(pick(rng, `["none", payload]`, `[payload]`, `["none", "none", payload]`))
		name, prefix = pick(rng, name, s.name), "" // What has passed other rules keeps its topic, and is parked apart.
		alarms := fmt.Sprintf("topic contains %q", alarmTopics)
		return pick(rng, route("", `match: "#"`, ""), route("", `match: "#"`, split),
			route("", `match: "#", when: '`+alarms+`'`, split)+", "+route("-rest", `match: "#", when: 'not (`+alarms+`)'`, ""))
	case rules && w.hubQueue:
		return strings.Join([]string{
			route("-alarms", fmt.Sprintf(`match: "%s#"`, alarmTopics), remembers),
			route("-data", fmt.Sprintf(`match: "up/#", when: 'not (topic startsWith %q)'`, alarmTopics), ""),
			route("-bulk", fmt.Sprintf(`match: "%s#"`, bulkTopics), ""),
			route("-tenants", `match: "tenants/#"`, ""),
		}, ", ")
	}
	return route("", `match: "#"`, "")
}

func (s *site) drawHub(rng *rand.Rand) string {
	return fmt.Sprintf(`
ingress:
  sites: {type: link, listen: %q, tls: %s}
  orders: {type: kafka, brokers: ["core:1"], topics: [orders]}
egress:
  %s: {type: log}
  hook: {type: log}
routes: [%s, {name: commands, from: [orders], match: "%s{target}", to: [{egress: sites, site: "{target}", expire: %v}]}]
`, s.address(), s.tls(), s.core, s.passingOn(rng, "up", s.core, pick(rng, "v0/", "v1/")), commandTopics, expiry)
}

// drawRegion gives the regions routes that differ, in their names and topics.
func (s *site) drawRegion(rng *rand.Rand) string {
	prefix := pick(rng, "r0/", "r1/")
	if s.world.hubQueue { // The next site's routes go by the topic.
		prefix = ""
	}
	routes, round := s.passingOn(rng, s.name, s.link, prefix), ""
	if s.ring != nil {
		routes += `, {name: round, match: "#", to: [{egress: round}]}`
		round = fmt.Sprintf("round: {type: link, address: %q, tls: %s}", s.ring.address(), s.tls())
	}
	return fmt.Sprintf(`
ingress: {sites: {type: link, listen: %q, tls: %s}}
egress:
  %s: %s
  hook: {type: log}
  %s
routes: [%s]
`, s.address(), s.tls(), s.link, s.drawLink(rng), round, routes)
}

func (s *site) drawLink(rng *rand.Rand) string {
	var hubs []string
	for _, hub := range s.world.dialled(s) {
		hubs = append(hubs, fmt.Sprintf("%q", hub.address()))
	}
	if (rng.IntN(4) == 0) != (s.name == "region1") { // Regions mostly prefer different hubs.
		slices.Reverse(hubs)
	}
	confirm := pick(rng, s.confirms...)
	if confirm != "" {
		confirm = ", confirm: " + confirm
	}
	return fmt.Sprintf("{type: link, address: [%s], tls: %s, timeout: %s%s}", strings.Join(hubs, ", "), s.tls(), pick(rng, "4s", "10s"), confirm)
}

func (s *site) drawEdge(rng *rand.Rand) string {
	up := fmt.Sprintf("to: [{egress: central, expire: %v}]", expiry)
	routes := append(meterRoutes(),
		fmt.Sprintf(`{name: alarms, match: "%s#", lane: urgent, sync: %v, %s}`, alarmTopics, rng.IntN(6) == 0, up),
		fmt.Sprintf(`{name: data, match: "%s#", lane: %s, %s}`, dataTopics, pick(rng, "urgent", "normal", "normal", "normal"), up),
		fmt.Sprintf(`{name: rest, match: "up/#", %s}`, up), // with those above, it must still make one copy
		fmt.Sprintf(`{name: bulk, match: "%s#", lane: bulk, %s}`, bulkTopics, up),
		fmt.Sprintf(`{name: tenant, match: "tenants/%s/#", %s}`, tenant, up),
		`{name: commands, from: [central], match: "#", to: [{egress: subscribers}]}`,
	)
	rng.Shuffle(len(routes), func(i, j int) { routes[i], routes[j] = routes[j], routes[i] })
	return fmt.Sprintf(`
tenants: {%s: {}}
ingress:
  devices: {type: mqtt, listen: %q, anonymous: true, max_packet: %s}
  tenant: {type: mqtt, listen: %q, anonymous: true, auth: {tenant: %[1]s}}
  batches: {type: kafka, brokers: ["core:1"], topics: [batches]}
egress:
  central: %[5]s
  %s: {type: log}
routes: [%s]
`, tenant, s.address(), pick(rng, "1MiB", "1MiB", "2MiB"), s.tenantAddress(), s.drawLink(rng), meterEgress, strings.Join(routes, ", "))
}
