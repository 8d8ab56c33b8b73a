package mqtt

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// One unanswered message can be an accident. Two within dropMemory show a rate limit.
	dropMemory = 2 * time.Minute
	// paceMargin is how much of the rate that the broker took is kept after a drop.
	paceMargin = 0.8
	// slowestPace is in messages a second.
	slowestPace = 5

	// The pace rises by firstRise after each riseInterval in which it held messages back, and
	// by twice as much each time. It stays near the limit for a minute, and still recovers soon
	// from a limit that has gone.
	riseInterval = 10 * time.Second
	firstRise    = 0.01
)

// A pace slows a bridge to what its broker takes, if that broker drops what comes above a
// rate without saying so. The lanes share it, as they do the connection that the broker limits.
type pace struct {
	mu      sync.Mutex
	limiter *rate.Limiter // nil until the broker has shown a limit
	rise    float64
	changed time.Time // when the limit was last set

	second          time.Time // when the second that count is for began
	count, previous int       // the messages taken in that second, and in the one before it
	lastDrop        time.Time
}

// wait returns when the next message may go.
func (p *pace) wait(ctx context.Context) error {
	p.mu.Lock()
	limiter := p.limiter
	if limiter != nil && limiter.Tokens() < 1 && time.Since(p.changed) >= riseInterval {
		limiter.SetLimit(limiter.Limit() * rate.Limit(1+p.rise))
		limiter.SetBurst(burst(limiter.Limit()))
		p.rise, p.changed = min(2*p.rise, 1), time.Now()
	}
	p.mu.Unlock()
	if limiter == nil {
		return nil
	}
	return limiter.Wait(ctx)
}

// burst is what a pace allows in a twentieth of a second, since timers are no finer than that
// on a busy machine.
func burst(limit rate.Limit) int { return int(limit/20) + 1 }

func (p *pace) taken() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.Sub(p.second) >= time.Second {
		p.second, p.previous, p.count = now, p.count, 0
	}
	p.count++
}

// dropped notes that the broker has left a message unanswered.
func (p *pace) dropped() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.count == 0 {
		return // it has taken nothing since the last, which is an outage and shows no rate
	}
	took := rate.Limit(max(p.count, p.previous))
	if p.limiter != nil {
		took = min(took, p.limiter.Limit())
	}
	if p.limiter != nil || time.Since(p.lastDrop) < dropMemory {
		limit := max(paceMargin*took, slowestPace)
		p.limiter, p.rise, p.changed = rate.NewLimiter(limit, burst(limit)), firstRise, time.Now()
	}
	p.second, p.count, p.previous, p.lastDrop = time.Time{}, 0, 0, time.Now()
}
