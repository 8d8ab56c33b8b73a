package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
)

const (
	// A message of this size is taken to fit any broker.
	surelyFits = 4 << 10
	// answerTime is how long a broker gets to answer, beyond the time that the payloads take.
	answerTime = 20 * time.Second
	// maxAlone is how many of the items that a hang-up left unanswered are then sent one by one.
	maxAlone = 64
	// absenceRest is how long the missing topics rest after one was tried in vain.
	absenceRest = 2 * time.Second
	// When trying a topic costs the connection, the rest grows from the first of these to the second.
	costlyRest, longestRest = 10 * time.Second, 10 * time.Minute
	// maxRemembered bounds what a Pipeline keeps of items and topics that never come again.
	maxRemembered = 1 << 17
)

// errAbsent ends a session so that the next can park what a missing topic holds up.
var errAbsent = errors.New("a topic is missing")

// An Outgoing is an item on its way, and what the broker has said of it.
type Outgoing struct {
	*Item
	Taken   bool  // the broker has made it durable
	Missing error // why the broker has no place for its topic now
	// Deferred says that the broker has turned it away for now, or passed it over, and may
	// have taken those behind it.
	Deferred bool

	index int // in its batch
	round int // within its span, as interleave plans it
}

func (p Outgoing) unanswered() bool { return !p.Taken && p.Missing == nil }

// A Carrier sends items in order, without waiting between them, and then records the
// answers that it gets. It returns when its context ends, and nil only if each item that
// it sent is Taken or Missing. It may stop after any item, and is then given the rest.
type Carrier func(ctx context.Context, items []Outgoing) error

// A Pipeline is one lane's way to a broker that keeps no cursor, answers for each
// message by itself, and tells of a missing topic only when it is sent to. When a batch
// fails, what the broker took of it is not sent again, so a refusal or a missing topic
// repeats none of its neighbours, but for those that overtook it (lockstep.go).
//
// It outlasts the lane's sessions, which embed it, and so are Probers. They must have
// one batch in flight. The zero value is ready.
type Pipeline struct {
	// Blocked, if it is set, reports whether the broker's answers are held up for a reason
	// that will pass. It is asked when they are overdue.
	Blocked func() bool
	// AnswerTime replaces answerTime, if it is set.
	AnswerTime time.Duration
	// Lockstep bounds how many messages of one publisher and topic are in flight.
	Lockstep Lockstep

	progress atomic.Uint64

	// These belong to the batch in flight.
	attempts Attempts
	taken    map[message.Mark]bool
	proven   int // the largest message taken since the last failure
	alone    int // how many more items go one by one

	mu     sync.Mutex
	absent map[string]absence
	failed time.Time     // when a topic was last found missing
	rest   time.Duration // in place of absenceRest, since a try cost the connection
	grown  time.Time     // when that last grew
}

type absence struct {
	reason error
	tried  bool // in this round
}

// Carry returns the wait of a Send, which does all its work.
func (p *Pipeline) Carry(batch *Batch, carry Carrier) func(context.Context) error {
	return func(ctx context.Context) error {
		items := make([]Outgoing, 0, len(batch.Items))
		for i := range batch.Items {
			if item := &batch.Items[i]; !p.taken[item.Mark] {
				items = append(items, Outgoing{Item: item, index: i})
			}
		}
		err := p.send(ctx, batch, items, carry)
		gone := batch.Items
		if err != nil {
			p.remember(items)
			slices.SortFunc(items, func(a, b Outgoing) int { return cmp.Compare(a.index, b.index) })
			if i := slices.IndexFunc(items, func(out Outgoing) bool { return !out.Taken }); i >= 0 {
				_ = batch.pass(items[i].index) // the session ends either way
			}
			gone = gone[:batch.passed()]
		}
		for i := 0; len(p.taken) > 0 && i < len(gone); i++ {
			delete(p.taken, gone[i].Mark)
		}
		return err
	}
}

// Taken returns the items of failed batches that the broker has, and that will not be sent
// again. No batch may be in flight.
func (p *Pipeline) Taken() []message.Mark { return slices.Collect(maps.Keys(p.taken)) }

// Progress tells of a message that has gone out or been answered. A Carrier that calls it is
// given more time for as long as it does.
func (p *Pipeline) Progress() { p.progress.Add(1) }

// send gives the items to the carrier in rounds, each answered before the next begins.
func (p *Pipeline) send(ctx context.Context, batch *Batch, items []Outgoing, carry Carrier) error {
	behind, interleaved := false, 0
	backlog := func() int { return batch.backlog(items[0].index) }
	for len(items) > 0 {
		if interleaved <= 0 {
			if err := batch.pass(items[0].index); err != nil {
				return err
			}
			interleaved = p.Lockstep.plan(items)
		}
		most, began := p.together(items), time.Now()
		round := items[:p.Lockstep.limit(items[:most])]
		heldBack := len(round) < most
		err := p.attempt(ctx, round, carry)
		if unsent := slices.IndexFunc(round, Outgoing.unanswered); err == nil && unsent >= 0 {
			round = round[:unsent]
		}
		missing := p.note(round)
		refusal := errors.As(err, new(*Refusal))
		if err := p.judge(round, err); err != nil || missing {
			p.Lockstep.resendOvertakers(round, refusal)
			return cmp.Or(err, errAbsent)
		}
		items, interleaved, behind = items[len(round):], interleaved-len(round), behind || heldBack
		p.Lockstep.answered(time.Since(began))
		if heldBack {
			p.Lockstep.heldBack(len(round), time.Since(began), backlog)
		}
	}
	if !behind {
		p.Lockstep.caughtUp()
	}
	return nil
}

// judge learns from the outcome of a round, and returns the error for the loop.
func (p *Pipeline) judge(round []Outgoing, err error) error {
	if slices.ContainsFunc(round, func(out Outgoing) bool { return out.Deferred }) {
		p.Lockstep.turnedAway()
	}
	p.alone = max(p.alone-len(round), 0)
	if err == nil || slices.ContainsFunc(round, func(out Outgoing) bool { return out.Taken }) {
		p.attempts = Attempts{}
	}
	switch {
	case err == nil:
		return nil
	case len(round) > 1 && errors.As(err, new(*HangUp)):
		// Halving would repeat, at each step, what the broker stored and did not answer.
		p.alone = min(len(round), maxAlone)
		return err
	case errors.As(err, new(*HangUp)):
		p.alone = max(p.alone, 1)
	}
	err = p.attempts.Judge(round[0].Mark, len(round), err)
	if refusal, ok := errors.AsType[*Refusal](err); ok && len(round) == 1 {
		refusal.Rejected = map[message.Mark]error{round[0].Mark: refusal.Reason}
	}
	return err
}

// attempt gives up on a broker that is there but does not answer, as happens when it drops
// a message while it recovers, or above a rate limit.
func (p *Pipeline) attempt(ctx context.Context, items []Outgoing, carry Carrier) error {
	bytes := 0
	for _, out := range items {
		bytes += len(out.Message.Payload)
	}
	answer := cmp.Or(p.AnswerTime, answerTime)
	patience, extension := p.attempts.Patience(answer, bytes), p.attempts.Patience(answer, 0)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began, seen := time.Now(), p.progress.Load()
	var expire func()
	expire = func() {
		last := seen
		seen = p.progress.Load()
		if ctx.Err() == nil && (seen != last || p.Blocked != nil && p.Blocked()) {
			time.AfterFunc(extension, expire)
			return
		}
		cancel(fmt.Errorf("the broker has not answered for %v: %w", time.Since(began).Round(time.Second), context.DeadlineExceeded))
	}
	defer time.AfterFunc(patience, expire).Stop()
	err := carry(ctx, items)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// together returns how many items may go at once. One that is likely to fail goes
// alone: a broker that hangs up on a message leaves those before it unanswered, and a
// topic that appears halfway through would get its later messages first.
func (p *Pipeline) together(items []Outgoing) int {
	if p.alone > 0 {
		return 1
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, out := range items {
		if _, absent := p.absent[out.Topic]; absent || len(out.Message.Payload) > max(p.proven, surelyFits) {
			return max(i, 1)
		}
	}
	return len(items)
}

// note learns from the broker's answers, and reports whether a topic was missing.
func (p *Pipeline) note(items []Outgoing) (missing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, out := range items {
		if out.Taken {
			p.proven = max(p.proven, len(out.Message.Payload))
			if _, was := p.absent[out.Topic]; was {
				p.rest = 0 // the others may have been granted with it
			}
			delete(p.absent, out.Topic)
		}
	}
	for _, out := range items {
		if out.Missing != nil {
			if p.absent == nil || len(p.absent) > maxRemembered {
				p.absent = map[string]absence{}
			}
			p.absent[strings.Clone(out.Topic)], p.failed, missing = absence{out.Missing, true}, time.Now(), true
		}
	}
	return missing
}

func (p *Pipeline) remember(items []Outgoing) {
	p.proven = 0
	if p.taken == nil || len(p.taken) > maxRemembered {
		p.taken = map[message.Mark]bool{}
	}
	for _, out := range items {
		if out.Taken {
			p.taken[out.Mark] = true
		}
	}
}

// WasMissing reports whether a topic was missing when last sent to.
func (p *Pipeline) WasMissing(topic string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, absent := p.absent[topic]
	return absent
}

// HungUp tells that the broker ended the connection over a missing topic. That disturbs
// all else on the connection, so the missing topics rest for longer each time.
func (p *Pipeline) HungUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.grown) >= p.rest { // or else it was a new topic, and no retry
		p.rest, p.grown = min(max(3*p.rest, costlyRest), longestRest), time.Now()
	}
}

// Missing names the topics that were missing when last sent to. Only a message can show
// that one has appeared, and each that has not costs a session. So after a rest it lets
// through those that have not been tried in this round.
func (p *Pipeline) Missing(_ context.Context, topics []string) (map[string]error, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	missing, rested := map[string]error{}, time.Since(p.failed) >= max(absenceRest, p.rest)
	untried := false
	for _, topic := range topics {
		if a, ok := p.absent[topic]; ok && (a.tried || !rested) {
			missing[topic] = a.reason
		} else if ok {
			untried = true
		}
	}
	if rested && !untried {
		for topic, reason := range missing {
			p.absent[topic] = absence{reason: reason}
		}
		clear(missing)
	}
	return missing, nil
}
