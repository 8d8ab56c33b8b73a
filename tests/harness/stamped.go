package harness

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// ExpectBrokersTimestamps checks that windows and a command's expiry go by a broker's timestamps.
// The settings are of an ingress that reads what produce writes, with the header "type".
func ExpectBrokersTimestamps(t T, settings string, produce func(kind, payload string, at time.Time)) {
	t.Helper()
	first := time.Now().Add(-2 * time.Hour).Truncate(time.Minute).UTC()
	for _, after := range []int{1, 59, 60, 200, 201, 202} {
		produce("reading", "1", first.Add(time.Duration(after)*time.Second))
	}
	devices := Addr(t)
	s := StartSluice(t, fmt.Sprintf(`
site: %s
ingress: {devices: {type: mqtt, listen: %q}, core: {%s}}
egress: {archive: {type: log}}
routes:
  - {name: sums, match: "#", when: headers.type == "reading", rules: [{aggregate: {window: 1m}}], to: [{egress: archive}]}
  - {name: commands, match: "#", when: headers.type == "command", to: [{egress: subscribers, topic: valve, expire: 30s}]}
`, Unique("hub-"), devices, settings))
	start := func(n int) string { return first.Add(time.Duration(n) * time.Minute).Format(time.RFC3339) }
	want := map[string]int64{start(0): 2, start(1): 1, start(3): 3}
	Eventually(t, fmt.Sprint("the windows ", want), func() bool {
		got := map[string]int64{}
		for window := range strings.FieldsSeq(s.Run("tail", "--from", "start", "--format", "payload")) {
			got[gjson.Get(window, "start").Str] = gjson.Get(window, "count").Int() // a revision replaces its window
		}
		return maps.Equal(got, want)
	})

	valve := func(args ...string) string {
		session := []string{"-h", "127.0.0.1", "-p", Port(devices), "-t", "valve", "-q", "1", "-c", "-i", "valve"}
		return Output(t, "", "mosquitto_sub", append(session, args...)...)
	}
	valve("-E") // which leaves a session
	produce("command", "stale", time.Now().Add(-24*time.Hour))
	produce("command", "fresh", time.Now())
	if got := valve("-C", "1"); got != "fresh\n" {
		t.Fatalf("the valve's first command is %q", got)
	}
	s.WaitStatus("routes.commands.dropped.expire", 1)
}
