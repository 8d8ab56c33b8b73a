package egress

import (
	"context"
	"time"

	"sluice/internal/message"
)

// Health is what a hub needs to know of an egress, to tell its edges whether to stay.
type Health struct {
	Ready   bool          // it is connected, and no lane is failing
	Failing time.Duration // for how long a lane has been
	Paused  bool
}

// An Onward is a Destination that is another site, which may in turn be waiting for this one.
type Onward interface {
	// OnlyHub names that site, if it can be no other and has ever answered.
	OnlyHub() string

	// Beyond names that site and those that links now lead to from there, as far as they answer.
	Beyond(ctx context.Context, q Search) []string
}

// A Search follows links from site to site.
type Search struct {
	Passed []string `json:"passed"` // the sites that it has been to, which it leaves out
	// Full has it end before a site whose lanes have room.
	Full bool `json:"full,omitempty"`
}

// Onward returns the loop's destination if it is one, or else nil.
func (l *Loop) Onward() Onward {
	onward, _ := l.opts.Destination.(Onward)
	return onward
}

// Health returns a snapshot. It reads nothing from the buffer, so it may be asked often.
func (l *Loop) Health() Health {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := Health{Ready: l.lanes[message.Normal].open, Paused: l.paused}
	for _, lane := range l.lanes {
		if lane.cause != nil {
			h.Ready, h.Failing = false, max(h.Failing, time.Since(lane.failingSince))
		}
	}
	return h
}
