package link

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/link"
	"sluice/internal/message"
)

const normalPages = "link/devices/seen/normal/"

func siteWithPages(t *testing.T, pages map[string]string) *ingresstest.Site {
	t.Helper()
	site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
	p := site.Input.Publisher("")
	for name, value := range pages {
		p.Put(normalPages+name, []byte(value))
	}
	receipt, err := p.Submit(t.Context())
	if err == nil {
		err = receipt.Wait(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return site
}

func pageName(page int) string { return fmt.Sprintf("%016x", page) }

func TestAShortOrOddPageIsRefused(t *testing.T) {
	for _, c := range []struct{ name, value string }{
		{pageName(0), ""},
		{pageName(0), "\x0212345678"},
		{pageName(0), "\x011234567"},
		{pageName(0), "\x01123456789"},
		{pageName(0), "\x01" + strings.Repeat("12345678", pageSize+1)},
		{"", "\x0112345678"},
		{"1", "\x0112345678"},
		{"ffffffffffffffff", "\x0112345678"},
	} {
		site := siteWithPages(t, map[string]string{c.name: c.value})
		_, err := NewInbox(site.Input, site.Buffer())
		if err == nil || !strings.Contains(err.Error(), normalPages+c.name) {
			t.Errorf("page %q of %d bytes: got %v", c.name, len(c.value), err)
		}
	}
}

func TestPagesThatDamageTakesOrBringsBackCostNoMore(t *testing.T) {
	page := func(seq int) string {
		return string(binary.LittleEndian.AppendUint64([]byte{pageVersion}, Fingerprint(&batch("hub", seq).Items[0].Message)))
	}
	const last = 10 * pagesKept
	site := siteWithPages(t, map[string]string{pageName(0): page(1), pageName(last - pagesKept + 1): page(2), pageName(last): page(3)})
	in := openInbox(t, site)
	if held := len(in.lanes[message.Normal].order); held > pagesKept*pageSize {
		t.Fatalf("three pages take the memory of %d commands", held)
	}
	give(t, in, batch("hub", 2, 3, 4))
	if _, found, err := site.Input.Get(normalPages + pageName(0)); found || err != nil {
		t.Errorf("the old page is still on disk: %v", err)
	}
	give(t, openInbox(t, site), batch("hub", 2, 3, 4))
	wantStored(t, site, "4")
}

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

func wantStored(t *testing.T, site *ingresstest.Site, want ...string) {
	t.Helper()
	if got := site.DrainPayloads(); !slices.Equal(got, want) {
		t.Errorf("stored %q, want %q", got, want)
	}
}

func openInbox(t *testing.T, site *ingresstest.Site) *Inbox {
	t.Helper()
	in, err := NewInbox(site.Input, site.Buffer())
	if err != nil {
		t.Fatal(err)
	}
	return in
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

// flood gives an inbox the commands from first to at least last, and returns the last that it gave.
func flood(t *testing.T, site *ingresstest.Site, in *Inbox, first, last int) int {
	seqs, next := make([]int, 4001), first
	for next <= last {
		for i := range seqs {
			seqs[i] = next
			next++
		}
		give(t, in, batch("hub", seqs...))
		site.Drain()
	}
	return next - 1
}

func TestTheInboxKnowsCommandsBeyondItsMemoryUntilTheyHaveNoRoom(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{MaxSize: 256 << 20}, broker.Config{})
	last := flood(t, site, openInbox(t, site), 1, link.Remembered+2*pageSize)
	site.Stop()
	site.Start()
	site.Drain()
	in := openInbox(t, site)
	give(t, in, batch("standby", 1, 2, last-link.Remembered, last-link.Remembered+1, last))
	wantStored(t, site)

	room := int(site.Buffer().QueueSpace() / olderShare / olderBytes)
	last = flood(t, site, in, last+1, last+room+1)
	give(t, in, batch("standby", 1, last-link.Remembered-pageSize-1))
	wantStored(t, site, "1")
	if keys, _ := site.Buffer().StateSize("link/devices/older/normal/has/"); keys > room {
		t.Errorf("%d are kept, in room for %d", keys, room)
	}
}

func TestWhatIsKnownOfABatchIsInItsCommit(t *testing.T) {
	for n := range 16 {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		site.CutPowerAt(n)
		if wait, err := openInbox(t, site).Receive(t.Context(), message.Normal, batch("plant", 1)); err == nil {
			_ = wait(t.Context()) // The sender does not hear, and sends it again.
		}
		site.CutPower()
		give(t, openInbox(t, site), batch("plant", 1))
		wantStored(t, site, "1")
	}
}
