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

// A Parcel is an item on its way, and what the broker has said of it.
type Parcel struct {
	*Item
	Taken   bool  // the broker has made it durable
	Missing error // why the broker has no place for its topic now
}

func (p Parcel) unanswered() bool { return !p.Taken && p.Missing == nil }

// A Carrier sends parcels in order, without waiting between them, and then records the
// answers that it gets. It returns when its context ends, and nil only if each parcel that
// it sent is Taken or Missing. It may stop after any parcel, and is then given the rest.
type Carrier func(ctx context.Context, parcels []Parcel) error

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
		parcels := make([]Parcel, 0, len(batch.Items))
		for i := range batch.Items {
			if item := &batch.Items[i]; !p.taken[item.Mark] {
				parcels = append(parcels, Parcel{Item: item})
			}
		}
		for rest := parcels; len(rest) > 0; {
			n := p.together(rest)
			err := p.attempt(ctx, rest[:n], carry)
			if unsent := slices.IndexFunc(rest[:n], Parcel.unanswered); err == nil && unsent >= 0 {
				n = unsent
			}
			if missing := p.note(rest[:n]); missing && err == nil {
				err = errAbsent
			}
			if err != nil {
				p.remember(parcels)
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
func (p *Pipeline) attempt(ctx context.Context, parcels []Parcel, carry Carrier) error {
	patience := answerTime
	for _, parcel := range parcels {
		patience += time.Duration(len(parcel.Message.Payload)) * (time.Second / slowestLine)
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
	err := carry(ctx, parcels)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// together returns how many parcels may go at once. One that is likely to fail goes
// alone: a broker that hangs up on a message leaves those before it unanswered, and a
// topic that appears halfway through would get its later messages first.
func (p *Pipeline) together(parcels []Parcel) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, parcel := range parcels {
		if _, absent := p.absent[parcel.Topic]; absent || len(parcel.Message.Payload) > max(p.proven, surelyFits) {
			return max(i, 1)
		}
	}
	return len(parcels)
}

// note learns from the broker's answers, and reports whether a topic was missing.
func (p *Pipeline) note(parcels []Parcel) (missing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, parcel := range parcels {
		if parcel.Taken {
			p.proven = max(p.proven, len(parcel.Message.Payload))
			delete(p.absent, parcel.Topic)
		}
	}
	for _, parcel := range parcels {
		if parcel.Missing != nil {
			if p.absent == nil || len(p.absent) > maxRemembered {
				p.absent = map[string]absence{}
			}
			p.absent[strings.Clone(parcel.Topic)], p.failed, missing = absence{parcel.Missing, true}, time.Now(), true
		}
	}
	return missing
}

func (p *Pipeline) remember(parcels []Parcel) {
	if p.proven = 0; p.taken == nil || len(p.taken) > maxRemembered {
		p.taken = map[message.Mark]bool{}
	}
	for _, parcel := range parcels {
		if parcel.Taken {
			p.taken[parcel.Mark] = true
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
