package buffer

import (
	"slices"

	"sluice/internal/message"
)

// laneFiles is what the lanes have on disk. The caller holds mu.
func (b *Buffer) laneFiles() (total int64) {
	for _, l := range b.logs[:storeLog] {
		total += l.bytes
	}
	return total
}

// laneLimit is what all the lanes together hold when this one is full.
func (b *Buffer) laneLimit(lane message.Lane) int64 {
	return b.budget.laneLimit(lane, max(b.storeOnDisk(), b.store.liveBytes.Load()/4*5))
}

// laneBytes is what the lanes hold or have been promised. A lane that drops keeps
// its last segment, so that counts for no more than the usual size: one huge
// message there must not make the others push back.
func (b *Buffer) laneBytes() int64 {
	total := b.writing + b.pendingBytes(storeLog)
	for i, l := range b.logs[:storeLog] {
		total += l.bytes
		if b.budget.drops[i] && len(l.segments) > 0 {
			total -= max(0, l.segments[len(l.segments)-1].size-b.budget.segment[i])
		}
	}
	return total
}

// full reports whether a lane pushes back. The caller holds mu.
func (b *Buffer) full(lane message.Lane, relayed bool) bool {
	limit := b.laneLimit(lane)
	if relayed {
		limit += b.budget.relay
	}
	return b.diskFull.Load() || !b.budget.drops[lane] && (b.laneBytes() >= limit || b.outpaced(lane))
}

// Overdraw lets batches that Overdraws take the lanes a little past what they hold now. It does
// nothing until they have freed something since it last did.
func (b *Buffer) Overdraw() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.overdrawn {
		b.ceiling, b.overdrawn = b.laneBytes()+b.budget.relay, true
	}
	b.room.fire()
}

// fits reports whether a lane that is not full has room for a batch of this size.
// One of a segment or less always has, and any has in a buffer that is as empty as
// it gets. Lanes that drop will make way. The caller holds mu.
func (b *Buffer) fits(lane message.Lane, batch *Batch) bool {
	held, size := b.writing, int64(0)
	for i, l := range b.logs[:storeLog] {
		if !b.budget.drops[i] {
			held, size = held+l.bytes+int64(len(b.pending[i])), size+int64(len(batch.frames[i]))
		}
	}
	segment := b.budget.segment[lane]
	return size <= segment || held+size <= b.laneLimit(lane) || held <= int64(message.Lanes)*oversize*segment
}

// A lane's last segment cannot be deleted until another follows it. If it is this
// many times the usual size, one is started as soon as it has been consumed.
const oversize = 2

// paceSegments is how far behind a paced cursor may be.
const paceSegments = 4

// Pace has the lane push back while this cursor is more than a few segments behind.
// A consumer that writes Derived batches asks for it, which bounds how far they can
// take the lanes past their limit.
func (c *Cursor) Pace() (stop func()) {
	b := c.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paced = append(b.paced, c)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.paced = slices.DeleteFunc(b.paced, func(other *Cursor) bool { return other == c })
		b.room.fire()
	}
}

func (b *Buffer) outpaced(lane message.Lane) bool {
	segments := b.logs[lane].segments
	return len(segments) > paceSegments && slices.ContainsFunc(b.paced, func(c *Cursor) bool {
		return c.lane == lane && c.backlog() > 0 && c.at.seq < segments[len(segments)-paceSegments].first
	})
}
