// Package budget bounds the memory that peers can make Sluice hold, and keeps it
// moving when peers stall.
//
// Each connection may hold an Allowance without asking, so small messages never wait.
// All else comes from one of four shares, so that a flood of one kind leaves the others:
//
//	small    unfinished messages of up to 128 KiB    a Reservation waits its turn
//	large    larger ones, and what bodies unpack to  a Reservation waits its turn
//	streams  HTTP/2 streams and their unread data    a Meter refuses streams
//	loans    reading ahead, and pushed-back clients  a Loan is refused, and its taker reads less
//
// A Grant, which a linked site is told it may fill, is a loan too.
//
// Other memory is reserved as bytes arrive, never for a declared length. So several holders
// can each have a part of a message when their share runs out. They do not deadlock,
// because one holder at a time may overdraw the share to finish.
//
// The package asks its callers to reserve before they allocate, to use one Reservation
// for all that a goroutine waits for, and to release it when they are evicted.
package budget

import (
	"errors"
	"sync/atomic"
)

const (
	// Allowance is what a connection or a request may hold outside the budget.
	Allowance = 4 << 10
	// smallLimit is the largest reservation in the share for small messages.
	smallLimit = 128 << 10
)

var (
	// ErrEvicted is what the owner of a Reservation is told when it must give that up.
	ErrEvicted = errors.New("an unfinished message has taken too long while others wait for memory; send it again, or raise limits.receive_memory")
	// ErrExhausted is why a stream is refused or ended.
	ErrExhausted = errors.New("the open requests have used up their memory; send fewer at a time, or raise limits.receive_memory")
)

// A Budget is shared by all of a site's listeners. It is safe for concurrent use.
type Budget struct {
	small, large, streams share

	lendable int64
	lent     atomic.Int64

	overdrawn atomic.Int64 // by Grants
}

// New returns a budget of this many bytes.
func New(size int64) *Budget {
	b, part := new(Budget), size/16
	b.small.size, b.large.size, b.streams.size, b.lendable = 3*part, 6*part, 3*part, 4*part
	return b
}

// Used returns how many bytes are reserved or lent.
func (b *Budget) Used() int64 {
	return b.small.inUse() + b.large.inUse() + b.streams.inUse() + b.lent.Load() + b.overdrawn.Load()
}

// lend takes n bytes if all loans together then come to no more than limit.
func (b *Budget) lend(n, limit int64) bool {
	if b.lent.Add(n) <= limit {
		return true
	}
	b.lent.Add(-n)
	return false
}

// lastingLimit bounds the loans that may be kept for long, and so leaves some for
// the reads that never wait.
func (b *Budget) lastingLimit() int64 { return b.lendable / 4 * 3 }

// A Loan is memory that its taker can do without, by reading less. It is never waited
// for and never taken back. It is safe for concurrent use.
type Loan struct {
	budget *Budget
	size   atomic.Int64
}

// Loan returns a loan of nothing yet.
func (b *Budget) Loan() *Loan { return &Loan{budget: b} }

// Grow adds n bytes, or reports that they cannot be had.
func (l *Loan) Grow(n int) bool {
	if !l.budget.lend(int64(n), l.budget.lastingLimit()) {
		return false
	}
	l.size.Add(int64(n))
	return true
}

// Add counts n bytes that are held already, even if Grow would refuse them.
func (l *Loan) Add(n int) {
	l.budget.lent.Add(int64(n))
	l.size.Add(int64(n))
}

// Shrink gives back n bytes.
func (l *Loan) Shrink(n int) { l.Add(-n) }

// Release gives back all.
func (l *Loan) Release() { l.budget.lent.Add(-l.size.Swap(0)) }
