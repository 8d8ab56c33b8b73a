package egress

import (
	"math"
	"time"
)

// Some brokers can turn one message away for now and take the next. Whatever was in flight
// behind that message has then overtaken it, and a sender cannot take it back. RabbitMQ's
// transactions commit in part, go-amqp has none, and an MQTT broker may pass on a message of
// QoS 2 before its PUBREL. So the only way to rule that out is lockstep: a stream, which is one
// publisher's messages to one topic, has one message in flight. Streams still go side by side.
//
// Lockstep carries one message of a stream for each round trip, so a fast stream on a long line
// would fall behind for good. While messages are held back, the backlog is therefore measured
// over a trial. Only if that shows that it will not be cleared may a stream have more in flight.
// If one of those is turned away, the Pipeline sends all that overtook it again.

const (
	// trialTime is how long the backlog is watched before lockstep is given up. A trial also
	// needs trialRounds, so that a few slow answers decide nothing.
	trialTime   = 10 * time.Second
	trialRounds = 16
	// drainTime is the longest that lockstep may need to clear a backlog.
	drainTime = time.Minute
	// shortLag is how long a backlog may take to send, and not count as one.
	shortLag = time.Second
	// cautionTime is how long after a broker has turned a message away any backlog that
	// shrinks at all is left to do so.
	cautionTime = 10 * time.Minute
)

// Lockstep is the setting and the state of that policy. The zero value never holds back.
type Lockstep struct {
	// On is for a broker that can turn one message away and take the next.
	On bool
	// Always keeps to lockstep whatever the backlog.
	Always bool

	doublings int       // of how many messages of a stream may be in flight
	deferred  time.Time // when the broker last turned a message away
	calm      int       // rounds that it has taken whole since then, up to trialRounds
	trial     trial

	// Out of lockstep, cost is how long lockstep would have needed for what was sent since review.
	review time.Time
	cost   time.Duration

	inFlight map[streamKey]int
	deepest  int           // the most messages of one stream in the last round
	took     time.Duration // the last round that was answered
}

// A trial is a stretch of time in which rounds were cut short.
type trial struct {
	began   time.Time
	backlog int           // when it began
	busy    time.Duration // spent on those rounds
	rounds  int
	sent    int
}

type streamKey struct{ topic, publisher string }

func (it *Item) stream() streamKey { return streamKey{it.Topic, it.Message.Client} }

// plan has the streams take turns while rounds are cut short, and returns how many items it has reordered.
func (l *Lockstep) plan(items []Outgoing) int {
	if l.doublings > 0 || l.trial.began.IsZero() {
		return 0
	}
	return interleave(items, l.took)
}

// limit returns how many of the items may be in flight together.
func (l *Lockstep) limit(items []Outgoing) int {
	if !l.On {
		return len(items)
	}
	l.returnIfAffordable()
	if l.inFlight == nil {
		l.inFlight = map[streamKey]int{}
	}
	defer clear(l.inFlight) // its keys are borrowed from the batch
	l.deepest = 0
	for i, out := range items {
		n := l.inFlight[out.stream()] + 1
		if n > 1<<l.doublings {
			return i
		}
		l.inFlight[out.stream()], l.deepest = n, max(l.deepest, n)
	}
	return len(items)
}

// returnIfAffordable goes back to lockstep if that would have been idle half of the time.
func (l *Lockstep) returnIfAffordable() {
	elapsed := time.Since(l.review)
	if elapsed < trialTime {
		return
	}
	if l.doublings > 0 && l.cost < elapsed/2 {
		l.doublings, l.trial = 0, trial{}
	}
	l.review, l.cost = time.Now(), 0
}

// answered notes a round that the broker took whole.
func (l *Lockstep) answered(took time.Duration) {
	l.took = took
	l.cost, l.calm = l.cost+time.Duration(l.deepest)*took, min(l.calm+1, trialRounds)
}

// heldBack notes that limit had cut such a round short. backlog counts the items that still wait.
func (l *Lockstep) heldBack(sent int, took time.Duration, backlog func() int) {
	t := &l.trial
	if t.began.IsZero() {
		*t = trial{began: time.Now(), backlog: backlog()}
		return
	}
	t.busy, t.rounds, t.sent = t.busy+took, t.rounds+1, t.sent+sent

	length, goal := trialTime, drainTime.Seconds()
	switch {
	case time.Since(l.deferred) < cautionTime:
		goal = math.MaxFloat32
	case l.doublings > 0: // Order is at stake already, and for less long if this is over soon.
		length, goal = 0, trialTime.Seconds()
	}
	elapsed := time.Since(t.began)
	if l.Always || elapsed < length || t.rounds < trialRounds {
		return
	}
	left := backlog()
	// If the time went on waiting for a broker that is away or full, more in flight is no help.
	limiting := t.busy >= elapsed/2
	short := float64(left)*elapsed.Seconds() <= float64(t.sent)*shortLag.Seconds()
	clearing := float64(left)*elapsed.Seconds() <= float64(t.backlog-left)*goal
	if limiting && !short && !clearing && 1<<l.doublings < math.MaxUint16 {
		l.doublings++
	}
	*t = trial{began: time.Now(), backlog: left}
}

// caughtUp notes a batch of which nothing was held back.
func (l *Lockstep) caughtUp() { l.trial = trial{} }

// turnedAway goes back to lockstep. If that has proved too slow since the last refusal, only
// refusals that come close together show more in flight than the broker bears, and halve it.
func (l *Lockstep) turnedAway() {
	switch {
	case l.doublings == 0:
	case time.Since(l.deferred) >= cautionTime:
		l.doublings, l.trial = 0, trial{}
	case l.calm < trialRounds:
		l.doublings, l.trial = l.doublings-1, trial{}
	}
	l.deferred, l.calm = time.Now(), 0
}

// resendOvertakers takes back the answers to the items of a failed round that got in ahead of
// an earlier one of their stream. They follow it again, so the stream ends in its true order.
// Nothing need follow an item that the broker has refused for good.
func (l *Lockstep) resendOvertakers(round []Outgoing, refusal bool) {
	if !l.On {
		return
	}
	overtaken := map[streamKey]bool{}
	for i := range round {
		out := &round[i]
		if out.Taken {
			out.Taken = !overtaken[out.stream()]
		} else if !refusal || out.Deferred || out.Missing != nil {
			overtaken[out.stream()] = true
		}
	}
}
