package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress/subscribers"
	linkedge "sluice/gateway/link/edge"
	"sluice/internal/config"
	"sluice/routing"
)

// Topics begin with one of these, and end with a publisher's or an edge's name.
const (
	alarmTopics   = "up/alarm/"
	dataTopics    = "up/data/"
	lateTopics    = "up/late/" // the core lacks them at times
	bulkTopics    = "bulk/"    // no subscriber takes them
	commandTopics = "cmd/"
)

// expiry is more than all of a run's small clock steps, and less than a large one.
const expiry = 1000 * day

// settings are what a site's config file would say.
type settings struct {
	buffer buffer.Config
	uplink linkedge.Config
	routes []routing.Config
}

// drawSettings returns a config for a site. Any two have the same routes by name, so
// that neither orphans the other's backlog.
func (s *site) drawSettings(rng *rand.Rand) settings {
	c := settings{buffer: buffer.Config{
		MaxSize:      pick[config.Size](rng, buffer.MinSize, buffer.MinSize, 2<<20),
		SyncInterval: pick(rng, 0, 0, 50*time.Millisecond),
	}}
	if s.hub {
		c.routes = []routing.Config{
			{Name: "up", From: []string{"sites"}, Match: "#", To: []routing.Destination{
				{Egress: "core", Topic: fmt.Sprint("v", rng.IntN(2), "/{topic}"), Expire: expiry},
			}},
			{Name: "commands", From: []string{"orders"}, Match: commandTopics + "{target}", To: []routing.Destination{
				{Egress: "sites", Site: "{target}", Expire: expiry},
			}},
		}
		if s.world.hubStage { // a rule that passes everything must keep every promise
			c.routes[0].Rules = []routing.Rule{{"sample": &routing.Sample{Every: 1}}}
		}
		return c
	}

	c.uplink = linkedge.Config{TLS: s.world.certificates[s.name], Timeout: pick(rng, 4*time.Second, 10*time.Second)}
	if s.world.confirmCore {
		c.uplink.Confirm = linkedge.ConfirmCore
	}
	for _, hub := range s.world.hubs {
		c.uplink.Address = append(c.uplink.Address, hub.address())
	}
	if rng.IntN(4) == 0 {
		slices.Reverse(c.uplink.Address)
	}
	up := []routing.Destination{{Egress: "central", Expire: expiry}}
	c.routes = []routing.Config{
		{Name: "alarms", Match: alarmTopics + "#", Lane: "urgent", Sync: rng.IntN(6) == 0, To: up},
		{Name: "data", Match: dataTopics + "#", Lane: pick(rng, "urgent", "normal", "normal", "normal"), To: up},
		{Name: "rest", Match: "up/#", To: up}, // with those above, it must still make one copy
		{Name: "bulk", Match: bulkTopics + "#", Lane: "bulk", To: up},
		{Name: "commands", From: []string{"central"}, Match: "#", To: []routing.Destination{{Egress: subscribers.Name}}},
	}
	c.routes = append(c.routes, meterRoutes()...)
	rng.Shuffle(len(c.routes), func(i, j int) { c.routes[i], c.routes[j] = c.routes[j], c.routes[i] })
	return c
}
