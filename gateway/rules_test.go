package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sluice/gateway/backlog"
	"sluice/gateway/conf"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestWhatARuleHoldsIsBacklogAndCanBeReleasedOnceTheRuleIsGone(t *testing.T) {
	dir := t.TempDir()
	with := func(rules string) *conf.Config {
		return parse(t, dir, `egress: {archive: {type: log}}
routes: [{name: a/b, match: "#", rules: [`+rules+`], to: [{egress: archive}]}]`)
	}
	g := start(t, with("{dedupe: {within: 1h}}, {delay: {for: 1h}}"))
	publisher := g.gate.Input("test").Publisher("")
	for _, payload := range []string{"1", "1", "2"} {
		if err := publisher.Add(&message.Message{Topic: "t", Payload: []byte(payload), QoS: 1}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := publisher.Submit(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "two delayed messages to be the backlog", func() bool {
		s := g.Status()
		return s.Routes["a/b"].Held == 2 && s.Routes["a/b"].Dropped["dedupe"] == 1 && s.Egress["archive"].Backlog == 2
	})
	if err := g.Stop(); err != nil {
		t.Fatal(err)
	}

	kept, without := with("{delay: {for: 1s}}"), with("{dedupe: {within: 1h}}")
	if _, err := backlog.Release(t.Context(), kept, "rules/a/b", ""); err == nil {
		t.Error("messages that could still be delivered were released")
	}
	if n, err := backlog.Release(t.Context(), without, "rules/a/b", ""); n != 2 || err != nil {
		t.Fatalf("released %d: %v", n, err)
	}
	if s := start(t, without).Status().Routes["a/b"]; s.Held != 0 || s.Keys != 2 {
		t.Errorf("the route is left with %+v", s)
	}
}

func TestASitesMessagesThatWaitForARegistrySayWhyAndCanBeReleased(t *testing.T) {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer registry.Close()
	dir := t.TempDir()
	with := func(route string) *conf.Config {
		return parse(t, dir, `egress: {archive: {type: log}}
routes: [`+route+`{name: plain, match: b, to: [{egress: archive}]}]`)
	}
	g := start(t, with(`{name: avro, match: a, rules: [{decode: {format: avro, registry: "`+registry.URL+`"}}], to: [{egress: archive}]}, `))
	publisher := g.gate.Input("test").Publisher("")
	for i, topic := range []string{"a", "b", "a"} {
		hop := message.Hop{Sender: "plant/up", Mark: message.Mark{Run: 1, Place: uint64(i + 1)}}
		if err := publisher.Relay(&message.Message{Site: "plant", Topic: topic, Payload: []byte{0, 0, 0, 0, 1, 0}, Hop: hop}, message.Normal); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := publisher.Submit(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the route to give the cause", func() bool {
		route := g.Status().Routes["avro"]
		return route.Backlog == 3 && strings.Contains(route.Cause, "503")
	})
	if err := g.Stop(); err != nil {
		t.Fatal(err)
	}

	if n, err := backlog.Release(t.Context(), with(""), "rules/avro", ""); n != 2 || err != nil {
		t.Fatalf("released %d: %v", n, err)
	}
	g = start(t, with(""))
	harness.Eventually(t, "the other route's message to arrive", func() bool { return g.Status().Egress["archive"].Delivered == 1 })
}
