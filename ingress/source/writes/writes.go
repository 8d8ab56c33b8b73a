// Package writes is the destination of every source that can set a point. A command is sent to its
// device at most once, never after its expiry, and its result is published exactly once.
//
// A device keeps no cursor, so a write takes three commits. The first moves the lane's cursor past
// the command and stores the result "in_doubt". Then the device is asked. The second replaces that
// result with the true one. The third publishes the result and deletes it. Whatever a crash leaves
// stored is therefore true, and a full lane, which only the third waits for, holds up no command.
package writes

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/internal/message"
)

// stopGrace is how long a stop waits for the answer to a write that has been sent.
const stopGrace = 2 * time.Second

// A Device is an adapter for one kind of server. Calls do not overlap.
type Device interface {
	// Ready makes sure that the device answers and that the value suits the point, and changes
	// nothing. After any error but a Refusal the command waits, and is tried again.
	Ready(ctx context.Context, point string, value Value) (Write, error)
	Close()
}

// A Write sends its request once. It asks expired just before that, and if so returns ErrExpired.
// Any other error but a Refusal leaves the write in doubt.
type Write func(ctx context.Context, expired func() bool) error

// ErrExpired is why a command was not sent.
var ErrExpired = errors.New("the command expired before it could be sent")

// A Refusal is an error after which the point is certainly unchanged.
type Refusal struct{ error }

// Refusef returns a Refusal that is formatted as by fmt.Errorf.
func Refusef(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// A Writer is the Destination of one ingress.
type Writer struct {
	device   Device
	writable map[string]bool // of every point that the config names
	input    *ingress.Input
	stored   chan struct{} // signals that there is a result to publish

	turn     chan struct{} // a lock, taken for a whole command so that no result is read before it is final
	sequence int64         // of the last result
}

// Add gives a source's parts a destination, which takes commands for the points that are true in writable.
func Add(parts adapter.Parts, device Device, writable map[string]bool, input *ingress.Input) adapter.Parts {
	w := &Writer{device: device, writable: writable, input: input, stored: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
	parts.Server, parts.Destination = &server{source: parts.Server, writer: w}, w
	return parts
}

// Detached is for a type's Spec. A replay must never set a point.
func Detached[C any](*C) (*C, error) {
	return nil, errors.New("it writes to a device, and a command is never made twice; send new commands through the gateway")
}

// Close hangs up on the device.
func (w *Writer) Close() error {
	w.device.Close()
	return nil
}

// Open reads how far the lane has got. It does not connect, so commands expire while the device is down.
func (w *Writer) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	if err := w.input.Latest().Stored(ctx); err != nil {
		return nil, err
	}
	s := &session{writer: w, key: "write/" + w.input.Name + "/cursor/" + lane.String()}
	data, found, err := w.input.Get(s.key)
	if found {
		s.cursor, err = message.ParseCursor(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read which commands have been made: %w", err)
	}
	return s, nil
}

// parse finds the point whose name is the longest ending of the topic, in whole levels.
func (w *Writer) parse(item *egress.Item) (point string, value Value, err error) {
	for rest, more := item.Topic, true; more; _, rest, more = strings.Cut(rest, "/") {
		writable, known := w.writable[rest]
		if known && !writable {
			return rest, value, Refusef("the point %q is not marked as writable in the config", rest)
		}
		if known {
			value, err = ParseValue(item.Message.Payload)
			return rest, value, err
		}
	}
	return "", value, Refusef("the topic %.200q does not end with the name of a point", item.Topic)
}

type session struct {
	writer *Writer
	key    string
	cursor message.Cursor
}

func (s *session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.cursor, Commands: true, Answers: true, Messages: 1}
}

func (s *session) Alive(context.Context) error { return nil }
func (s *session) Close()                      {}

// Prepare makes a dead letter of a faulty command that has no reply address. A result has none and
// is no command, so a route that leads results back here cannot make a loop.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	_, _, err := s.writer.parse(item)
	if err != nil && item.Message.ReplyTo == "" {
		return &egress.Refusal{Reason: err}
	}
	return nil
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return func(ctx context.Context) error { return s.carryOut(ctx, &batch.Items[0], batch.Cursor) }, nil
}

func (s *session) carryOut(ctx context.Context, item *egress.Item, cursor message.Cursor) error {
	w := s.writer
	w.turn <- struct{}{}
	defer func() { <-w.turn }()
	if !w.input.Room() {
		return errors.New("the buffer has no room for a command's result; mend the egress that holds results up, or raise buffer.max_size")
	}
	expired := func() bool {
		return item.TTL != 0 && item.Message.AgeAt(w.input.Now(), true)-item.Age >= item.TTL
	}
	var write Write
	point, value, outcome := w.parse(item)
	if outcome == nil && expired() {
		outcome = ErrExpired
	}
	if outcome == nil {
		write, outcome = w.device.Ready(ctx, point, value)
		if outcome != nil && !errors.As(outcome, new(Refusal)) {
			return outcome
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	w.sequence = max(w.sequence+1, w.input.Now())
	key := fmt.Sprintf("%s%016x", w.resultPrefix(), w.sequence)
	defer w.signal()
	record := func(outcome error) error {
		p := w.input.Publisher("")
		p.Put(s.key, cursor.Append(nil))
		if outcome == nil && item.Message.ReplyTo == "" {
			p.Delete(key)
		} else {
			p.Put(key, w.result(item.Message, point, outcome).Append(nil))
		}
		// The lock must be held until the disk has it, whether or not the session lasts.
		receipt, err := p.Submit(context.WithoutCancel(ctx))
		if err != nil {
			return err
		}
		return receipt.Stored(context.WithoutCancel(ctx))
	}
	if outcome == nil {
		if err := record(errors.New("the gateway stopped during the write")); err != nil {
			return err
		}
		owed, cancel := ingress.WithGrace(ctx, stopGrace)
		defer cancel()
		outcome = write(owed, expired)
	}
	return record(outcome)
}
