package mqtt

import (
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/wire/mqtt"
)

const longestBeat = 15 * time.Second

// A pulse watches for a client that has gone silent. Its timer does the counting,
// so that reading costs no look at the clock.
type pulse struct {
	heard   atomic.Bool // bytes have come since the last beat
	stalled atomic.Bool // the client is waiting for room in the buffer
	deaf    atomic.Bool // Sluice has stopped reading
	queued  atomic.Bool // the client is waiting for a turn to publish

	mu        sync.Mutex
	timer     *time.Timer // nil once stopped
	keepAlive time.Duration
	silence   time.Duration
}

func (p *pulse) interval() time.Duration {
	if p.keepAlive == 0 {
		return longestBeat
	}
	return min(p.keepAlive/4, longestBeat)
}

func (c *conn) startPulse(keepAlive time.Duration) {
	p := &c.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepAlive = keepAlive
	p.timer = time.AfterFunc(p.interval(), c.beat)
}

func (c *conn) stopPulse() {
	p := &c.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	p.timer = nil
}

func (c *conn) beat() {
	p := &c.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	p.silence += p.interval()
	unread := p.queued.Load() || c.memory.Waiting()
	if p.heard.Swap(false) || p.stalled.Load() || unread || c.replies.Waiting() {
		p.silence = 0
	}
	if p.keepAlive > 0 && p.silence >= p.keepAlive*3/2 {
		c.end(mqtt.Errorf(mqtt.KeepAliveTimeout, "nothing came for %v, and the keep-alive is %v", p.silence, p.keepAlive))
		return
	}
	if p.deaf.Load() || unread {
		// The client's PINGREQ, or its hanging up, is behind bytes that we will not
		// read yet. This answers the first, and fails on the second.
		c.pong()
	}
	p.timer.Reset(p.interval())
}
