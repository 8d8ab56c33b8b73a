package buffer

import (
	"encoding/binary"
	"fmt"
	"strings"

	"sluice/internal/message"
)

// A Position is a place between two records of a lane, as one consumer sees it.
type Position struct {
	seq   uint64 // of the record after it
	count uint64 // of the consumer's records before it
}

// Seq is the sequence number of the record after the position.
func (p Position) Seq() uint64 { return p.seq }

// A Cursor is how far one consumer has got in one lane. A lane keeps every record
// that is addressed to a consumer until that consumer's cursor passes it.
// Buffer.mu guards it.
type Cursor struct {
	buffer   *Buffer
	consumer string
	lane     message.Lane

	total uint64 // records ever addressed to the consumer
	last  uint64 // the sequence number of the latest
	at    Position
	saved Position
	held  uint64 // if not zero, records from this one on may be waiting in a queue
	sent  uint64 // records before this one are on another site's disk, and still kept here
	acked uint64 // the same, where that is enough for a sync route

	absent bool // see SetAbsent

	waiters map[chan struct{}]uint64 // each waits at least until the cursor has passed a sequence number

	dropped [][2]uint64 // the last stretches that drop_oldest has moved it over, in this run
}

// Cursor returns a consumer's cursor in a lane.
func (b *Buffer) Cursor(consumer string, lane message.Lane) *Cursor {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &b.consumer(consumer)[lane]
}

func (b *Buffer) consumer(name string) *[message.Lanes]Cursor {
	cursors := b.cursors[name]
	if cursors == nil {
		cursors = new([message.Lanes]Cursor)
		for lane := range message.Lanes {
			start := Position{seq: 1}
			cursors[lane] = Cursor{buffer: b, consumer: name, lane: lane, at: start, saved: start}
		}
		b.cursors[name] = cursors
	}
	return cursors
}

// Position returns where the cursor is.
func (c *Cursor) Position() Position {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	return c.at
}

// Advance moves the cursor forward. It is saved within a second, so after a crash
// the consumer may read that much again. Batch.Advance saves it at once.
func (c *Cursor) Advance(to Position) {
	b := c.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	from := c.at.seq
	c.move(to)
	if segments := b.logs[c.lane].segments; len(segments) > 1 && from < segments[1].first && segments[1].first <= to.seq {
		b.saveDue = true // this may free a segment
		b.wake(now)
	}
}

func (c *Cursor) move(to Position) {
	if to.seq > c.at.seq {
		c.at = to
		c.buffer.reopenShares()
		c.wake()
	}
}

// wake leaves asleep those that still have to wait: at a hub, each site has one.
func (c *Cursor) wake() {
	for woken, end := range c.waiters {
		if c.absent || c.passed(end) {
			close(woken)
			delete(c.waiters, woken)
		}
	}
}

func (c *Cursor) noteDropped(to uint64) {
	const kept = 64
	if n := len(c.dropped); n > 0 && c.dropped[n-1][1] == c.at.seq {
		c.dropped[n-1][1] = to
		return
	}
	c.dropped = append(c.dropped[max(0, len(c.dropped)+1-kept):], [2]uint64{c.at.seq, to})
}

// Hold says that the consumer has put the record with this sequence number aside
// for later, so that Delivered does not count it or any after it. Zero ends that.
func (c *Cursor) Hold(seq uint64) {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	c.held = seq
	c.wake()
}

// SetAbsent says whether the consumer has gone for now. Its records stay, but a Delivered
// that names it does not wait for it.
func (c *Cursor) SetAbsent(absent bool) {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	c.absent = absent
	c.wake()
}

// Handed says that the next site has stored the consumer's records up to a position,
// though the cursor stays behind until that site has passed them on. With enough,
// they count as delivered for whoever waits for this consumer by name.
func (c *Cursor) Handed(to Position, enough bool) {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	c.sent = max(c.sent, to.seq)
	if enough {
		c.acked = max(c.acked, to.seq)
	}
	c.wake()
}

// Unused reports whether no record has ever been addressed to the consumer in this lane.
func (c *Cursor) Unused() bool {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	return c.total == 0 && c.last == 0 && c.at.count == 0
}

// Last returns the sequence number of the latest record that is addressed to the consumer.
func (c *Cursor) Last() uint64 {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	return c.last
}

// Backlog returns how many of the consumer's records the cursor has yet to pass.
func (c *Cursor) Backlog() uint64 {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	return c.backlog()
}

func (c *Cursor) backlog() uint64 {
	if c.at.seq > c.last {
		return 0
	}
	return max(c.total, c.at.count+1) - c.at.count // damage can hide records from total
}

// delivered reports whether the consumer has had all its records before end, and holds none.
func (c *Cursor) delivered(end uint64, orHanded bool) bool {
	at := max(c.at.seq, c.acked)
	if orHanded {
		at = max(at, c.sent)
	} else if c.absent {
		return true
	}
	return (c.held == 0 || c.held >= end) && (at >= end || at > c.last)
}

// passed reports whether the consumer has read, or handed on, all its records before end.
func (c *Cursor) passed(end uint64) bool {
	at := max(c.at.seq, c.sent)
	return at >= end || at > c.last
}

func (c *Cursor) cleared(end uint64) bool { return c.at.seq >= end || c.at.seq > c.last }

// A checkpoint is state keys of uvarints: one for each cursor that has moved, and
// one for the clock and the lanes' ends. The ends tell recovery when a lane is
// shorter than it once was.
const (
	cursorPrefix  = "buffer/cursor/" // then the lane's number and the consumer
	checkpointKey = "buffer/checkpoint"
)

func uvarints(values ...uint64) (b []byte) {
	for _, v := range values {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

func (b *Buffer) cursorsMoved() bool {
	for _, cursors := range b.cursors {
		for lane := range cursors {
			if cursors[lane].at != cursors[lane].saved {
				return true
			}
		}
	}
	return false
}

// checkpoint appends a checkpoint to the store's frames. The caller holds mu.
func (c *committer) checkpoint(frames []byte) ([]byte, []move) {
	var saved []move
	for name, cursors := range c.cursors {
		for lane := range cursors {
			if cursor := &cursors[lane]; cursor.at != cursor.saved {
				key := fmt.Sprintf("%s%d/%s", cursorPrefix, lane, name)
				frames = op{kind: opPut, name: key, data: uvarints(cursor.at.seq, cursor.at.count)}.append(frames)
				saved = append(saved, move{cursor, cursor.at})
			}
		}
	}
	frames = c.saveShares(frames)
	c.lastSave = c.clock.read()
	value := uvarints(uint64(c.lastSave.steady), uint64(c.lastSave.wall))
	for _, l := range c.logs[:storeLog] {
		value = binary.AppendUvarint(value, l.next)
	}
	value = binary.AppendUvarint(value, uint64(c.lastSave.date))
	return op{kind: opPut, name: checkpointKey, data: value}.append(frames), saved
}

func parseCheckpoint(value []byte) (r clockReading, ends [message.Lanes]uint64) {
	f := message.Fields{Rest: value}
	r = clockReading{steady: int64(f.Uvarint()), wall: int64(f.Uvarint())}
	for lane := range ends {
		ends[lane] = f.Uvarint()
	}
	r.date = int64(f.Uvarint())
	return r, ends
}

// loadCheckpoint restores the clock and the cursors, and returns where each lane
// is known to have reached.
func (b *Buffer) loadCheckpoint() (ends [message.Lanes]uint64, err error) {
	value, found, err := b.Get(checkpointKey)
	if err != nil {
		return ends, err
	}
	last, ends := parseCheckpoint(value)
	b.clock = newClock(b.opts.Wall, last, found)
	for lane := range message.Lanes {
		prefix := fmt.Sprintf("%s%d/", cursorPrefix, lane)
		err := b.Scan(prefix, func(key string, value []byte) error {
			f := message.Fields{Rest: value}
			cursor := &b.consumer(strings.TrimPrefix(key, prefix))[lane]
			cursor.at = Position{f.Uvarint(), f.Uvarint()}
			cursor.saved = cursor.at
			ends[lane] = max(ends[lane], cursor.at.seq)
			return nil
		})
		if err != nil {
			return ends, err
		}
	}
	return ends, nil
}
