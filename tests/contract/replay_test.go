package contract

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/egress"
	"sluice/tests/harness"
)

// The commands run beside the gateway, whose own delivery must then go on.
func offloadReplayAndBenchArrive(t *trial) {
	weed := harness.SharedSeaweedFS(t)
	t.egresses = fmt.Sprintf("  cold: {%s, prefix: %s, batch_time: 50ms, offload: {core: 64KiB}}\n  local: {type: log}", weed.Settings(), harness.Unique("cold"))
	t.routes = `  - {name: kept, match: "in/#", to: [{egress: cold}, {egress: local}]}`
	t.startSluice(t.settings)
	large := noise(3 * sizeLimit)
	for _, payload := range []string{"before", large, "after"} {
		t.publish(payload, "key=k", "Header-Unit", "rpm")
	}
	for _, name := range []string{"core", "cold", "local"} {
		t.sluice.WaitStatus("egress."+name+".backlog", 0)
	}
	for _, source := range []string{"cold", "local"} {
		if said := t.sluice.Run("replay", source, "core"); !strings.Contains(said, "delivered 3 ") {
			t.Errorf("the replay of %s said %s", source, said)
		}
	}
	result := t.sluice.Run("bench", "core", "--topic", strings.ReplaceAll(t.topic, ".", "/"), "--duration", "100ms", "--rate", "200", "--json")
	t.publish("live", "key=k")
	t.drain()

	const rounds = 3
	benched := int(gjson.Get(result, "0.messages").Int()) + 1 // the first is not timed
	got := t.readAtLeast(t.topic, 3*rounds+benched+1)
	all := len(got)
	got = slices.DeleteFunc(slices.Clone(got), func(a harness.Arrival) bool { return a.Key != "k" })
	if all-len(got) != benched || len(got) != 3*rounds+1 || got[0].Payload != "before" || got[2].Payload != "after" || got[3*rounds].Payload != "live" {
		t.Fatalf("%.40q came, and %d more from the bench, which said %s", payloadsOf(got), all-len(got), result)
	}
	for i, again := range got[:3*rounds] {
		if first := got[i%3]; again.Payload != first.Payload || again.Headers["sluice-id"] != first.Headers["sluice-id"] || again.Headers["unit"] != "rpm" {
			t.Errorf("%.200q was replayed as %.200q", first, again)
		}
	}
	pointer := gjson.Parse(got[1].Payload)
	_, stored := weed.Do(http.MethodGet, strings.TrimPrefix(pointer.Get("url").Str, "s3://"+harness.Bucket), "")
	if stored != large || pointer.Get("sha256").Str != fmt.Sprintf("%x", sha256.Sum256([]byte(large))) || got[1].Headers["content-type"] != egress.PointerType {
		t.Errorf("%.400q points to %.40q", got[1], stored)
	}
}
