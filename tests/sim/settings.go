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

// extras returns the rules of a hub's or a region's route, and its further destination.
func (s *site) extras() (rules, hook string) {
	if !slices.Contains(s.world.ruling, s) {
		return "", ""
	}
	if s.world.hubStage { // a rule that passes everything must keep every promise
		rules = "{sample: {every: 1}}"
	}
	if s.world.hook != nil {
		hook = ", {egress: hook}"
	}
	return rules, hook
}

func (s *site) drawHub(rng *rand.Rand) string {
	rules, hook := s.extras()
	return fmt.Sprintf(`
ingress:
  sites: {type: link, listen: %q, tls: %s}
  orders: {type: kafka, brokers: ["core:1"], topics: [orders]}
egress:
  core: {type: log}
  hook: {type: log}
routes:
  - {name: up, from: [sites], match: "#", rules: [%s], to: [{egress: core, topic: "v%d/{topic}", expire: %v}%s]}
  - {name: commands, from: [orders], match: "%s{target}", to: [{egress: sites, site: "{target}", expire: %[5]v}]}
`, s.address(), s.tls(), rules, rng.IntN(2), expiry, hook, commandTopics)
}

// drawRegion gives the regions routes that differ, in their names and topics.
func (s *site) drawRegion(rng *rand.Rand) string {
	rules, hook := s.extras()
	return fmt.Sprintf(`
ingress: {sites: {type: link, listen: %q, tls: %s}}
egress:
  central: %s
  hook: {type: log}
routes: [{name: %s, from: [sites], match: "#", rules: [%s], to: [{egress: central, topic: "r%d/{topic}", expire: %v}%s]}]
`, s.address(), s.tls(), s.drawLink(rng), s.name, rules, rng.IntN(2), expiry, hook)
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
