package buffer

import (
	"slices"
	"time"

	"sluice/internal/message"
)

func (b *Buffer) bytesOnDisk() (total int64) {
	for _, l := range b.logs {
		total += l.bytes
	}
	return total
}

// laneBytes is what the lanes hold or have been promised. A lane that drops keeps
// its last segment, so that counts for no more than the usual size: one huge
// message there must not make the others push back.
func (b *Buffer) laneBytes() int64 {
	total := b.writing + b.pendingBytes(storeLog)
	for i, l := range b.logs[:storeLog] {
		if total += l.bytes; b.budget.drops[i] && len(l.segments) > 0 {
			total -= max(0, l.segments[len(l.segments)-1].size-b.budget.segment[i])
		}
	}
	return total
}

// full reports whether a lane pushes back. The caller holds mu.
func (b *Buffer) full(lane message.Lane, relayed bool) bool {
	limit := b.budget.lanes[lane]
	if relayed {
		limit += b.budget.relay
	}
	return b.diskFull.Load() || !b.budget.drops[lane] && (b.laneBytes() >= limit || b.outpaced(lane))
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
	return size <= segment || held+size <= b.budget.lanes[lane] || held <= int64(message.Lanes)*oversize*segment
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

// Room reports whether the store can take more. A batch that Grows waits until it can.
func (b *Buffer) Room() bool { return b.storeBelow(b.budget.queues, queueIndexBytes) }

// RoomFreed returns a channel that is closed once there is Room, or the buffer has
// stopped. Until then its caller counts as pushed back.
func (b *Buffer) RoomFreed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Room() || b.refusal() != nil {
		return alwaysDone
	}
	return b.wantRoom()
}

// RoomWanted returns a channel that is closed once someone is pushed back for want of
// Room. It returns a closed one from then until there is Room again.
func (b *Buffer) RoomWanted() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pushesStateBack() {
		return alwaysDone
	}
	return b.roomWanted.wait()
}

// A batch that waits for its When asks again at each housekeeping, so one that has not
// asked for two of them has gone.
func (b *Buffer) pushesStateBack() bool { return b.stateFull || time.Since(b.unmetAt) < 2*housekeeping }

func (b *Buffer) wantRoom() (freed <-chan struct{}) {
	b.stateFull = true
	b.roomWanted.fire()
	return b.roomFreed.wait()
}

// offerRoom wakes those who wait for Room, if there is some. The caller holds mu.
func (b *Buffer) offerRoom() {
	b.reconsider.fire()
	if b.stateFull && b.Room() {
		b.stateFull = false
		b.roomFreed.fire()
	}
}

// ReserveRoom is Room for what must be written even when queues have filled the
// store, because a lane waits behind it.
func (b *Buffer) ReserveRoom() bool { return b.storeBelow(b.budget.store, maxIndexBytes) }

// Fill is how much of Room is in use. It is 1 or more when there is none left.
func (b *Buffer) Fill() float64 { return b.fill(b.store.liveBytes.Load(), b.store.indexBytes.Load()) }

// QueueSpace is the number of bytes that Fill is a part of. It shrinks as the lanes fill.
func (b *Buffer) QueueSpace() int64 { return b.budget.queues }

// QueueFill is about what a queue would add to Fill if it shared no item with another.
func (b *Buffer) QueueFill(queue string) float64 {
	items, bytes := b.QueueSize(queue)
	return b.fill(bytes+int64(items)*int64(blobOverhead+len(queue)), int64(items)*(blobMemory+refMemory))
}

// StateFill is about what so many state keys, with values of this size in all, add to Fill.
func (b *Buffer) StateFill(keys int, bytes int64) float64 {
	const typicalKey = 64
	return b.fill(bytes+int64(keys)*blobOverhead, int64(keys)*(typicalKey+blobMemory+refMemory))
}

func (b *Buffer) fill(bytes, indexBytes int64) float64 {
	return max(float64(bytes)/float64(b.budget.queues), float64(indexBytes)/queueIndexBytes)
}

func (b *Buffer) storeBelow(bytes, indexBytes int64) bool {
	return b.store.liveBytes.Load() < bytes && b.store.indexBytes.Load() < indexBytes && !b.diskFull.Load()
}
