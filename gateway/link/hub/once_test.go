package hub

import (
	"fmt"
	"slices"
	"testing"

	"sluice/buffer"
	"sluice/egress"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/link"
	"sluice/internal/message"
)

func batch(site string, seqs ...int) *link.Batch {
	b := &link.Batch{Run: 1}
	for _, seq := range seqs {
		b.End = uint64(seq)
		b.Items = append(b.Items, link.Item{Place: b.End, Message: message.Message{
			ID: message.ID{Run: 9, Seq: b.End}, Site: site, Topic: "up/x", Payload: fmt.Append(nil, seq),
		}})
	}
	return b
}

func give(t *testing.T, r link.Receiver, b *link.Batch) {
	t.Helper()
	wait, err := r.Receive(t.Context(), message.Normal, b)
	if err == nil {
		err = wait(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func admit(t *testing.T, site *ingresstest.Site) *session {
	t.Helper()
	e := newSession(t.Context(), &Server{input: site.Input, loops: func() map[string]*egress.Loop { return nil }}, &link.Conn{Peer: link.Peer{Hello: link.Hello{Site: "plant"}}})
	if _, err := e.resume(); err != nil {
		t.Fatal(err)
	}
	return e
}

func wantStored(t *testing.T, site *ingresstest.Site, want ...string) {
	t.Helper()
	if got := site.DrainPayloads(); !slices.Equal(got, want) {
		t.Errorf("stored %q, want %q", got, want)
	}
}

func TestAHubKnowsMessagesByTheirPlaceAcrossAPowerCut(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	give(t, admit(t, site), batch("plant", 1, 2))
	site.CutPower()
	e := admit(t, site)
	give(t, e, batch("plant", 2, 3))

	// The same IDs at the places of another run are what a region sends after a failover.
	again := batch("plant", 1)
	again.Run = 2
	give(t, e, again)
	if _, err := e.Receive(t.Context(), message.Normal, batch("depot", 4)); err == nil {
		t.Error("one site spoke for another")
	}
	wantStored(t, site, "1", "2", "3", "1")
}

func TestWhoMaySpeakForAnotherSite(t *testing.T) {
	for name, c := range map[string]struct {
		relays       map[string][]string
		hub, allowed bool
	}{
		"a site by default":      {nil, false, false},
		"a hub by default":       {nil, true, true},
		"a site with a grant":    {map[string][]string{"north": {"plant-*"}}, false, true},
		"a hub beyond its grant": {map[string][]string{"north": {"depot"}}, true, false},
		"a hub with no grant":    {map[string][]string{"south": {"*"}}, true, false},
		"a hub under no grants":  {map[string][]string{}, true, false},
	} {
		e := &session{
			server: &Server{cfg: Config{Relays: c.relays}, input: &ingress.Input{Name: "sites"}},
			conn:   &link.Conn{Peer: link.Peer{Hello: link.Hello{Site: "north"}, EdgeIsHub: c.hub}},
		}
		m := message.Message{Site: "plant-7"}
		if err := e.vouch(&m); (err == nil) != c.allowed || slices.Contains(m.Via, "north") != c.allowed {
			t.Errorf("%s: got %v, by way of %q", name, err, m.Via)
		}
	}
}

func TestWhatIsKnownOfABatchIsInItsCommit(t *testing.T) {
	for n := range 16 {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		site.CutPowerAt(n)
		if wait, err := admit(t, site).Receive(t.Context(), message.Normal, batch("plant", 1)); err == nil {
			_ = wait(t.Context()) // The sender does not hear, and sends it again.
		}
		site.CutPower()
		give(t, admit(t, site), batch("plant", 1))
		wantStored(t, site, "1")
	}
}

func TestTheNextHubIsNotSentTheDeliveredPartOfABatch(t *testing.T) {
	e := admit(t, ingresstest.New(t, buffer.Config{}, broker.Config{}))
	p := &e.lanes[message.Normal].progress
	e.conn.Run, e.conn.Keeps, p.far.busy = 1, true, true // so steps stay untold
	part := batch("plant", 3, 4)
	part.Cut = true
	give(t, e, batch("plant", 1, 2))
	give(t, e, part)
	p.told.Delivered, p.freed, p.used = p.far.untold.cursor, p.far.untold.whole, nil

	back, err := e.handBack(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	for place, want := range map[uint64]bool{3: false, 4: false, 5: true} {
		if _, needed := back.Narrow(message.Mark{Run: 1, Place: place}, nil); needed != want {
			t.Errorf("place %d is needed: %v", place, needed)
		}
	}
}
