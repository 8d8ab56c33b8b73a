package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/story"
)

// A retry takes a letter out of the dead queue and puts its message back on its way, in one
// commit. The message carries the letter's number from then on. Whatever would discard another
// message, an expiry or a rule, makes this one a dead letter again, so only Drop destroys one.
// The number also lets the retry's caller be told what became of each.

// Retried says what has become of the dead letters of one retry.
type Retried struct {
	Delivered int    `json:"delivered"`
	Waiting   int    `json:"waiting"`          // are on their way, and will be delivered or come back
	Kept      int    `json:"kept"`             // are dead letters again, wholly or in part
	Reason    string `json:"reason,omitempty"` // of the first that was kept
}

// Retry sends the numbered dead letters again, or all if none is numbered, under their own
// ids. It follows them until each has an outcome, or none has had one for as long as patience.
func (l *Loop) Retry(ctx context.Context, patience time.Duration, numbers ...uint64) (Retried, error) {
	r := l.retries.begin()
	defer l.retries.end(r)
	sendAgain := func(batch *buffer.Batch, letter Letter) bool {
		batch.Then(func(buffer.Receipt) { r.expect(letter.Number) })
		if letter.unreadable {
			batch.Then(func(buffer.Receipt) { r.note(letter.Number, kept, letter.Reason) })
			return false
		}
		l.noteFate(letter.Message, letter.Route, story.Retried, "")
		l.sendAgain(batch, letter)
		return true
	}
	_, err := l.takeLetters(ctx, numbers, sendAgain)
	for _, ln := range l.lanes {
		notify(ln.retried)
		notify(ln.relisted)
	}
	status := l.Status()
	if err == nil && !status.Paused && status.Cause == "" {
		r.follow(ctx, patience)
	}
	result := r.result()
	if err == nil && result.Kept > 0 {
		err = l.opts.Buffer.Latest().Wait(ctx) // so that they can be listed
	}
	return result, err
}

var errWouldDrop = errors.New("a rule of its route would drop it; change the rule, or drop this letter")

// spare keeps a retried letter from being left out.
func (e *entry) spare() {
	e.retry = e.source.Retry
	switch {
	case e.expired:
		e.expired, e.fault = false, fmt.Errorf("it expired %v ago; if its route's expire did that, raise it, or else drop this letter", -e.TTL.Round(time.Second))
	case e.leftOut():
		e.fault = errWouldDrop
	}
}

// An outcome is what is known of a retried letter. A later one replaces an earlier: a letter
// can have several copies, and one that comes back outweighs those that arrive.
type outcome uint8

const (
	onItsWay outcome = iota + 1
	delivered
	kept
)

// retries are those of a loop whose callers wait. Its locks may be taken under the buffer's.
type retries struct {
	mu      sync.Mutex
	waiting []*retry
}

func (all *retries) begin() *retry {
	all.mu.Lock()
	defer all.mu.Unlock()
	r := &retry{outcomes: map[uint64]outcome{}, changed: make(chan struct{}, 1)}
	all.waiting = append(all.waiting, r)
	return r
}

func (all *retries) end(r *retry) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.waiting = slices.DeleteFunc(all.waiting, func(other *retry) bool { return other == r })
}

func (all *retries) note(number uint64, o outcome, reason string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, r := range all.waiting {
		r.note(number, o, reason)
	}
}

type retry struct {
	changed chan struct{}

	mu       sync.Mutex
	outcomes map[uint64]outcome // by the letters' numbers
	counts   [kept + 1]int
	reason   string
}

func (r *retry) expect(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes[number] = onItsWay
	r.counts[onItsWay]++
}

func (r *retry) note(number uint64, o outcome, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ours := r.outcomes[number]
	if !ours || o <= known {
		return
	}
	r.outcomes[number] = o
	r.counts[known]--
	r.counts[o]++
	if r.reason == "" {
		r.reason = reason
	}
	notify(r.changed)
}

func (r *retry) result() Retried {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Retried{Delivered: r.counts[delivered], Waiting: r.counts[onItsWay], Kept: r.counts[kept], Reason: r.reason}
}

func (r *retry) follow(ctx context.Context, patience time.Duration) {
	for r.result().Waiting > 0 {
		select {
		case <-r.changed:
		case <-time.After(patience):
			return
		case <-ctx.Done():
			return
		}
	}
}
