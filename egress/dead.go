package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// ErrNoLetter is the error for a number that no dead letter of this egress has.
var ErrNoLetter = errors.New("no such dead letter")

// A Letter is a message that was diverted, with enough to render it again. It is
// stored as its lane, part, time, route, reason and message.
type Letter struct {
	Number  uint64 // never reused in one buffer
	Time    time.Time
	Lane    message.Lane
	Route   string // the Ref of a version
	Reason  string // empty for one that is only parked
	Message *message.Message

	RouteName string // what the route is called now; Dead fills it in

	part int // the Part of the target that it is for
}

// everyPart is the part of a letter whose route could not be rendered at all.
const everyPart = -1

func (l Letter) append(b []byte) []byte {
	b = binary.AppendVarint(binary.AppendVarint(append(b, byte(l.Lane)), int64(l.part)), l.Time.UnixNano())
	return l.Message.Append(message.AppendField(message.AppendField(b, l.Route), l.Reason))
}

func parseLetter(data []byte) (Letter, error) {
	f := message.Fields{Rest: data}
	l := Letter{
		Lane: message.Lane(min(f.Uvarint(), uint64(message.Lanes))), part: int(f.Varint()), Time: time.Unix(0, f.Varint()),
		Route: f.Text(), Reason: f.Text(), Message: new(message.Message),
	}
	if err := l.Message.Decode(f.Rest); err != nil || l.Lane >= message.Lanes || l.part < everyPart {
		return l, errors.New("a message that was diverted is not in a format that this Sluice reads")
	}
	return l, nil
}

func (d *delivery) letterOf(e *entry) Letter {
	l := Letter{Time: d.buffer.Wall(), Lane: d.lane.id, Route: e.route, Message: e.source, part: e.target.Part}
	if e.fault != nil {
		l.Reason = e.fault.Error()
	}
	return l
}

func (l *Loop) deadQueue() string { return stored(l.opts.Name, "dead") }

// deadLetter stages an entry as a dead letter.
func (d *delivery) deadLetter(batch *buffer.Batch, e *entry) {
	batch.Push(d.letterOf(e).append(nil), d.loop.deadQueue())
	batch.Then(func(buffer.Receipt) { d.loop.deadLettered.Add(1) })
	d.progressed.Store(true)
	d.loop.deadLog.Do(func() {
		d.loop.log.Warn("a message will never be taken, and is now a dead letter; see `sluice dead list`",
			"id", e.Message.ID.String(), "route", d.table.RouteName(e.route), "cause", e.fault)
	})
	if d.lane.rejected[e.Mark] != nil {
		d.lane.size.widen(e.Mark)
	}
}

const letterPage = 4 << 20 // bytes read at a time

// Dead returns the dead letters that follow the one numbered after, oldest first:
// at most limit, and fewer if they are large. None means that there are no more.
func (l *Loop) Dead(after uint64, limit int) ([]Letter, error) {
	items, err := l.opts.Buffer.Items(l.deadQueue(), after, limit, letterPage)
	letters := make([]Letter, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		letters[i], err = parseLetter(items[i].Data)
		letters[i].Number, letters[i].RouteName = items[i].Number, l.routes.Load().RouteName(letters[i].Route)
	}
	if err != nil {
		return nil, err
	}
	return letters, nil
}

// Letter returns one dead letter, or ErrNoLetter.
func (l *Loop) Letter(number uint64) (Letter, error) {
	letters, err := l.Dead(number-1, 1)
	if err != nil {
		return Letter{}, err
	}
	if len(letters) == 0 || letters[0].Number != number {
		return Letter{}, fmt.Errorf("%w: %d", ErrNoLetter, number)
	}
	return letters[0], nil
}

// Retry has the numbered dead letters, or all if none is numbered, rendered by
// today's routes and sent again under their own ids. It returns how many.
func (l *Loop) Retry(ctx context.Context, numbers ...uint64) (int, error) {
	defer func() {
		for _, ln := range l.lanes {
			notify(ln.retried)
		}
	}()
	return l.takeLetters(ctx, numbers, func(batch *buffer.Batch, letter Letter) {
		// What failed in a stage goes back there, and so to all its route's egresses.
		table := l.routes.Load()
		if route := table.Version(letter.Route); letter.Message.Fault != "" && route != nil {
			letter.Message.Fault = ""
			if table.History(route.Lineage).Staged() {
				batch.Derived = true
				batch.Append(letter.Lane, []*buffer.Address{l.opts.Buffer.Address(routing.Stage(route.Lineage), letter.Route)}, letter.Message)
				return
			}
		}
		letter.Reason = ""
		batch.Push(letter.append(nil), l.lanes[letter.Lane].parkedQueue(unfiled))
	})
}

// Drop deletes the numbered dead letters, or all if none is numbered. It returns
// how many.
func (l *Loop) Drop(ctx context.Context, numbers ...uint64) (int, error) {
	return l.takeLetters(ctx, numbers, func(*buffer.Batch, Letter) {})
}

// takeLetters removes dead letters, each in one commit with what instead stages
// for it. If a number is unknown it changes nothing.
func (l *Loop) takeLetters(ctx context.Context, numbers []uint64, instead func(*buffer.Batch, Letter)) (taken int, err error) {
	select {
	case l.orders <- struct{}{}:
		defer func() { <-l.orders }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	numbers = slices.Compact(slices.Sorted(slices.Values(numbers)))
	for _, number := range numbers {
		if _, err := l.Letter(number); err != nil {
			return 0, err
		}
	}
	// A letter that is retried may die again meanwhile, and is not taken twice.
	total := len(numbers)
	if total == 0 {
		total, _ = l.opts.Buffer.QueueSize(l.deadQueue())
	}
	for taken < total && ctx.Err() == nil {
		var letters []Letter
		if len(numbers) > 0 {
			letters, err = l.Dead(numbers[taken]-1, 1)
		} else {
			letters, err = l.Dead(0, total-taken)
		}
		if err != nil || len(letters) == 0 {
			return taken, err
		}
		var batch buffer.Batch
		for _, letter := range letters {
			batch.Remove(l.deadQueue(), letter.Number)
			instead(&batch, letter)
		}
		if err := l.opts.Buffer.Write(context.WithoutCancel(ctx), &batch); err != nil {
			return taken, err
		}
		taken += len(letters)
	}
	return taken, ctx.Err()
}
