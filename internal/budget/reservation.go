package budget

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// A Reservation is the memory for the message that one goroutine is receiving. Only
// Waiting may be called from another. The zero Reservation has no budget, and grants
// whatever it is asked for.
type Reservation struct {
	budget *Budget
	ctx    context.Context
	evict  func(error)

	size    int     // what the owner holds, the allowance included
	holder  *holder // nil while size is within the allowance
	arrived int     // bytes since the peer last made headway
	waiting atomic.Bool
}

// Init readies r. Its waits end with ctx. If it must give its memory up, evict is called
// from another goroutine, and should make the owner fail and Release it. That call can
// come just after a Release.
func (b *Budget) Init(ctx context.Context, r *Reservation, evict func(error)) {
	r.budget, r.ctx, r.evict = b, ctx, evict
}

// Size returns how many bytes r is for.
func (r *Reservation) Size() int { return r.size }

// Waiting reports whether the owner is waiting for memory, so that the peer's silence
// is Sluice's doing.
func (r *Reservation) Waiting() bool { return r.waiting.Load() }

// Grow waits until r has n more bytes. If n is negative it gives them back at once.
func (r *Reservation) Grow(n int) error {
	size := r.size + n
	if r.budget == nil || size <= Allowance {
		r.Release()
		r.size = size
		return nil
	}
	// A reservation only ever moves from the small share to the large one, so the two
	// cannot wait for each other.
	h := r.holder
	if h == nil || size > smallLimit && h.share == &r.budget.small {
		h = &holder{share: &r.budget.small, evict: r.evict, began: time.Now()}
		if size > smallLimit {
			h.share = &r.budget.large
		}
	}
	if err := h.resize(r.ctx, int64(size), &r.waiting); err != nil {
		return err
	}
	if r.holder != nil && r.holder != h {
		r.holder.release()
	}
	r.holder, r.size = h, size
	return nil
}

// Release gives back all that r has. It can then be used again.
func (r *Reservation) Release() {
	if r.holder != nil {
		r.holder.release()
	}
	r.holder, r.size, r.arrived = nil, 0, 0
}

// Detach leaves r empty, and returns the function that releases what it had, for
// whichever goroutine takes the message over.
func (r *Reservation) Detach() (release func()) {
	h := r.holder
	r.holder, r.size, r.arrived = nil, 0, 0
	if h == nil {
		return func() {}
	}
	return h.release
}

// Renew says that a message is finished, and that the memory is now the next one's.
func (r *Reservation) Renew() {
	if h := r.holder; h != nil {
		h.share.mu.Lock()
		defer h.share.mu.Unlock()
		if h != h.share.overdrawn { // its time runs until it has paid the overdraft back
			h.began = time.Now()
		}
	}
}

func (r *Reservation) overdrawn() bool {
	h := r.holder
	if h == nil {
		return false
	}
	h.share.mu.Lock()
	defer h.share.mu.Unlock()
	return h == h.share.overdrawn
}

// crowded reports whether anyone is waiting for memory.
func (r *Reservation) crowded() bool {
	return r.budget != nil && (r.budget.small.crowded.Load() || r.budget.large.crowded.Load())
}

// BeginRead says that the owner now waits for its peer, which may stall.
func (r *Reservation) BeginRead() {
	h := r.holder
	if h == nil {
		return
	}
	if r.arrived == 0 { // the time since the last headway was not the peer's
		h.headway.Store(now())
	}
	h.reading.Store(true)
}

// EndRead says that n bytes have come. A trickle does not count as headway.
func (r *Reservation) EndRead(n int) {
	h := r.holder
	if h == nil {
		return
	}
	r.arrived += n
	if r.arrived >= max(1<<10, r.size/128) {
		r.arrived = 0
	}
	h.reading.Store(false)
}

// ErrTooLarge is the error of reading more than a limit.
var ErrTooLarge = errors.New("the message is too large")

// ReadAll reads a peer's message of up to limit bytes. expected is the size that the peer
// has declared, or negative. Free the result, after an error too.
func (r *Reservation) ReadAll(src io.Reader, expected, limit int) (Bytes, error) {
	return r.readAll(peerReader{src, r}, expected, limit)
}

// Unpack is ReadAll for what a decoder makes of bytes that are at hand.
func (r *Reservation) Unpack(decoder io.Reader, limit int) (Bytes, error) {
	return r.readAll(decoder, -1, limit)
}

type peerReader struct {
	src         io.Reader
	reservation *Reservation
}

func (p peerReader) Read(b []byte) (int, error) {
	p.reservation.BeginRead()
	n, err := p.src.Read(b)
	p.reservation.EndRead(n)
	return n, err
}

func (r *Reservation) readAll(src io.Reader, expected, limit int) (b Bytes, err error) {
	first := smallestArray
	if expected <= Allowance {
		first = arraySize(expected)
	}
	if err := r.Grow(first); err != nil {
		return b, err
	}
	b.array = allocate(first)
	for {
		// A full array grows only once another byte has come, since many a message is
		// exactly a power of two.
		room, full := (*b.array)[b.length:], b.length == len(*b.array)
		if full {
			room = make([]byte, 1)
		}
		n, err := src.Read(room)
		if b.length+n > limit {
			return b, ErrTooLarge
		}
		if full && n > 0 {
			if err := r.enlarge(&b, nextSize(b.length, expected, limit)); err != nil {
				return b, err
			}
			(*b.array)[b.length] = room[0]
		}
		b.length += n
		if err == io.EOF { // a wrapped EOF is a message cut short
			return b, nil
		} else if err != nil {
			return b, err
		}
	}
}

// nextSize returns how large an array should become that is full with held bytes of a
// message. One that is known to be large skips the share for small ones.
func nextSize(held, expected, limit int) int {
	switch {
	case expected > held:
		return min(expected, max(4*held, 2*smallLimit))
	case held < Allowance:
		return Allowance
	}
	return min(limit, 2*held)
}

func (r *Reservation) enlarge(b *Bytes, size int) error {
	if err := r.Grow(arraySize(size) - len(*b.array)); err != nil {
		return err
	}
	larger := allocate(size)
	copy(*larger, b.Data())
	free(b.array)
	b.array = larger
	return nil
}
