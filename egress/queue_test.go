package egress_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/message"
)

// follow sends the queue "q" to the topic "q", less the payloads that are "skip".
func (r *rig) follow() (stop func() error) {
	queue := &egress.Queue{Buffer: r.buffer, Name: "q", Sort: func(_ context.Context, page []egress.Queued, _ *buffer.Batch) (items []egress.Item, _ error) {
		for _, queued := range page {
			if string(queued.Data) != "skip" {
				items = append(items, egress.Item{Message: &message.Message{Payload: queued.Data}, Topic: "q", Mark: queued.Mark})
			}
		}
		return items, nil
	}}
	session, err := r.Open(ctx, message.Bulk)
	r.must(err)
	following, cancel := context.WithCancelCause(ctx)
	wait := queue.Follow(following, session, cancel)
	return func() error {
		cancel(nil)
		wait()
		return context.Cause(following)
	}
}

func (r *rig) push(payloads ...string) {
	var batch buffer.Batch
	for _, payload := range payloads {
		batch.Push([]byte(payload), "q")
	}
	r.must(r.buffer.Write(ctx, &batch))
}

func (r *rig) expectQueued(want int) {
	r.t.Helper()
	if n, _ := r.buffer.QueueSize("q"); n != want {
		r.t.Fatalf("%d are queued, want %d", n, want)
	}
}

func TestAFollowedQueueIsSentAsItGrowsAndKeepsWhatIsNotConfirmed(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		r.push("1", "skip", "2")
		stop := r.follow()
		r.expect("q", "1", "2")
		r.push("3")
		r.expect("q", "1", "2", "3")
		r.expectQueued(0)

		reset := errors.New("reset")
		r.set(func() { r.mishap = func() (before, after error) { return reset, nil } })
		r.push("4")
		r.expect("q", "1", "2", "3")
		if err := stop(); !errors.Is(err, reset) {
			t.Errorf("it ended with %v", err)
		}
		r.expectQueued(1)
	})
}

func TestAFollowedQueueDoesNotWaitForAnAnswerToSendMore(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.silent, r.terms.InFlight = true, 8 }, func(r *rig) {
		stop := r.follow()
		for range 3 {
			r.push("p")
			synctest.Wait()
		}
		_ = stop()
		if r.set(func() {}); !slices.Equal(r.batches, []int{1, 1, 1}) {
			t.Errorf("batches of %v", r.batches)
		}
		time.Sleep(time.Second)
		r.expectQueued(3)
	})
}
