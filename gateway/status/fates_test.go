package status

import (
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

func TestADiscardedMessageIsToldByItsLikeliestCause(t *testing.T) {
	b, err := buffer.Open(buffer.Options{Dir: "/data", FS: simdisk.New(0).Mount(), Config: buffer.Config{MaxSize: 2 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	to, book := []routing.Destination{{Egress: "core"}}, story.NewBook(1<<20)
	routes := routing.Compile([]routing.Config{
		{Name: "readings", Match: "telemetry/{d}", When: "payload.t > 50", To: to},
		{Name: "events", Match: "#", From: []string{"logs"}, To: to},
	}, []string{"devices", "logs"}, []string{"core"}, config.NewFaults())
	p := ingress.NewGate(ingress.Options{Site: "here", Buffer: b, Routes: routes, Stories: book}).Input("devices").Publisher("pump")
	for _, c := range [][3]string{
		{"telemtry/p1", `{}`, `no route or subscriber matches the topic; did you mean "telemetry/p1"?`},
		{"other", `{}`, "route events, which listens to logs and not to devices"},
		{"telemetry/p1", `{"T":99}`, "has no answer: payload.t is missing"},
		{"telemetry/p1", `{"t":"n/a"}`, `has no answer: payload.t is "n/a"`},
		{"telemetry/p1", `{"t":1}`, "whose condition did not hold: payload.t > 50"},
	} {
		if err := p.Add(&message.Message{Topic: c[0], Payload: []byte(c[1]), QoS: 1}); err != nil {
			t.Fatal(err)
		}
		if _, err := p.Submit(t.Context()); err != nil {
			t.Fatal(err)
		}
		told, _ := book.Read("pump")
		if got := new(Teller).fates(&told.Messages[0])[0].What; !strings.Contains(got, c[2]) {
			t.Errorf("%s on %s was %s; want %s", c[1], c[0], got, c[2])
		}
	}
}
