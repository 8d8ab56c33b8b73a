package egress

import (
	"context"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"sluice/internal/message"
)

// How a message reaches a Ledger once and in order, whichever hubs it has passed.
//
// An edge keeps each message until a hub says that it is delivered, and sends the next hub all
// that it still keeps, in order. So each hub's lane has a site's messages in the site's order,
// and lacks only those that were delivered before. Several hubs may then have the same
// messages, and it does not matter which sends them: each leaves out what the site's cursor
// has, and moves that cursor by compare-and-swap in the batch that holds the rest. No hub owns
// a site, so one that wakes with an old backlog just finds that there is nothing left to send.
//
// A message that a hub sets aside becomes a hole in the site's cursor, in the batch that
// passes it. Whichever hub first delivers it fills the hole. pieces.go extends this to routes that make
// several messages of one, and chain.go to a chain.

// siteBatch is what one batch does to the cursors of the sites that have messages in it.
// It is nil where the receiver is another site.
type siteBatch struct {
	delivery *delivery
	ledger   Ledger
	own      *ownLedger // that ledger, unless the session is one
	standIns standIns
	cursors  map[cursorName]*siteCursor
	spare    map[cursorName]*siteCursor // those of the last batch
	changes  []siteChange               // in the batch's order

	// A site's messages come in stretches.
	last    *siteCursor
	lastWay standIn
	parted  bool // see standing
	via     []string
	viaSum  uint32
}

type siteChange struct {
	step
	cursor *siteCursor
	items  int // of the batch, that must be stored with it or before
}

// newSiteBatch takes over the memory of the last, so nothing may be in flight to a session that is a Ledger.
func (d *delivery) newSiteBatch() *siteBatch {
	if d.onward {
		return nil
	}
	b := d.sites
	if b == nil {
		b = &siteBatch{delivery: d, cursors: map[cursorName]*siteCursor{}, spare: map[cursorName]*siteCursor{}}
		if b.ledger, _ = d.session.(Ledger); b.ledger == nil {
			b.own = &ownLedger{buffer: d.buffer, prefix: stored(d.loop.opts.Name, "")}
			b.ledger = b.own
		}
		b.standIns = standIns{ledger: b.ledger, egress: d.loop.opts.Name, lane: d.lane.id.String()}
		d.sites = b
	}
	b.standIns.beginBatch()
	b.cursors, b.spare = b.spare, b.cursors
	clear(b.cursors)
	clear(b.changes)
	b.changes, b.last, b.via, b.viaSum = b.changes[:0], nil, nil, 0
	return b
}

// A commit to a Ledger rewrites the cursor of each site in it, which costs as much as a few
// messages. So batches grow by the session's own size for each sitesPerStretch in the last.
const (
	sitesPerStretch = 500
	maxStretch      = 4
)

// stretchBatches sizes the batches that follow this one.
func (b *siteBatch) stretchBatches() {
	if b == nil || b.own != nil {
		return
	}
	d, times := b.delivery, min(1+len(b.cursors)/sitesPerStretch, maxStretch)
	d.terms.Messages, d.terms.Bytes = times*d.sender.terms.Messages, times*d.sender.terms.Bytes
}

// sumOfVia names the sites that a message has come by, this one included.
func (b *siteBatch) sumOfVia(via []string) uint32 {
	if !slices.Equal(via, b.via) {
		b.via, b.viaSum = via, crc32.ChecksumIEEE([]byte(strings.Join(via, ",")))
	}
	return b.viaSum
}

// standIn returns a message's way. No other egress can use this one's ownLedger.
func (b *siteBatch) standIn(first *message.First) standIn {
	d := b.delivery
	if b.own != nil {
		return standIn{first.Sender, first.Forked}
	}
	return standIn{senderAt(first, d.loop.opts.Name), first.Forked || d.floors.passed || len(*d.loop.rivals.Load()) > 0}
}

func (b *siteBatch) cursorOf(ctx context.Context, way standIn) (*siteCursor, error) {
	if b.last != nil && way == b.lastWay {
		return b.last, nil
	}
	found, err := b.standIns.find(ctx, way)
	if err != nil {
		return nil, err
	}
	cursor := b.cursors[found.cursorName]
	if cursor == nil {
		cursor = b.spare[found.cursorName]
		if cursor == nil {
			cursor = newSiteCursor(b.ledger, LedgerPrefix+found.egress+"/"+b.standIns.lane+"/", found.sender)
		}
		if err := cursor.begin(ctx); err != nil {
			return nil, err
		}
		b.cursors[found.cursorName] = cursor
	}
	b.last, b.lastWay, b.parted = cursor, way, found.parted
	return cursor, nil
}

// load gives an entry its way's cursor, loaded for its step.
func (b *siteBatch) load(ctx context.Context, e *entry, first *message.First) (err error) {
	if e.site, err = b.cursorOf(ctx, b.standIn(first)); err != nil {
		return err
	}
	run := first.Mark.Run
	if err := e.site.load(ctx, first.Mark, e.step.floor); err != nil || !b.parted || e.site.reach(run)+e.site.planned.Place(run) > 0 {
		return err
	}
	e.step.floor = first.HighestFloor() // The cursor is new to the run, and must not stand for what went by the other.
	return e.site.load(ctx, first.Mark, e.step.floor)
}

// consult finds out whether an entry has reached this egress's receiver by another way.
func (d *delivery) consult(ctx context.Context, b *siteBatch, e *entry, inLane bool) error {
	if excludes(&e.source.Hop, d.loop.opts.Name) {
		e.elsewhere = true
		return nil
	}
	if b == nil || !inOrder(e.source) {
		return nil
	}
	first := e.origin()
	e.setStep(&first, b.sumOfVia(e.source.Via))
	if inLane {
		var err error
		if e.step.floor, err = d.floorOf(e, &first); err != nil {
			return err
		}
	}
	if err := b.load(ctx, e, &first); err != nil {
		return err
	}
	e.inHole = e.site.holeAt(first.Mark) != nil
	trusted := b.own == nil || inLane && e.source.Retry == 0
	e.elsewhere = trusted && e.site.has(first.Mark, e.step.piece)
	return nil
}

// consultLetter does so for a parked or retried message. A hub has two letters for one if it had the message twice.
func (d *delivery) consultLetter(ctx context.Context, b *siteBatch, e *entry) error {
	if err := d.consult(ctx, b, e, false); err != nil || e.site == nil || e.elsewhere || b.own != nil {
		return err
	}
	filling := e.site.filling[e.step.mark]
	e.twin = filling != nil && (filling.have.has(e.step.piece) || filling.closed())
	e.elsewhere = e.twin
	return nil
}

// consultLane does so for the first n pending entries. It returns how many of them can go in one batch.
func (d *delivery) consultLane(ctx context.Context, b *siteBatch, n int) (fit int, err error) {
	for i := range d.pending[:n] {
		e := &d.pending[i]
		e.site = nil
		e.elsewhere = d.voids.cover(e.source, e.Mark.Place>>message.PartBits)
		// A session that is a Ledger has stored the sites' cursors with its own.
		if e.elsewhere || e.received && !e.missed && (b == nil || b.own == nil) {
			continue
		}
		if err := d.consult(ctx, b, e, true); err != nil {
			return 0, err
		}
		if e.movesSite() && !e.site.planned.add(&e.step) {
			return i, nil
		}
	}
	return n, nil
}

// movesSite is true also of a piece that the receiver has, since its way may be the first to reach the last.
func (e *entry) movesSite() bool { return e.site != nil && (!e.elsewhere || e.inHole) }

// note records what becomes of an entry, once the batch has so many items.
func (b *siteBatch) note(e *entry, setAside bool, items int) {
	if e.movesSite() {
		e.step.setAside, e.step.leftOut = setAside, e.step.leftOut && !setAside
		b.changes = append(b.changes, siteChange{e.step, e.site, items})
	}
}

// noteLetter records that a parked or retried message is sent, or left out. It may fill a
// hole, but must not move the cursor: the messages before it are the lane's to account for.
func (b *siteBatch) noteLetter(e *entry, items int) {
	if e.site == nil || !e.inHole {
		return
	}
	if e.site.filling[e.step.mark] == nil {
		put(&e.site.filling, e.step.mark, e.site.holeAt(e.step.mark).clone())
	}
	e.site.filling[e.step.mark].take(&e.step)
	b.note(e, false, items)
}

// join gives the batch's changes to its flight.
func (b *siteBatch) join(f *flight) {
	switch {
	case b == nil || len(b.changes)+len(b.standIns.swaps) == 0:
	case b.own != nil:
		b.own.swap(f, b.swapper()(math.MaxInt))
	default:
		f.swaps = b.swapper()
	}
}

// swapper returns the batch's Swaps.
func (b *siteBatch) swapper() func(n int) []Swap {
	left := b.changes
	return func(n int) []Swap {
		touched := make([]*siteCursor, 0, len(b.cursors))
		for len(left) > 0 && left[0].items <= n {
			c := &left[0]
			left = left[1:]
			if !c.cursor.touched {
				c.cursor.touched, touched = true, append(touched, c.cursor)
			}
			c.cursor.record(&c.step)
		}
		swaps := slices.Grow(b.standIns.takeSwaps(), len(touched))
		for _, cursor := range touched {
			cursor.touched, swaps = false, cursor.swaps(swaps)
		}
		return swaps
	}
}

// holesPending reports whether a message has been set aside whose hole may not be in the
// Ledger yet. Its letter must wait for that, or it would have no hole to fill.
func (d *delivery) holesPending() bool {
	if _, ok := d.session.(Ledger); !ok {
		return false
	}
	for mark := range d.lane.diverted {
		if mark.Place>>message.PartBits >= d.sender.end.Seq() {
			return true
		}
	}
	return false
}
