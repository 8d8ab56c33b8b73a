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
	"sluice/internal/story"
)

// ErrNoLetter is the error for a number that no dead letter of this egress has.
var ErrNoLetter = errors.New("no such dead letter")

// A Letter is a message that was diverted, with enough to render it again. It is
// stored as its lane, part, time, route, reason, its copies if the lane has hasCopies added,
// its name as a piece if it has hasName, and its message.
type Letter struct {
	Number  uint64 // never reused in one buffer
	Time    time.Time
	Lane    message.Lane
	Route   string // the Ref of a version
	Reason  string // empty for one that is only parked
	Message *message.Message

	RouteName string // what the route is called now; Dead fills it in

	part       int // the Part of the target that it is for
	copies     copies
	copy       uint64 // see message.Piece
	heirs      *heirs
	unreadable bool // its Message has only the stored bytes, as its payload
}

const (
	hasCopies = 1 << 4
	hasName   = 1 << 5
)

// everyPart is the part of a letter whose route could not be rendered at all.
const everyPart = -1

func (l Letter) append(b []byte) []byte {
	first := byte(l.Lane)
	if len(l.copies.lineages)+len(l.copies.egresses) > 0 {
		first |= hasCopies
	}
	if l.copy != 0 || l.heirs != nil {
		first |= hasName
	}
	b = binary.AppendVarint(binary.AppendVarint(append(b, first), int64(l.part)), l.Time.UnixNano())
	b = message.AppendField(message.AppendField(b, l.Route), l.Reason)
	if first&hasCopies != 0 {
		b = appendNames(appendNames(b, l.copies.lineages), l.copies.egresses)
	}
	if first&hasName != 0 {
		b = l.appendName(b)
	}
	return l.Message.Append(b)
}

func appendNames(b []byte, names []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(names)))
	for _, name := range names {
		b = message.AppendField(b, name)
	}
	return b
}

func parseNames(f *message.Fields) (names []string) {
	for range f.Count() {
		names = append(names, f.Text())
	}
	return names
}

var errUnreadable = errors.New("it is not in a format that this Sluice reads; run the version that stored it, or drop it")

func parseLetter(data []byte) (Letter, error) {
	f := message.Fields{Rest: data}
	first := f.Uvarint()
	l := Letter{
		Lane: message.Lane(min(first&^(hasCopies|hasName), uint64(message.Lanes))), part: int(f.Varint()), Time: time.Unix(0, f.Varint()),
		Route: f.Text(), Reason: f.Text(), Message: new(message.Message),
	}
	if first&hasCopies != 0 {
		l.copies = copies{lineages: parseNames(&f), egresses: parseNames(&f)}
	}
	if first&hasName != 0 {
		l.parseName(&f)
	}
	if err := l.Message.Decode(f.Rest); err != nil || l.Lane >= message.Lanes || l.part < everyPart {
		return l, errUnreadable
	}
	return l, nil
}

func (d *delivery) letterOf(e *entry) Letter {
	l := Letter{Time: d.buffer.Wall(), Lane: d.lane.id, Route: e.route, Message: e.source, part: e.target.Part}
	l.name(e)
	if e.fault != nil {
		l.Reason, l.copies = e.fault.Error(), copiesOf(d.table, e)
	}
	return l
}

func (l *Loop) deadQueue() string { return stored(l.opts.Name, "dead") }

// deadLetter stages an entry as a dead letter.
func (d *delivery) deadLetter(batch *buffer.Batch, e *entry) {
	d.letterOf(e).push(batch, d.loop.opts.Name, d.loop.deadQueue())
	retry, fault, m, route := e.retry, e.fault, e.source, e.route
	batch.Then(func(buffer.Receipt) {
		d.loop.deadLettered.Add(1)
		d.loop.noteFate(m, route, story.Dead, fault.Error())
		if retry != 0 {
			d.loop.retries.note(retry, kept, fault.Error())
		}
	})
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
	if err != nil {
		return nil, err
	}
	letters, table := make([]Letter, len(items)), l.routes.Load()
	for i, item := range items {
		letter, err := parseLetter(item.Data)
		if err != nil {
			letter = Letter{Lane: message.Normal, Reason: err.Error(), Message: &message.Message{Payload: item.Data}, unreadable: true}
		}
		letter.Number, letter.RouteName = item.Number, table.RouteName(letter.Route)
		letters[i] = letter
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

// Drop deletes the numbered dead letters, or all if none is numbered. It returns
// how many.
func (l *Loop) Drop(ctx context.Context, numbers ...uint64) (int, error) {
	return l.takeLetters(ctx, numbers, func(*buffer.Batch, Letter) bool { return true })
}

// takeLetters offers dead letters to take, and removes those that it accepts, each in one
// commit with what it stages. If a number is unknown it changes nothing.
func (l *Loop) takeLetters(ctx context.Context, numbers []uint64, take func(*buffer.Batch, Letter) bool) (taken int, err error) {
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
	for offered, after := 0, uint64(0); offered < total && ctx.Err() == nil; {
		if len(numbers) > 0 {
			after = numbers[offered] - 1
		}
		letters, err := l.Dead(after, total-offered)
		letters = slices.DeleteFunc(letters, func(letter Letter) bool {
			_, numbered := slices.BinarySearch(numbers, letter.Number)
			return len(numbers) > 0 && !numbered
		})
		if err != nil || len(letters) == 0 {
			return taken, err
		}
		var batch buffer.Batch
		removed := 0
		for _, letter := range letters {
			letter.unlist(&batch, l.opts.Name) // One that is not taken cannot be read, and is not listed.
			if take(&batch, letter) {
				batch.Remove(l.deadQueue(), letter.Number)
				removed++
			}
		}
		receipt, err := l.opts.Buffer.Submit(ctx, &batch)
		if err == nil {
			err = receipt.Wait(context.WithoutCancel(ctx))
		}
		if err != nil {
			return taken, err
		}
		taken, offered, after = taken+removed, offered+len(letters), letters[len(letters)-1].Number
	}
	return taken, ctx.Err()
}
