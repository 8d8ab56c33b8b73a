package egress

import (
	"math"
	"time"
)

// Some brokers can turn one message away for now and take the next. Whatever was in flight
// behind that message has then overtaken it, and no protocol lets a sender take it back. The
// only way to rule that out is lockstep: a stream, which is one publisher's messages to one
// topic, has one message in flight. Streams still go side by side.
//
// Lockstep carries one message of a stream for each round trip, so a fast stream on a long
// line would fall behind for good. Once lockstep has held messages back for a while without
// catching up, more are let into flight, but not for a broker that has lately turned one away.

const (
	// cautionTime is how long lockstep lasts after a broker has turned a message away.
	cautionTime = 10 * time.Minute
	// leastRounds keeps a few slow answers from being taken for a backlog.
	leastRounds = 32
)

// BriefLockstep suits a broker that syncs before it confirms, so that lockstep is slow, and
// that turns messages away only at a limit which its operator has set.
const BriefLockstep = 500 * time.Millisecond

// Lockstep is the setting and the state of that policy. The zero value never holds back.
type Lockstep struct {
	// For is how long a backlog is sent in lockstep before more of a stream may be in flight.
	For time.Duration
	// Always keeps to lockstep whatever the backlog.
	Always bool

	doublings int           // of how many messages of a stream may be in flight
	behind    time.Duration // spent on rounds that held messages back, since it last caught up
	rounds    int           // how many those were
	deferred  time.Time     // when the broker last turned a message away
	inFlight  map[streamKey]int
}

type streamKey struct{ topic, publisher string }

// limit returns how many of the items may be in flight together.
func (l *Lockstep) limit(items []Outgoing) int {
	depth := 1 << l.doublings
	if l.For == 0 || depth >= len(items) {
		return len(items)
	}
	if l.inFlight == nil {
		l.inFlight = map[streamKey]int{}
	}
	defer clear(l.inFlight) // its keys are borrowed from the batch
	for i, out := range items {
		s := streamKey{out.Topic, out.Message.Client}
		if l.inFlight[s] == depth {
			return i
		}
		l.inFlight[s]++
	}
	return len(items)
}

// heldBack notes a round that the broker took whole, and that limit had cut short.
func (l *Lockstep) heldBack(took time.Duration) {
	l.behind += took
	l.rounds++
	if l.behind > l.For && l.rounds >= leastRounds && !l.Always && time.Since(l.deferred) > cautionTime && 1<<l.doublings < math.MaxUint16 {
		l.doublings++
	}
}

// caughtUp notes a batch of which nothing was held back.
func (l *Lockstep) caughtUp() { l.behind, l.rounds = 0, 0 }

func (l *Lockstep) turnedAway() { l.doublings, l.behind, l.rounds, l.deferred = 0, 0, 0, time.Now() }
