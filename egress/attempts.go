package egress

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sluice/internal/message"
)

const (
	// slowestLine, in bytes a second, is the rate that a first attempt allows for.
	slowestLine = 8 << 10
	// maxDoublings bounds how far timeouts stretch the next attempt's patience.
	maxDoublings = 4

	// hangUps is how often in a row a receiver must hang up on a message for it to be refused.
	hangUps = 5
	// maxBlamed is how many messages in a row are refused on that evidence. Each further one
	// needs twice as much, since a receiver that hangs up on everything is having an outage.
	maxBlamed = 4
)

// A HangUp is the error of a send during which the receiver ended the connection without
// saying what was wrong. The session must have seen that receiver answer when it opened,
// or an outage would be taken for a fault of the message.
type HangUp struct{ Cause error }

func (h *HangUp) Error() string { return h.Cause.Error() }
func (h *HangUp) Unwrap() error { return h.Cause }

// Attempts is what one lane has learned from the sends that failed since its last success.
// It keeps two kinds of message from holding the lane up for ever: one that needs more time
// than it is given, and one on which the receiver always hangs up. It outlasts the lane's
// sessions, and belongs to the batch in flight. The zero value is ready.
type Attempts struct {
	timeouts int
	suspect  message.Mark // began the last send that was hung up on
	hangUps  int          // on the suspect alone
	blamed   int
}

// Patience returns how long to wait for a receiver that should answer within a time, once
// so many bytes have crossed. It doubles with each timeout.
func (a *Attempts) Patience(answer time.Duration, bytes int) time.Duration {
	return (answer + time.Duration(bytes)*(time.Second/slowestLine)) << min(a.timeouts, maxDoublings)
}

// Suspicious reports whether the last send was hung up on.
func (a *Attempts) Suspicious() bool { return a.suspect != message.Mark{} }

// Judge learns from the outcome of sending n items, of which the first has this mark. It
// returns the error to give the loop. A HangUp that repeats becomes a Refusal, so that the
// loop halves the batch and in the end makes a dead letter of the one item.
func (a *Attempts) Judge(first message.Mark, n int, err error) error {
	switch {
	case err == nil:
		*a = Attempts{}
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		a.timeouts++
		return err
	case !errors.As(err, new(*HangUp)):
		return err
	case a.suspect != first:
		a.suspect, a.hangUps = first, 0
	case n > 1:
		return &Refusal{Reason: err}
	}
	if n > 1 {
		return err
	}
	a.hangUps++
	if a.hangUps < hangUps<<max(0, a.blamed+1-maxBlamed) {
		return err
	}
	reason := fmt.Errorf("the receiver hung up on this message %d times in a row, as some do on one that is too large or that they "+
		"cannot read; see its log, and retry the message once that is mended: %w", a.hangUps, err)
	a.hangUps = 0
	a.blamed++
	return &Refusal{Reason: reason, Rejected: map[message.Mark]error{first: reason}}
}

// PayloadBytes returns the size of the items' payloads together.
func PayloadBytes(items []Item) (bytes int) {
	for i := range items {
		bytes += len(items[i].Message.Payload)
	}
	return bytes
}
