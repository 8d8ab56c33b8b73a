package link

import (
	"sync"
	"time"
)

// A pacer shares a bandwidth cap between lanes. Each books one small chunk at a
// time, so they take turns.
type pacer struct {
	rate int64 // bytes a second; zero is no cap

	mu   sync.Mutex
	free time.Duration // when the line is next free, by the link's clock
}

// book returns how many of n bytes may be written, and after how long.
func (p *pacer) book(n int, now time.Duration) (int, time.Duration) {
	if p.rate == 0 {
		return min(n, 64<<10), 0
	}
	n = min(n, int(min(max(p.rate/20, 32), 64<<10)))
	p.mu.Lock()
	defer p.mu.Unlock()
	start := max(p.free, now-50*time.Millisecond) // makes up for timers that fire late
	p.free = start + time.Duration(int64(n)*int64(time.Second)/p.rate)
	return n, start - now
}
