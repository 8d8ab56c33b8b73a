package buffer

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"

	"sluice/internal/message"
)

// A commit is the batches that share one sync. err and ends are set before done
// is closed.
type commit struct {
	ordinal uint64 // within the run
	done    chan struct{}
	err     error
	ends    [message.Lanes]uint64 // the sequence number after each lane's last record

	mu      sync.Mutex // guards waiters, and the closing of done
	waiters []func()
}

func newCommit() *commit { return &commit{done: make(chan struct{})} }

// waitersEach is how many waiters share a goroutine: enough that it costs little
// beside them, and few enough that many still spread over the cores.
const waitersEach = 32

// finish tells everyone how the commit went.
func (c *commit) finish(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	close(c.done)
	for share := range slices.Chunk(c.waiters, waitersEach) {
		go func() {
			for _, f := range share {
				f()
			}
		}()
	}
	c.waiters = nil
}

// A Receipt stands for a submitted batch. When it is ready, so is that of every
// batch submitted before. The zero Receipt is that of a batch with nothing to
// write, and is always ready.
type Receipt struct {
	commit *commit
	lanes  byte
}

var alwaysDone = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed when Wait would not block.
func (r Receipt) Done() <-chan struct{} {
	if r.commit == nil {
		return alwaysDone
	}
	return r.commit.done
}

// Ready reports whether the batch is synced. It is never true after a failure.
func (r Receipt) Ready() bool {
	select {
	case <-r.Done():
		return r.commit == nil || r.commit.err == nil
	default:
		return false
	}
}

// Wait returns nil once the batch is synced. After an error it may or may not
// be on disk, and must not be acknowledged.
func (r Receipt) Wait(ctx context.Context) error {
	if r.Ready() {
		return nil
	}
	select {
	case <-r.commit.done:
		return r.commit.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Notify has f called once Wait would not block. If that is so already, it returns
// false instead. The calls share goroutines, so f must not block.
func (r Receipt) Notify(f func()) bool {
	c := r.commit
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.done:
		return false
	default:
		c.waiters = append(c.waiters, f)
		return true
	}
}

// Latest returns a receipt for all that has been submitted, in any run. It is
// what the answer to a duplicate waits for.
func (b *Buffer) Latest() Receipt {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Receipt{commit: b.latest, lanes: 1<<message.Lanes - 1}
}

// Lane returns a receipt whose delivery waits for this lane alone.
func (r Receipt) Lane(lane message.Lane) Receipt {
	r.lanes &= 1 << lane
	return r
}

// End returns the sequence number after the last record of a lane that a ready receipt from Latest covers.
func (r Receipt) End(lane message.Lane) uint64 { return r.commit.ends[lane] }

// Delivered waits until the named consumers, or all if none is named, have had
// whatever the batch appended for them. With none named, what is Handed counts as
// had: that wait is another site's, and two sites must not each wait for the other's.
func (b *Buffer) Delivered(ctx context.Context, r Receipt, consumers ...string) error {
	return b.await(ctx, r, func() *Cursor {
		delivered := func(c *Cursor, end uint64) bool { return c.delivered(end, len(consumers) == 0) }
		if len(consumers) > 0 {
			return b.behind(r, slices.Values(consumers), delivered)
		}
		return b.behind(r, maps.Keys(b.cursors), delivered)
	})
}

// Passed waits until the named consumers have read, or Handed on, whatever the batch appended
// for them. Unlike Delivered, it does not wait for what they Hold.
func (b *Buffer) Passed(ctx context.Context, r Receipt, consumers ...string) error {
	return b.await(ctx, r, func() *Cursor { return b.behind(r, slices.Values(consumers), (*Cursor).passed) })
}

// Cleared is Passed, but what is only Handed on does not count.
func (b *Buffer) Cleared(ctx context.Context, r Receipt, consumers ...string) error {
	return b.await(ctx, r, func() *Cursor { return b.behind(r, slices.Values(consumers), (*Cursor).cleared) })
}

// A Progress is how far one consumer has got with a batch.
type Progress uint8

// The answers of Buffer.Progress.
const (
	Unread    Progress = iota
	Dropped            // by drop_oldest, before the consumer had read it
	Read               // but the consumer holds this batch, or an earlier one
	Delivered          // or handed to another site
)

// Progress does not wait. It goes by the end of the batch's commit, so it may say Unread of a
// batch whose neighbours are.
func (b *Buffer) Progress(r Receipt, consumer string, lane message.Lane) Progress {
	if r.commit == nil || !r.Ready() {
		return Unread
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c, end := &b.consumer(consumer)[lane], r.commit.ends[lane]
	switch {
	case slices.ContainsFunc(c.dropped, func(stretch [2]uint64) bool { return stretch[0] < end && end <= stretch[1] }):
		return Dropped
	case c.delivered(end, true):
		return Delivered
	case c.passed(end):
		return Read
	}
	return Unread
}

// await waits for a batch to be synced, and then until no cursor is behind, which it asks under the lock.
func (b *Buffer) await(ctx context.Context, r Receipt, behind func() *Cursor) error {
	if err := r.Wait(ctx); err != nil || r.lanes == 0 {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		c := behind()
		if c == nil {
			return nil
		}
		if err := cmp.Or(b.refusal(), ctx.Err()); err != nil {
			return err
		}
		if c.waiters == nil {
			c.waiters = map[chan struct{}]uint64{}
		}
		woken := make(chan struct{})
		c.waiters[woken] = r.commit.ends[c.lane]
		b.mu.Unlock()
		select {
		case <-woken:
		case <-b.failed:
		case <-b.quit:
		case <-ctx.Done():
		}
		b.mu.Lock()
		delete(c.waiters, woken)
	}
}

// behind returns a cursor of the consumers, in a lane of a batch, for which a test fails, or nil.
func (b *Buffer) behind(r Receipt, consumers iter.Seq[string], test func(c *Cursor, end uint64) bool) *Cursor {
	for name := range consumers {
		cursors := b.consumer(name)
		for lane := range message.Lanes {
			if r.lanes&(1<<lane) != 0 && !test(&cursors[lane], r.commit.ends[lane]) {
				return &cursors[lane]
			}
		}
	}
	return nil
}
