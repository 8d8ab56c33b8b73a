package egress

import (
	"context"
	"hash/fnv"
	"slices"
	"sync"

	"sluice/buffer"
	"sluice/internal/message"
)

// A Queue reads messages that wait apart from their lane, in one of the buffer's queues,
// for a sender. It removes each once the receiver has it. One goroutine uses it at a time.
type Queue struct {
	Buffer *buffer.Buffer
	Name   string

	// Sort turns a page of the queue into the items that are to be sent, in order and with
	// the page's marks. The rest of the page is removed before any is sent, in one commit
	// with whatever Sort stages in its place.
	Sort func(ctx context.Context, page []Queued, instead *buffer.Batch) ([]Item, error)

	// fit, if set, says how much of a page is to be sorted now.
	fit func(page []Queued) int
	// sending, if set, may add to the flight of the items that Sort has just returned.
	sending func(f *flight)
	// removing, if set, may add to the removal of one of those items.
	removing func(batch *buffer.Batch, item int)

	after uint64 // the number of the last that was read
}

// Queued is a message in a Queue. Each queue is a run of its own in the receiver's cursor.
type Queued struct {
	Mark message.Mark
	Data []byte
}

// next reads and sorts a page, all of one run. It reports false at the end of the queue.
func (q *Queue) next(ctx context.Context, maxItems, maxBytes int) (items []Item, found bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	stored, err := q.Buffer.Items(q.Name, q.after, maxItems, maxBytes)
	if err != nil {
		return nil, false, stall{err}
	}
	if len(stored) == 0 {
		return nil, false, nil
	}
	name := fnv.New64a()
	name.Write([]byte(q.Name))
	page := make([]Queued, 0, len(stored))
	for _, s := range stored {
		if s.Run != stored[0].Run {
			break
		}
		page = append(page, Queued{message.Mark{Run: s.Run ^ name.Sum64(), Place: s.Number}, s.Data})
	}
	if q.fit != nil {
		page = page[:q.fit(page)]
	}
	q.after = page[len(page)-1].Mark.Place

	var batch buffer.Batch
	items, err = q.Sort(ctx, page, &batch)
	if err != nil {
		return nil, false, err
	}
	kept := items
	for _, queued := range page {
		if len(kept) > 0 && kept[0].Mark == queued.Mark {
			kept = kept[1:]
		} else {
			batch.Remove(q.Name, queued.Mark.Place)
		}
	}
	return items, true, write(q.Buffer, &batch)
}

// send puts the rest of the queue in flight, unless stop ends first.
func (q *Queue) send(ctx, stop context.Context, s *sender) error {
	var run uint64
	for {
		// The slot comes first, so that nothing expires between its sorting and its sending.
		if err := s.takeSlot(stop); err != nil {
			return err
		}
		items, found, err := q.next(stop, s.size.of(s.terms), s.terms.Bytes)
		if err != nil || len(items) == 0 {
			s.returnSlot()
			if err != nil || !found {
				return err
			}
			continue
		}
		// A receiver forgets old runs, so what it has of one is removed before the next is sent.
		if run != 0 && run != items[0].Mark.Run {
			if err := s.save(ctx, new(buffer.Batch)); err != nil {
				return err
			}
		}
		run = items[0].Mark.Run
		remove := func(batch *buffer.Batch, i int) {
			batch.Remove(q.Name, items[i].Mark.Place)
			if q.removing != nil {
				q.removing(batch, i)
			}
		}
		f := flight{remove: new(buffer.Batch), queue: q.Name, first: items[0].Mark.Place}
		for i := range items {
			remove(f.remove, i)
		}
		if s.pipelined() {
			f.partial = &partial{sender: s, items: items, queue: q.Name, remove: remove}
		}
		if q.sending != nil {
			q.sending(&f)
		}
		if err := s.send(ctx, items, f); err != nil {
			return err
		}
	}
}

// A sweep reads this much at a time.
const sweepItems, sweepBytes = 4096, 1 << 20

// Sweep sorts the head of the queue and sends nothing. It frees the room of what has
// expired there, and stops at the first page with something to send.
func (q *Queue) Sweep(ctx context.Context) error {
	for limit := 1; ; limit = sweepItems {
		items, found, err := q.next(ctx, limit, sweepBytes)
		if err != nil || !found || len(items) > 0 {
			return err
		}
	}
}

// review sorts the whole queue and sends nothing.
func (q *Queue) review(ctx context.Context) error {
	for {
		_, found, err := q.next(ctx, sweepItems, sweepBytes)
		if err != nil || !found {
			return err
		}
	}
}

// Follow sends the queue by an open session, now and as it grows, until ctx ends or the
// first error, which it gives to failed. It has goroutines only while it has work, so a hub
// can follow thousands of queues. Call wait after the end, to wait for that work to stop.
func (q *Queue) Follow(ctx context.Context, session Session, failed func(error)) (wait func()) {
	f := &follower{queue: q, sender: newSender(session, q.Buffer, new(batchSize)), pushed: make(chan struct{}, 1)}
	wake := func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		notify(f.pushed)
		if !f.busy {
			f.busy = true
			f.working.Go(func() {
				if err := f.work(ctx); err != nil {
					failed(err)
				}
			})
		}
	}
	unwatch := q.Buffer.Watch(q.Name, wake)
	wake()
	return func() {
		unwatch()
		f.mu.Lock()
		f.busy, f.ended = true, true
		f.mu.Unlock()
		f.working.Wait()
	}
}

type follower struct {
	queue   *Queue
	sender  *sender
	pushed  chan struct{} // the queue has grown since it was last read to its end
	working sync.WaitGroup

	mu    sync.Mutex
	busy  bool // no goroutine may be started; it stays set after an error
	ended bool
}

func (f *follower) work(ctx context.Context) error {
	for {
		if err := f.sender.run(ctx, f.sendUntilIdle); err != nil {
			return err
		}
		f.mu.Lock()
		again := len(f.pushed) > 0 && !f.ended
		f.busy = again || f.ended
		f.mu.Unlock()
		if !again {
			return nil
		}
	}
}

// sendUntilIdle goes on reading while anything is in flight, so a new message waits for no answer.
func (f *follower) sendUntilIdle(ctx context.Context) error {
	var passed <-chan struct{}
	for {
		select {
		case <-f.pushed:
		case <-passed:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		err := f.queue.send(ctx, ctx, f.sender)
		if err == nil {
			passed, err = f.sender.barrier(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// notify fills a channel of one, if it is empty.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Queues may fill the room for state up to queueFill, which leaves the rest to subscribers and
// rules. Beyond that, one owner's queues may still grow to queueShare of it.
const queueFill, queueShare = 0.75, 0.1

// RoomToQueue reports whether the queues whose names have this prefix may grow. If the buffer
// itself has no room, the caller counts as pushed back.
func RoomToQueue(b *buffer.Buffer, prefix string) bool {
	select {
	case <-b.RoomFreed():
	default:
		return false
	}
	if b.Fill() < queueFill {
		return true
	}
	share := 0.0
	return !slices.ContainsFunc(b.Queues(prefix), func(queue string) bool {
		share += b.QueueFill(queue)
		return share >= queueShare
	})
}
