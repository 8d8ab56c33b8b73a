package buffer

import "time"

// Room reports whether the store can take more. A batch that Grows waits until it can.
// It takes no lock, and nor do ReserveRoom, Fill and QueueSpace.
func (b *Buffer) Room() bool {
	limits, _ := b.budget.storeLimits(b.storeSpace.Load())
	return b.storeBelow(limits)
}

// ReserveRoom is Room for what must be written even when queues have filled the
// store, because a lane waits behind it.
func (b *Buffer) ReserveRoom() bool {
	_, limits := b.budget.storeLimits(b.storeSpace.Load())
	return b.storeBelow(limits)
}

func (b *Buffer) storeBelow(limits storeLimits) bool {
	return b.store.liveBytes.Load() < limits.live && b.storeOnDisk() < limits.onDisk && !b.diskFull.Load() && !b.store.stalled.Load()
}

func (b *Buffer) storeOnDisk() int64 { return b.storeLogBytes.Load() + b.store.indexBytes.Load() }

// QueueSpace is the number of bytes that Fill is a part of. It shrinks as the lanes fill.
func (b *Buffer) QueueSpace() int64 {
	limits, _ := b.budget.storeLimits(b.storeSpace.Load())
	return limits.live
}

// Fill is how much of Room is in use. At 1 there is none left. There may be none before
// that, while the disk is full or compaction catches up.
func (b *Buffer) Fill() float64 { return float64(b.store.liveBytes.Load()) / float64(b.QueueSpace()) }

// QueueFill is about what a queue would add to Fill if it shared no item with another.
func (b *Buffer) QueueFill(queue string) float64 {
	items, bytes := b.QueueSize(queue)
	return float64(bytes+int64(items)*int64(frameHead+entrySize+len(queue))) / float64(b.QueueSpace())
}

// spareRoom is what the store may take on disk beyond what is live in it.
func (b *Buffer) spareRoom() int64 {
	live := b.store.liveBytes.Load()
	limits, _ := b.budget.storeLimits(b.storeSpace.Load())
	spare := max(live/16, limits.onDisk-live)
	switch {
	case b.storeOnDisk() >= limits.onDisk:
		return live / 16
	case b.diskFull.Load():
		return min(spare, live/2)
	default:
		return spare
	}
}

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

// offerRoom gives the store what the lanes leave of the pool, and wakes those who wait
// for Room if there is some. Lanes that drop will make way. The caller holds mu.
func (b *Buffer) offerRoom() {
	var lanes int64
	for i, l := range b.logs[:storeLog] {
		if !b.budget.drops[i] {
			lanes += l.bytes
		}
	}
	b.storeSpace.Store(max(b.budget.reserve, b.budget.pool-max(b.budget.reserve, lanes)))
	b.storeLogBytes.Store(b.logs[storeLog].bytes)
	b.reconsider.fire()
	if b.stateFull && b.Room() {
		b.stateFull = false
		b.roomFreed.fire()
	}
}
