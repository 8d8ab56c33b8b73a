package egress

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

// How a message reaches a Ledger once and in order, whichever region its edge has sent it to:
//
//	edge -> one of several regions -> one of several hubs -> Ledger
//
// The edge keeps each message until the region's hub has delivered it, and keeps what that hub
// has set aside. So what sites.go says of a region's messages holds for the edge's too: each hub's
// lane has them in the edge's order, and lacks only those that were delivered before. The region
// passes on the edge's place as the message's First, and the Ledger keeps a cursor by that, beside
// the region's own. A message is left out if either has it.
//
// The edge's cursor must never pass a message that has a First and that nobody else will deliver:
//
//   - A message gets a First only if it came with a Chain, which changes after the edge has freed any early.
//   - A region that begins to free its own copies early takes its Firsts back: see Unchain.
//   - A region's dead letter does not reach the hub, and another region may be able to pass it on.
//     Each First names the last of those, and the cursor notes that it has skipped up to there.

// chains is what a delivery to a hub knows of the edges whose messages it passes on.
type chains struct {
	edges map[senderRun]*chain
	round int // rises when there may be new letters
}

type chain struct {
	number uint64   // the Chain that name is for
	name   string   // the First's Sender, for a message's first copy
	aside  uint64   // the last place that is set aside here, of those passed so far
	ahead  []uint64 // the later ones
	round  int      // in which they were listed
}

// chainItems gives the entries' items their Firsts. The rest of the entries have been diverted.
func (d *delivery) chainItems(items []Item, entries []entry) (err error) {
	if !d.loop.Onward() {
		return nil
	}
	// The dead letters are counted first, since a retry moves them to a parked queue.
	dead, _ := d.buffer.QueueSize(d.loop.deadQueue())
	if dead > 0 || len(d.lane.parkedTopics()) > 0 {
		d.chains.round++
	}
	for i := 0; err == nil && len(items) > 0; i++ {
		if entries[i].Mark == items[0].Mark {
			items[0].First, err = d.firstOf(&entries[i])
			items = items[1:]
		}
	}
	return err
}

// firstOf returns the First of one of the lane's entries, or none.
func (d *delivery) firstOf(e *entry) (message.First, error) {
	const lastPart = 1<<partBits - 1 // which any number of copies may share
	hop, part := &e.source.Hop, e.Mark.Place&lastPart
	if hop.Chain == 0 || hop.OutOfOrder || e.source.Step > 0 || part == lastPart {
		return message.First{}, nil
	}
	c := d.chains.of(hop, d.loop.opts.Name)
	if c.round != d.chains.round {
		index := AsideIndex{Buffer: d.buffer, Egress: d.loop.opts.Name, Sender: hop.Sender, Lane: d.lane.id}
		ahead, err := index.list(index.prefix(), message.Mark{Run: hop.Mark.Run, Place: c.aside + 1}, math.MaxUint64, math.MaxInt)
		if err != nil {
			return message.First{}, stall{err}
		}
		c.ahead, c.round = ahead, d.chains.round
	}
	for len(c.ahead) > 0 && c.ahead[0] < hop.Mark.Place {
		c.aside, c.ahead = c.ahead[0], c.ahead[1:]
	}
	first := message.First{Sender: c.name, Mark: hop.Mark, Aside: min(c.aside, hop.Mark.Place-1)}
	if part > 0 { // The hub gets each copy as a message, so each has a cursor of its own.
		first.Sender += fmt.Sprint("+", part)
	}
	return first, nil
}

// of returns what is known of an edge's run. A name includes the region's egress, since two of
// those may take different messages to one Ledger, and neither waits for the other.
func (all *chains) of(hop *message.Hop, egress string) *chain {
	const mostKnown = 1 << 14
	c := all.edges[senderRun{hop.Sender, hop.Mark.Run}]
	if c == nil {
		if all.edges == nil || len(all.edges) >= mostKnown {
			all.edges = map[senderRun]*chain{}
		}
		c = &chain{round: -1}
		all.edges[senderRun{strings.Clone(hop.Sender), hop.Mark.Run}] = c
	}
	if c.number != hop.Chain {
		c.number, c.name = hop.Chain, fmt.Sprintf("%s/%d/%.64s", hop.Sender, hop.Chain, egress)
	}
	return c
}

// consultFirst finds out whether an entry has reached the receiver by another region.
func (d *delivery) consultFirst(ctx context.Context, b *siteBatch, e *entry) error {
	first := &e.source.Hop.First
	cursor, err := b.cursorOf(ctx, first.Sender, first.Mark)
	if err != nil {
		return err
	}
	if reach := cursor.reach(first.Mark.Run); first.Mark.Place <= reach || first.Aside > reach {
		if err := cursor.loadSkipped(ctx, first.Mark.Run); err != nil {
			return err
		}
	}
	if !cursor.has(first.Mark, e.copyName) && !cursor.fills(first.Mark, e.copyName) {
		e.first = cursor
		return nil
	}
	// This is read after the cursor, which cannot have passed too much before it was written.
	region, _, _ := strings.Cut(e.source.Hop.Sender, "/")
	value, found, err := d.buffer.Get(unchainedPrefix + region)
	if err != nil {
		return stall{err}
	}
	if until, _ := binary.Varint(value); !found || e.source.Received > until {
		e.first, e.elsewhere, e.otherWay = cursor, true, true
	}
	return nil
}

func (b *siteBatch) planFirst(first *message.First) {
	if first.Sender == "" {
		return
	}
	if cursor := b.cursors[first.Sender]; cursor != nil {
		cursor.plan(first.Mark)
	}
}

// unchainedPrefix and a site's name is the key of when Unchain was last called, by the steady clock.
const unchainedPrefix = "unchained/"

// Unchain has the loops deliver all that a site has sent so far, whatever their Firsts say. It must
// return before the site is let to free those messages early, since its edges then do so too.
func Unchain(ctx context.Context, b *buffer.Buffer, site string) error {
	var batch buffer.Batch
	batch.Put(unchainedPrefix+site, binary.AppendVarint(nil, b.Now()))
	return b.Write(ctx, &batch)
}

// A stretch is the places of a run above one and up to another.
type stretch struct{ after, to uint64 }

// maxSkipped bounds a run's stretches. Beyond it the oldest are joined, which can only repeat messages.
const maxSkipped = 256

func (s *siteCursor) skippedKey(run uint64) string { return s.key(fmt.Sprintf("skipped-%016x", run)) }

func (s *siteCursor) loadSkipped(ctx context.Context, run uint64) error {
	if _, loaded := s.skipped[run]; loaded {
		return nil
	}
	put(&s.skipped, run, nil)
	return s.read(ctx, s.skippedKey(run), func(f *message.Fields) error {
		for len(f.Rest) > 0 && !f.Short {
			s.skipped[run] = append(s.skipped[run], stretch{f.Uvarint(), f.Uvarint()})
		}
		return nil
	})
}

func appendStretches(stretches []stretch) []byte {
	b := []byte{siteCursorVersion}
	for _, each := range stretches {
		b = binary.AppendUvarint(binary.AppendUvarint(b, each.after), each.to)
	}
	return b
}

func (s *siteCursor) hasSkipped(m message.Mark) bool {
	return slices.ContainsFunc(s.skipped[m.Run], func(each stretch) bool { return each.after < m.Place && m.Place <= each.to })
}

// skip notes that the cursor, on its way to a mark, says nothing of the places up to aside.
func (s *siteCursor) skip(m message.Mark, aside uint64) {
	if aside == 0 {
		return
	}
	reach := s.reach(m.Run)
	if aside <= reach || aside >= m.Place {
		return
	}
	stretches := s.skipped[m.Run]
	if len(stretches) == maxSkipped {
		stretches[1].after, stretches = stretches[0].after, stretches[1:]
	}
	put(&s.skipped, m.Run, append(stretches, stretch{reach, aside}))
	put(&s.changed, s.skippedKey(m.Run), true)
}
