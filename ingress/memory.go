package ingress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"sluice/internal/config"
)

// Limits is the `limits` key.
type Limits struct {
	// ReceiveMemory is for all the packets and transactions above 64KiB that are being received or wait
	// for room in the buffer. Past it, the next such is not read yet. The default is 64MiB.
	ReceiveMemory config.Size `yaml:"receive_memory"`
	// MaxConnections is for all listeners together, but the admin's. One more is closed
	// unread. The default is 20,000.
	MaxConnections int `yaml:"max_connections"`
}

// Check records what is wrong with the settings.
func (l Limits) Check(f config.Faults) {
	if l.MaxConnections < 0 {
		f.At("max_connections").Addf("must not be negative")
	}
}

const (
	// SmallPacket is the size up to which a packet needs no Reservation.
	SmallPacket = 64 << 10
	// longestHold is how long a client may keep memory that others wait for.
	longestHold = 30 * time.Second
)

var errHoarding = errors.New("a large packet or transaction has taken too long while others wait for memory; send it again, or raise limits.receive_memory")

// Memory is the budget for packets being received, and for the connections that they come by.
type Memory struct {
	size    int64
	free    *semaphore.Weighted
	waiting atomic.Int64

	connections    atomic.Int64
	maxConnections int64
}

// NewMemory returns the budget of a site.
func NewMemory(l Limits) *Memory {
	size := int64(cmp.Or(l.ReceiveMemory, 64<<20))
	return &Memory{size: size, free: semaphore.NewWeighted(size), maxConnections: int64(cmp.Or(l.MaxConnections, 20_000))}
}

// A Reservation is a connection's part of the budget. The zero value holds nothing.
// One goroutine owns it.
type Reservation struct {
	memory *Memory
	size   int64
	timer  *atomic.Pointer[time.Timer] // which is nil once released
}

// Held reports whether memory is reserved.
func (r *Reservation) Held() bool { return r.size > 0 }

// Release gives back what is reserved, if anything.
func (r *Reservation) Release() {
	if r.Held() {
		r.timer.Swap(nil).Stop()
		r.memory.free.Release(r.size)
		*r = Reservation{}
	}
}

// Reserve waits for the memory for a packet of this size, unless it is small or r
// holds it already. All is reserved at once, so that one who holds some never waits for
// more. If the packet is then slow while others wait, evict is called, from any
// goroutine, and should end the connection.
func (d *Input) Reserve(ctx context.Context, r *Reservation, size int64, evict func(error)) error {
	if size <= SmallPacket || r.Held() {
		return nil
	}
	return d.Resize(ctx, r, min(size, d.gate.opts.Memory.size), evict)
}

// Resize is Reserve for what grows and shrinks, as a transaction does. Those who grow
// can wait for each other, until the first of them is evicted.
func (d *Input) Resize(ctx context.Context, r *Reservation, size int64, evict func(error)) error {
	m := d.gate.opts.Memory
	switch more := size - r.size; {
	case size <= SmallPacket:
		r.Release()
		return nil
	case size > m.size:
		return fmt.Errorf("%d bytes are more than all connections together may hold; send less at a time, or raise limits.receive_memory", size)
	case more <= 0:
		m.free.Release(-more)
	case !m.free.TryAcquire(more):
		m.waiting.Add(1)
		defer m.waiting.Add(-1)
		if err := m.free.Acquire(ctx, more); err != nil {
			return err
		}
	}
	if !r.Held() {
		r.memory, r.timer = m, m.limitHold(evict)
	}
	r.size = size
	return nil
}

func (m *Memory) limitHold(evict func(error)) *atomic.Pointer[time.Timer] {
	timer := new(atomic.Pointer[time.Timer])
	timer.Store(time.AfterFunc(longestHold, func() {
		if t := timer.Load(); t != nil && m.waiting.Load() > 0 {
			evict(errHoarding)
		} else if t != nil {
			t.Reset(longestHold / 6)
		}
	}))
	return timer
}
