package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/internal/backoff"
)

const (
	// stopGrace is how long a stop waits for the disk, to send the acks that are owed.
	stopGrace = 3 * time.Second
	// quietTime is the least time between two warnings of one outage.
	quietTime = time.Minute
)

// ErrReopen ends a session that is out of date rather than broken. The loop opens the next
// one without reporting an outage.
var ErrReopen = errors.New("the source has changed")

// Status says whether a source is being read, and if not why.
type Status struct {
	Connected bool   `json:"connected"`
	Cause     string `json:"cause,omitempty"` // why some or all of its messages are not being read
}

// A Loop reads one source into the buffer.
type Loop struct {
	source Source
	input  *ingress.Input
	peer   string // what the log calls the source

	mu     sync.Mutex // guards all below
	status Status
	warned time.Time
}

// NewLoop returns a loop that connects to nothing until it is served.
func NewLoop(source Source, input *ingress.Input) *Loop {
	return &Loop{source: source, input: input, peer: "the broker"}
}

// Parts returns the loop as the gateway runs it and reports on it.
func (l *Loop) Parts() adapter.Parts {
	return adapter.Parts{Server: l, Cause: l.Cause, Details: func() any { return l.Status() }}
}

// Status returns a snapshot.
func (l *Loop) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// Cause returns why some or all of the source's messages are not being read, or "".
func (l *Loop) Cause() string { return l.Status().Cause }

// Serve reads until ctx ends. An outage is never an error: it waits.
func (l *Loop) Serve(ctx context.Context) error {
	for retry := new(backoff.Timer); ctx.Err() == nil; retry.Wait(ctx) {
		err := l.input.CanStore()
		if err == nil {
			err = l.run(ctx)
		} else {
			retry.Reset() // asking the buffer troubles nobody
		}
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, ErrReopen):
			retry.Reset()
		default:
			l.report(false, err)
		}
	}
	return nil
}

// run carries one session, and returns why it ended.
func (l *Loop) run(stop context.Context) error {
	session, err := l.source.Open(stop)
	if err != nil {
		return err
	}
	defer session.Close()
	defer l.input.Connected()()

	live, end := context.WithCancelCause(stop)
	var watching sync.WaitGroup
	watching.Go(func() {
		end(session.Watch(live, func(trouble error) { l.report(true, trouble) }))
		// Pump may be waiting for room, and status should not wait with it.
		if err := context.Cause(live); stop.Err() == nil && !errors.Is(err, ErrReopen) {
			l.report(false, err)
		}
	})
	end(Pump(live, stop, session, session.Publisher()))
	watching.Wait()
	return context.Cause(live)
}

// Pump stores what a reader gives, until it fails or live ends. A listener may call it for
// a connection that it has accepted. A batch that has been read waits for room until stop
// ends, even if its session is lost: a source with no acks would not send it again.
func Pump(live, stop context.Context, reader Reader, publisher *ingress.Publisher) error {
	owed, cancel := ingress.WithGrace(stop, stopGrace)
	defer cancel()
	var last ingress.Receipt
	for more := false; more || live.Err() == nil; {
		batch := Batch{Publisher: publisher}
		readErr := reader.Read(live, &batch)
		receipt, err := batch.Submit(stop)
		if err != nil {
			return fmt.Errorf("storing its messages: %w", err)
		}
		if batch.Submitted != nil {
			batch.Submitted(receipt)
		}
		// A batch that wrote nothing is ready at once, but its ack also covers earlier ones.
		if !receipt.Ready() {
			last = receipt
		}
		if batch.Ack != nil {
			if err := last.Wait(owed); err != nil {
				return fmt.Errorf("storing its messages: %w", err)
			}
			if err := batch.Ack(); err != nil {
				return err
			}
		}
		if readErr != nil {
			return readErr
		}
		more = batch.More && stop.Err() == nil
	}
	return context.Cause(live)
}

// report updates the status. It logs each change between working and not, and a changing
// cause at most once in a while.
func (l *Loop) report(connected bool, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := l.status
	l.status = Status{Connected: connected}
	if cause != nil {
		l.status.Cause = cause.Error()
	}
	if connected && (!was.Connected || cause == nil && was.Cause != "") {
		l.input.Log.Info("taking messages from " + l.peer)
	}
	news := was.Cause == "" || was.Connected != connected || time.Since(l.warned) > quietTime
	if cause != nil && l.status != was && news {
		l.warned = time.Now()
		l.input.Log.Warn("cannot read from "+l.peer+"; it will be tried again", "cause", cause)
	}
}
