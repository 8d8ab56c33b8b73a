package egress

import (
	"context"
	"errors"
	"fmt"

	"sluice/buffer"
	"sluice/internal/backoff"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
	"sluice/routing/codec"
)

// An entry is an item that has been read, and what is to become of it.
type entry struct {
	Item
	source   *message.Message // as it is stored, before rules and encryption
	route    string           // the Ref of its version
	version  *routing.Route   // nil if that was never stored
	target   routing.Target
	before   buffer.Position // of its record
	size     int             // of its record, if it is that record's last entry
	received bool            // the receiver's cursor covers it
	missed   bool            // the receiver's cursor covers it, but lists it in a gap
	expired  bool
	fault    error // why it can never be sent

	// These are for a message from an edge that may have sent it to other hubs too.
	site      *siteCursor // nil unless a Ledger keeps one for it
	step      step        // in that
	heirs     *heirs      // that it is one of, or nil
	piece     message.Piece
	elsewhere bool // another hub has delivered it, or is to
	twin      bool // other letters in the batch make it needless
	inHole    bool
	endsRetry bool // it is the last of what has been made of one piece
}

// gather reads and renders until a batch is pending. It reports whether the lane
// may hold more.
func (d *delivery) gather(ctx context.Context) (more bool, err error) {
	limit := d.lane.size.of(d.terms)
	if len(d.pending) == 0 {
		d.bytes = 0
	}
	now := d.buffer.Now()
	for len(d.pending) < limit && d.bytes < d.terms.Bytes {
		if len(d.messages) == 0 {
			d.messages = d.recycler.messages(len(d.pending))
		}
		m, before := &d.messages[0], d.reader.Position()
		record, found, err := d.reader.Next(m)
		if err != nil {
			return false, stall{fmt.Errorf("reading the buffer: %w", err)}
		}
		if !found {
			d.messages = nil
			return false, nil
		}
		if err := d.followRoutes(ctx); err != nil {
			return false, err
		}
		d.messages, d.bytes = d.messages[1:], d.bytes+record.Size

		first := len(d.pending)
		d.addRecord(record, m, before)
		if len(d.pending) == first {
			d.loop.released.Add(1)
		}
		for i := first; i < len(d.pending); i++ {
			if err := d.judge(ctx, &d.pending[i], now); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// addRecord appends a record's entries to pending, each with its target and its mark.
func (d *delivery) addRecord(record buffer.Record, m *message.Message, before buffer.Position) {
	first := len(d.pending)
	d.renderRecord(record, m)
	if len(d.pending) > first {
		d.pending[len(d.pending)-1].size = record.Size
	}
	for i, target := 0, 0; first+i < len(d.pending); i++ {
		e := &d.pending[first+i]
		e.before, e.Mark = before, message.Mark{Run: record.Run, Place: record.Seq<<message.PartBits | uint64(min(i, 1<<message.PartBits-1))}
		if e.fault == nil {
			e.target = d.targets[target] // a later route may have put off its expiry, or retained it
			if e.Message.Retain != e.target.Retain {
				e.Message = e.target.Of(m)
			}
			target++
		}
	}
}

// judge completes an entry that has its target and its mark. Its error is the session's.
func (d *delivery) judge(ctx context.Context, e *entry, now int64) error {
	if e.source.Retry != 0 {
		defer e.spare()
	}
	e.Topic, e.Key, e.Site = e.target.Topic, e.target.Key, e.target.Site
	e.AddsRetain = e.target.Retain && !e.source.Retain
	e.received = d.terms.Cursor.Covers(e.Mark)
	e.missed = e.received && d.missed(e)
	if e.received && !e.missed || e.fault != nil {
		return nil
	}
	m := e.Message
	left, expires := m.Left(e.target.Expire, now, d.terms.Commands)
	e.Age, e.TTL, e.expired = m.AgeAt(now, d.terms.Commands), left, expires && left <= 0
	if e.expired && d.terms.Answers && m.ReplyTo != "" {
		e.TTL, e.expired = min(left, -1), false
	}
	if e.expired {
		return nil
	}
	if e.target.Encoder != nil {
		if err := d.encode(ctx, e); err != nil || e.fault != nil {
			return err
		}
		m = e.Message
	}
	if to := e.target.Recipient; to != nil {
		sealed := *m
		sealed.Payload, e.fault = to.Seal(m.Payload)
		if !m.Clears() {
			e.Message = &sealed
		}
	}
	if e.fault == nil {
		e.fault = d.lane.rejected[e.Mark]
	}
	if e.fault != nil {
		return nil
	}
	return d.prepare(ctx, e)
}

// encode waits here for as long as the codec must. Ending the session for that would abandon the
// batches in flight, which a receiver that keeps no cursor would then get twice.
func (d *delivery) encode(ctx context.Context, e *entry) error {
	opts, topic := &d.loop.opts, e.Topic
	if opts.Spell != nil {
		topic = opts.Spell(topic)
	}
	for pause := new(backoff.Timer); ctx.Err() == nil; pause.Wait(ctx) {
		encoded, err := e.target.Encoder.Encode(ctx, &opts.Codecs, e.Message, topic)
		switch {
		case err == nil:
			e.Message = encoded
			return nil
		case !codec.MustWait(err):
			e.fault = fmt.Errorf("route %q: %w", e.version.Name, err)
			return nil
		case ctx.Err() == nil:
			d.lane.report(true, err)
		}
	}
	return ctx.Err()
}

// prepare asks a Preparer about an entry. It shows the message as it will be sent, and no mark.
func (d *delivery) prepare(ctx context.Context, e *entry) error {
	preparer, ok := d.session.(Preparer)
	if !ok {
		return nil
	}
	whole, mark := e.Message, e.Mark
	e.Message, e.Mark = d.loop.opts.Offload.standIn(whole), message.Mark{}
	err := preparer.Prepare(ctx, &e.Item)
	e.Message, e.Mark = whole, mark
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		e.fault = refusal.Reason
		return nil
	}
	return err
}

// leftOut reports whether the entry has expired, or a rule has dropped it.
func (e *entry) leftOut() bool {
	return e.expired || e.fault != nil && errors.Is(e.fault, routing.ErrDropped)
}

// countLeftOut counts an expiry for each copy, and a rule's drop once for all the route's egresses.
func (d *delivery) countLeftOut(e *entry) {
	switch {
	case e.expired:
		d.loop.expired.Add(1)
		e.version.CountDrop(routing.ByExpiry)
		d.loop.noteFate(e.source, e.route, story.Expired, "")
	case e.version.Egresses[0] == d.loop.opts.Name:
		e.version.CountDrop(routing.ByDrop)
		d.loop.noteFate(e.source, e.route, story.Dropped, string(routing.ByDrop))
	}
}

// noteFate tells a message's story what has become of it here. A rule that drops it, or that has
// failed on it in a stage, does so for all of the route's egresses.
func (l *Loop) noteFate(m *message.Message, ref string, outcome story.Outcome, reason string) {
	fate := story.Fate{Outcome: outcome, Reason: reason}
	fate.Lineage, _ = routing.ParseRef(ref)
	if outcome != story.Dropped && m.Fault == "" {
		fate.Egress = l.opts.Name
	}
	l.opts.Stories.Note(m, fate)
}
