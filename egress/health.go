package egress

import (
	"time"

	"sluice/internal/message"
)

// Health is what a hub needs to know of an egress, to tell its edges whether to stay.
type Health struct {
	Ready   bool          // it is connected, and no lane is failing
	Failing time.Duration // for how long a lane has been
	Paused  bool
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
