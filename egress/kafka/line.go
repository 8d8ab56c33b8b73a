package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/egress"
	"sluice/internal/wire/socket"
)

// A transaction must cross the line within its timeout. So each lane's budget starts small,
// doubles while transactions are quick, and halves when they are slow or time out. A single
// message cannot be halved, and gets a longer timeout instead.
const (
	minBudget   = 4 << 10
	firstBudget = 256 << 10
	maxBudget   = 4 * batchBytes

	// longestTimeout is the most that a broker allows a transaction by default.
	longestTimeout = 15 * time.Minute
	// patienceLife is how long a longer timeout is kept after it was last needed. It is not kept
	// for good, since a site that vanishes holds consumers up for as long as its timeout.
	patienceLife = 10 * time.Minute

	// The client sends a request again by itself. After this many hang-ups it is stopped.
	maxHangUps = 3
	// Azure Event Hubs hangs up on a request of about largeRequest bytes, whatever is in it.
	// After that the budget does not grow for ceilingLife.
	largeRequest = 1_000_000
	ceilingLife  = time.Hour
	maxOverhead  = 256 // of a record with no headers of its publisher's
)

// A line is what a lane has learned of its way to the brokers.
type line struct {
	budget   int           // bytes in a transaction
	capped   time.Time     // when a large request was last hung up on
	patience time.Duration // for a message that has timed out alone; zero if there is none
	needed   time.Time     // when patience last was
	attempts egress.Attempts
}

// refusedPatience notes that the brokers allow no transaction as long as the lane has asked for.
func (l *line) refusedPatience() { l.patience = l.patience * 3 / 4 }

// within returns how many items fit the budget, and at least one. It never parts items that
// share a mark, since no cursor could lie between them.
func within(items []egress.Item, budget int) int {
	const overhead = 96 // Sluice's headers and a record's framing, roughly
	for i := range items {
		budget -= len(items[i].Message.Payload) + overhead
		if budget < 0 && i > 0 && items[i].Mark != items[i-1].Mark {
			return i
		}
	}
	return len(items)
}

// overLine runs one transaction, or its like without one, under a watchdog, and learns from
// how it went. With more, the budget has left items out of it.
func (s *session) overLine(ctx context.Context, items []egress.Item, more bool, send func(context.Context) error) error {
	l, usual, bytes := &s.lane.line, s.cfg.timeout(), egress.PayloadBytes(items)
	indivisible := bytes > minBudget && items[0].Mark == items[len(items)-1].Mark
	if s.timeout > max(usual, l.patience) {
		return errors.New("the line to kafka is quick again; connecting again with the usual transaction timeout")
	}
	timeout := usual
	if indivisible {
		timeout = s.timeout
	}
	began := time.Now()
	err := s.watched(ctx, timeout, send)
	took := time.Since(began)

	large := errors.As(err, new(*egress.HangUp)) && len(items) > 1 && bytes+len(items)*maxOverhead > largeRequest
	switch {
	case large:
		l.budget, l.capped = max(min(l.budget, largeRequest)*3/4, minBudget), time.Now()
	case took > usual/2:
		l.budget = max(l.budget/2, minBudget)
	case err == nil && more && took < usual/4 && time.Since(l.capped) > ceilingLife:
		l.budget = min(l.budget*2, maxBudget)
	}
	timedOut := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
	switch {
	case err == nil && took >= usual/2:
		l.needed = time.Now()
	case err == nil && time.Since(l.needed) > patienceLife:
		l.patience = 0
	case timedOut && indivisible && s.cfg.TransactionTimeout == 0:
		l.patience, l.needed = min(max(l.attempts.Patience(usual, bytes), 2*timeout), longestTimeout), time.Now()
	}
	if timedOut {
		// This is not wrapped, or the loop would halve its batches as well.
		return fmt.Errorf("kafka did not confirm %d messages within %v; check the brokers and the line, "+
			"and if the line is slow, raise transaction_timeout or send through a hub", len(items), timeout)
	}
	if len(items) == 0 { // It only moves sites' cursors, so no message is to blame.
		return err
	}
	return l.attempts.Judge(items[0].Mark, len(items), err)
}

// watched closes the client when send times out or is hung up on too often. Nothing else
// makes the client give up on records that a broker may have.
func (s *session) watched(ctx context.Context, timeout time.Duration, send func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	watched, fail := context.WithCancelCause(limited)
	defer fail(nil)
	defer context.AfterFunc(watched, s.close)()
	s.hangUps.watch(fail)
	err := send(watched)
	if err != nil && watched.Err() != nil && ctx.Err() == nil {
		return context.Cause(watched)
	}
	return err
}

// hangUps is the client's hook that counts the produce requests that a broker has hung up on.
type hangUps struct {
	mu    sync.Mutex
	count int
	fail  func(error)
}

// watch starts to count anew.
func (h *hangUps) watch(fail func(error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.count, h.fail = 0, fail
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (h *hangUps) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if kmsg.Key(key) != kmsg.Produce || !socket.HungUp(e2e.Err()) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.count++
	if h.count == maxHangUps && h.fail != nil {
		h.fail(&egress.HangUp{Cause: fmt.Errorf("kafka broker %d keeps hanging up on what it is sent: %w", broker.NodeID, e2e.Err())})
	}
}
