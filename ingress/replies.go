package ingress

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"sluice/internal/wire/socket"
)

// Replies writes a connection's acknowledgements: each only once its receipt is
// good, in the order given, and as many to a write as are ready. It has a buffer
// only while it owes something. On plain TCP it has a goroutine only while the peer
// is slow to read; the commit's own does the rest. Its methods are safe for
// concurrent use.
type Replies struct {
	ctx  context.Context
	w    io.Writer
	raw  syscall.RawConn // under w, or nil
	fail func(error)

	// Methods, bound once so that passing them does not allocate.
	run, try func()
	write    func(fd uintptr) bool

	writing sync.Mutex // held across each write, and never waited for with mu
	unsent  []byte     // of the write in hand; guarded by writing
	waiting atomic.Bool

	mu       sync.Mutex
	owed     *owed         // nil when nothing is owed; otherwise send or sendNow is due or running
	err      error         // once set, nothing more is owed
	progress chan struct{} // made by Wait, and closed when owed shrinks
}

type owed struct {
	bytes []byte
	parts []owedPart
}

type owedPart struct {
	receipt Receipt
	size    int
}

var spareOwed = sync.Pool{New: func() any { return new(owed) }}

// NewReplies returns the replies to be written to w. If a receipt or a queued
// write fails, it calls fail once and drops all that is owed, then and later.
// When ctx ends, it may do so rather than wait for a receipt.
func NewReplies(ctx context.Context, w io.Writer, fail func(error)) *Replies {
	r := &Replies{ctx: ctx, w: w, raw: socket.Raw(w), fail: fail}
	r.run = r.send
	if r.raw != nil {
		r.try, r.write = r.sendNow, r.writeNow
	}
	return r
}

// After queues a copy of reply, to be written once the receipt is good. It never
// blocks: bound what is owed with Wait.
func (r *Replies) After(receipt Receipt, reply []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(reply) == 0 || r.err != nil {
		return
	}
	if r.owed == nil {
		r.owed, _ = spareOwed.Get().(*owed)
		r.await(receipt)
	}
	r.owed.bytes = append(r.owed.bytes, reply...)
	r.owed.parts = append(r.owed.parts, owedPart{receipt, len(reply)})
}

// Write writes whole packets or frames now, ahead of what is owed.
func (r *Replies) Write(b []byte) (int, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	return r.w.Write(b)
}

// Owed returns how many bytes are queued.
func (r *Replies) Owed() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owed == nil {
		return 0
	}
	return len(r.owed.bytes)
}

// Waiting reports whether a reply is held up by its receipt, so that the peer's
// silence may be Sluice's doing.
func (r *Replies) Waiting() bool { return r.waiting.Load() }

// Wait blocks until at most n bytes are owed.
func (r *Replies) Wait(ctx context.Context, n int) error {
	for {
		r.mu.Lock()
		if r.owed == nil || len(r.owed.bytes) <= n {
			defer r.mu.Unlock()
			return r.err
		}
		if r.progress == nil {
			r.progress = make(chan struct{})
		}
		progress := r.progress
		r.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// await arranges for the first part, which has this receipt, to be sent.
func (r *Replies) await(receipt Receipt) {
	r.waiting.Store(true)
	if r.raw == nil || len(receipt.sync) > 0 || !receipt.stored.Notify(r.try) {
		go r.run()
	}
}

// send waits for the first part's receipt, and for the peer.
func (r *Replies) send() {
	r.mu.Lock()
	first := r.owed.parts[0].receipt
	r.mu.Unlock()
	err := first.Wait(r.ctx)
	r.waiting.Store(false)
	if err != nil {
		r.afterWrite(0, 0, err)
		return
	}
	r.writing.Lock()
	r.finish(r.gather(1))
}

// sendNow is send for a goroutine that others share. It leaves to one of its own
// whatever would have to wait.
func (r *Replies) sendNow() {
	if !r.writing.TryLock() {
		go r.run()
		return
	}
	parts, size := r.gather(0)
	if parts == 0 { // the commit has failed
		r.writing.Unlock()
		go r.run()
		return
	}
	r.waiting.Store(false)
	_ = r.raw.Write(r.write)
	if len(r.unsent) > 0 {
		go r.finish(parts, size)
		return
	}
	r.finish(parts, size)
}

func (r *Replies) writeNow(fd uintptr) bool {
	r.unsent = r.unsent[socket.Write(fd, r.unsent):]
	return true
}

// gather puts in unsent the first parts that are known to be good, and all that can
// go with them. After only appends, so those bytes stay good without the lock.
func (r *Replies) gather(known int) (parts, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, part := range r.owed.parts {
		if parts >= known && !part.receipt.Ready() {
			break
		}
		parts, size = parts+1, size+part.size
	}
	r.unsent = r.owed.bytes[:size]
	return parts, size
}

// finish writes what is unsent, and lets others write again.
func (r *Replies) finish(parts, size int) {
	var err error
	if len(r.unsent) > 0 {
		_, err = r.w.Write(r.unsent)
	}
	r.unsent = nil
	r.writing.Unlock()
	r.afterWrite(parts, size, err)
}

// afterWrite forgets what has been written, and sees to the rest.
func (r *Replies) afterWrite(parts, size int, err error) {
	if err != nil {
		r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.owed
	if r.err = err; err != nil {
		parts, size = len(o.parts), len(o.bytes)
	}
	o.parts, o.bytes = slices.Delete(o.parts, 0, parts), slices.Delete(o.bytes, 0, size)
	if len(o.parts) > 0 {
		r.await(o.parts[0].receipt)
	} else {
		spareOwed.Put(o)
		r.owed = nil
	}
	if r.progress != nil {
		close(r.progress)
		r.progress = nil
	}
}
