package link

import (
	"fmt"
	"slices"
	"testing"

	"sluice/buffer"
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

func openInbox(t *testing.T, site *ingresstest.Site) *Inbox {
	t.Helper()
	in, err := NewInbox(site.Input)
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func admit(t *testing.T, site *ingresstest.Site) *guest {
	t.Helper()
	g := &guest{server: &Server{input: site.Input}, conn: &link.Conn{Peer: link.Peer{Hello: link.Hello{Site: "plant"}}}}
	if _, err := g.resume(); err != nil {
		t.Fatal(err)
	}
	return g
}

func wantStored(t *testing.T, site *ingresstest.Site, want ...string) {
	t.Helper()
	if got := site.DrainPayloads(); !slices.Equal(got, want) {
		t.Errorf("stored %q, want %q", got, want)
	}
}

func TestACommandIsTakenOnceFromAnyHub(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	give(t, openInbox(t, site), batch("hub-a", 1, 3))
	site.CutPower()
	in := openInbox(t, site)
	give(t, in, batch("hub-b", 1, 2, 3, 4))

	// A batch that is refused leaves no memory of its good commands.
	bad := batch("hub-a", 5, 6)
	bad.Items[1].Message.Topic = "a/#"
	if _, err := in.Receive(t.Context(), message.Normal, bad); err == nil {
		t.Error("a bad topic was taken")
	}
	give(t, in, batch("hub-a", 4, 5))
	wantStored(t, site, "1", "3", "2", "4", "5")
}

func TestTheInboxForgetsOnlyItsOldestCommands(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	in, seqs := openInbox(t, site), make([]int, 4001)
	last := 0
	for last <= link.Remembered+2*pageSize {
		for i := range seqs {
			last++
			seqs[i] = last
		}
		give(t, in, batch("hub", seqs...))
		site.Drain()
	}
	site.Stop()
	site.Start()
	site.Drain()
	give(t, openInbox(t, site), batch("hub", 1, last-link.Remembered+1, last))
	wantStored(t, site, "1")
}

func TestAHubKnowsMessagesByTheirPlaceAcrossAPowerCut(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	give(t, admit(t, site), batch("plant", 1, 2))
	site.CutPower()
	g := admit(t, site)
	give(t, g, batch("plant", 2, 3))

	// The same IDs at the places of another run are what a region sends after a failover.
	again := batch("plant", 1)
	again.Run = 2
	give(t, g, again)
	if _, err := g.Receive(t.Context(), message.Normal, batch("depot", 4)); err == nil {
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
		g := &guest{
			server: &Server{cfg: Config{Relays: c.relays}, input: &ingress.Input{Name: "sites"}},
			conn:   &link.Conn{Peer: link.Peer{Hello: link.Hello{Site: "north"}, EdgeIsHub: c.hub}},
		}
		m := message.Message{Site: "plant-7"}
		if err := g.vouch(&m); (err == nil) != c.allowed || slices.Contains(m.Via, "north") != c.allowed {
			t.Errorf("%s: got %v, by way of %q", name, err, m.Via)
		}
	}
}

func TestWhatIsKnownOfABatchIsInItsCommit(t *testing.T) {
	for n := range 16 {
		for _, open := range []func(*ingresstest.Site) link.Receiver{
			func(site *ingresstest.Site) link.Receiver { return openInbox(t, site) },
			func(site *ingresstest.Site) link.Receiver { return admit(t, site) },
		} {
			site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
			site.CutPowerAt(n)
			if wait, err := open(site).Receive(t.Context(), message.Normal, batch("plant", 1)); err == nil {
				_ = wait(t.Context()) // the edge does not hear, and sends it again
			}
			site.CutPower()
			give(t, open(site), batch("plant", 1))
			wantStored(t, site, "1")
		}
	}
}
