package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// routedBy is a gateway with two logs and these routes.
func routedBy(addr, routes string) string {
	return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}, other: {type: log}}
routes: [%s]
`, addr, routes)
}

func TestARetryKeepsLettersThatHaveExpired(t *testing.T) {
	t.Parallel()
	const route = `{name: all, match: "#", to: [{egress: archive, %s}]}`
	addr := harness.Addr(t)
	s := harness.StartSluice(t, routedBy(addr, fmt.Sprintf(route, `topic: "{payload.kind}", expire: 1s`)))
	harness.Publish(t, addr, "a", series("m", 10)...)
	expiry := time.After(time.Second)
	s.WaitStatus("egress.archive.dead", 10)
	s.Configure(routedBy(addr, fmt.Sprintf(route, "expire: 1s")))
	s.Run("reload")
	<-expiry

	if out := s.Run("dead", "retry", "archive", "--all"); !strings.HasPrefix(out, "Retried 0 dead letters.\n10 stay: it expired ") {
		t.Errorf("retry printed %q", out)
	}
	if out := s.Run("dead", "list"); strings.Count(out, "it expired") != 10 {
		t.Errorf("list printed\n%s", out)
	}

	s.Configure(routedBy(addr, fmt.Sprintf(route, "expire: 1h")))
	s.Run("reload")
	if out := s.Run("dead", "retry", "archive", "--all"); out != "Retried 10 dead letters.\n" {
		t.Errorf("retry printed %q", out)
	}
	s.WaitStatus("egress.archive.backlog", 0)
	if got := strings.Fields(s.Run("tail", "--egress", "archive")); !slices.Equal(got, series("m", 10)) {
		t.Errorf("the log has %q", got)
	}
}

func TestARetryKeepsLettersThatMeetALimit(t *testing.T) {
	t.Parallel()
	const route = `{name: all, match: "#", rules: [%s{limit: {messages: 5, per: 1h}}], to: [{egress: archive}]}`
	addr := harness.Addr(t)
	s := harness.StartSluice(t, routedBy(addr, fmt.Sprintf(route, "{set: {v: payload.missing}}, ")))
	harness.Publish(t, addr, "a", slices.Repeat([]string{"{}"}, 24)...)
	s.WaitStatus("egress.archive.dead", 24)
	s.Configure(routedBy(addr, fmt.Sprintf(route, "")))
	s.Run("reload")

	answer := gjson.Parse(s.Run("dead", "retry", "archive", "--all", "--json"))
	if answer.Get("count").Int() != 5 || answer.Get("kept").Int() != 19 || !strings.Contains(answer.Get("reason").String(), "limit") {
		t.Errorf("the answer is %s", answer.Raw)
	}
	s.WaitStatus("egress.archive.dead", 19)
	s.WaitStatus("egress.archive.delivered", 5)
}

func TestALetterWhoseRouteIsGoneGoesByTodaysRoutes(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, routedBy(addr, `{name: old, match: "#", to: [{egress: archive, topic: "{payload.kind}"}]}`))
	harness.Publish(t, addr, "a/x", "first")
	harness.Publish(t, addr, "b/x", "second")
	s.WaitStatus("egress.archive.dead", 2)
	s.Configure(routedBy(addr, `{name: a, match: "a/#", to: [{egress: archive}]}, {name: b, match: "b/#", to: [{egress: other}]}`))
	s.Run("reload")
	if out := s.Run("dead", "retry", "archive", "--all"); out != "Retried 2 dead letters.\n" {
		t.Errorf("retry printed %q", out)
	}
	s.WaitStatus("egress.archive.delivered", 1)
	s.WaitStatus("egress.other.delivered", 1)
	if got := s.Run("tail", "--egress", "archive") + s.Run("tail", "--egress", "other"); got != "first\nsecond\n" {
		t.Errorf("the logs have %q", got)
	}
}

func TestRetriedCommandsLeaveTheirQueueItsRoom(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	hub := startLinkHub(t, ca.Issue("hub"), ", queue: {max_messages: 5}")
	harness.Publish(t, hub.devices, "cmd/far/x", series("c", 10)...)
	hub.WaitStatus("egress.sites.dead", 5)
	if out := hub.Run("dead", "retry", "sites", "--all"); !strings.Contains(out, `5 stay: the queue for site "far" is full`) {
		t.Errorf("with the queue still full, retry printed %q", out)
	}
	far := startLinkEdge(t, "far", ca.Issue("far"), hub.link, "")
	far.wantArchive(t, series("c", 5)...)
	hub.WaitStatus("ingress.sites.sites.far.commands", 0)
	hub.Run("dead", "retry", "sites", "--all")
	far.wantArchive(t, series("c", 10)...)
	hub.WaitStatus("ingress.sites.sites.far.commands", 0)
	harness.Publish(t, hub.devices, "cmd/far/x", series("c", 15)[10:]...)
	far.wantArchive(t, series("c", 15)...)
}
