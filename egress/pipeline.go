package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/internal/message"
)

const (
	// A message of this size is taken to fit any broker.
	surelyFits = 4 << 10
	// A broker gets this long to answer, and the time that the payloads take at
	// slowestLine bytes a second.
	answerTime  = 20 * time.Second
	slowestLine = 16 << 10
	// absenceRest is how long the missing topics rest after one was tried in vain.
	absenceRest = 2 * time.Second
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
}

func (p Outgoing) unanswered() bool { return !p.Taken && p.Missing == nil }

// A Carrier sends items in order, without waiting between them, and then records the
// answers that it gets. It returns when its context ends, and nil only if each item that
// it sent is Taken or Missing. It may stop after any item, and is then given the rest.
type Carrier func(ctx context.Context, items []Outgoing) error

// A Pipeline is one lane's way to a broker that keeps no cursor, answers for each
// message by itself, and tells of a missing topic only when it is sent to. When a batch
// fails, what the broker took of it is not sent again, so a refusal or a missing topic
// repeats none of its neighbours.
//
// It outlasts the lane's sessions, which embed it, and so are Probers. They must have
// one batch in flight. The zero value is ready.
type Pipeline struct {
	// Blocked, if it is set, reports whether the broker has said that it will answer later.
	Blocked func() bool

	// These belong to the batch in flight.
	taken  map[message.Mark]bool
	proven int // the largest message taken since the last failure

	mu     sync.Mutex
	absent map[string]absence
	failed time.Time // when a topic was last found missing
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
				items = append(items, Outgoing{Item: item})
			}
		}
		for rest := items; len(rest) > 0; {
			n := p.together(rest)
			err := p.attempt(ctx, rest[:n], carry)
			if unsent := slices.IndexFunc(rest[:n], Outgoing.unanswered); err == nil && unsent >= 0 {
				n = unsent
			}
			if missing := p.note(rest[:n]); missing && err == nil {
				err = errAbsent
			}
			if err != nil {
				p.remember(items)
				return err
			}
			rest = rest[n:]
		}
		for i := 0; len(p.taken) > 0 && i < len(batch.Items); i++ {
			delete(p.taken, batch.Items[i].Mark)
		}
		return nil
	}
}

// attempt gives up on a broker that is there but does not answer, as happens when it
// drops a message while it recovers.
func (p *Pipeline) attempt(ctx context.Context, items []Outgoing, carry Carrier) error {
	patience := answerTime
	for _, out := range items {
		patience += time.Duration(len(out.Message.Payload)) * (time.Second / slowestLine)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var expire func()
	expire = func() {
		if ctx.Err() == nil && p.Blocked != nil && p.Blocked() {
			time.AfterFunc(patience, expire)
		} else {
			cancel(fmt.Errorf("the broker has not answered for %v: %w", patience.Round(time.Second), context.DeadlineExceeded))
		}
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
	if p.proven = 0; p.taken == nil || len(p.taken) > maxRemembered {
		p.taken = map[message.Mark]bool{}
	}
	for _, out := range items {
		if out.Taken {
			p.taken[out.Mark] = true
		}
	}
}

// Missing names the topics that were missing when last sent to. Only a message can show
// that one has appeared, and each that has not costs a session. So after a rest it lets
// through those that have not been tried in this round.
func (p *Pipeline) Missing(_ context.Context, topics []string) (map[string]error, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	missing, rested := map[string]error{}, time.Since(p.failed) >= absenceRest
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
