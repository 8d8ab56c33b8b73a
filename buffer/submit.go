package buffer

import (
	"context"
	"slices"
	"time"

	"sluice/internal/message"
)

// Submit adds the batch to the next commit, behind all submitted before it, and
// resets it. It waits while a lane that the batch appends to is full, or the
// batch Grows and there is no Room. On an error the batch is left as it is.
func (b *Buffer) Submit(ctx context.Context, batch *Batch) (Receipt, error) {
	return b.submit(ctx, batch, true)
}

// TrySubmit is Submit, but gives ErrFull rather than wait for room.
func (b *Buffer) TrySubmit(ctx context.Context, batch *Batch) (Receipt, error) {
	return b.submit(ctx, batch, false)
}

// Write submits the batch and waits until it is synced.
func (b *Buffer) Write(ctx context.Context, batch *Batch) error {
	r, err := b.Submit(ctx, batch)
	if err != nil {
		return err
	}
	return r.Wait(ctx)
}

func (b *Buffer) submit(ctx context.Context, batch *Batch, patient bool) (r Receipt, err error) {
	for batch.staged != nil {
		var retry <-chan struct{}
		r, retry, err = b.join(batch, patient)
		if err != nil {
			return r, err
		}
		if retry == nil {
			break
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return r, ctx.Err()
		}
	}
	batch.Reset()
	return r, nil
}

// join adds the batch to the open commit, or says when to try again.
func (b *Buffer) join(batch *Batch, patient bool) (r Receipt, retry <-chan struct{}, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if batch.Size() == 0 && len(batch.moves) == 0 {
		batch.announce(r)
		return r, nil, nil
	}
	if err := b.refusal(); err != nil {
		return r, nil, err
	}
	var lanes byte
	for lane := range message.Lanes {
		if len(batch.frames[lane]) == 0 {
			continue
		}
		lanes |= 1 << lane
		// Relayed and derived batches are how space is freed, so their size never holds them up.
		tight := !batch.Relayed && !batch.Derived && !b.fits(lane, batch)
		b.tooTight[lane] = b.tooTight[lane] || tight
		exempt := batch.Derived || batch.Overdraws != nil && batch.Overdraws() && b.laneBytes() < b.ceiling
		if tight || b.full(lane, batch.Relayed) && (!exempt || b.diskFull.Load()) {
			if !patient {
				return r, nil, ErrFull
			}
			return r, b.room.wait(), nil
		}
	}
	if share := batch.Share; lanes != 0 && share.full() {
		if !patient {
			return r, nil, ErrShareFull
		}
		share.waited = true
		return r, share.freed.wait(), nil
	}
	if batch.Grows && !b.Room() {
		freed := b.wantRoom()
		if !patient {
			return r, nil, ErrStateFull
		}
		return r, freed, nil
	}
	if slices.ContainsFunc(batch.when, func(hasRoom func() bool) bool { return !hasRoom() }) {
		b.unmetAt = time.Now()
		b.roomWanted.fire()
		if !patient {
			return r, nil, ErrStateFull
		}
		return r, b.reconsider.wait(), nil
	}
	if !batch.Prompt && b.pendingBytes(logCount) >= b.budget.commit {
		b.wake(now)
		return r, b.room.wait(), nil
	}

	batch.dropUnkept()
	if batch.Size() == 0 && len(batch.moves) == 0 {
		r = Receipt{commit: b.latest}
		batch.announce(r)
		return r, nil, nil
	}
	batch.Share.take(batch)
	for i, frames := range batch.frames {
		b.pending[i] = append(b.pending[i], frames...)
	}
	for _, m := range batch.moves {
		m.cursor.move(m.to)
		b.saveDue = true
	}
	switch {
	case batch.Lazy:
		b.wake(soon)
	case batch.Occasional && lanes&(1<<message.Urgent) == 0:
		b.wake(spaced)
	default:
		b.wake(now)
	}
	b.latest = b.open
	r = Receipt{commit: b.open, lanes: lanes}
	batch.announce(r)
	return r, nil, nil
}

func (s *staged) announce(r Receipt) {
	for _, f := range s.then {
		f(r)
	}
}

func (b *Buffer) refusal() error {
	if b.failure == nil && b.closing {
		return ErrClosed
	}
	return b.failure
}

// pendingBytes sums what waits for the first n logs.
func (b *Buffer) pendingBytes(n int) (total int64) {
	for _, frames := range b.pending[:n] {
		total += int64(len(frames))
	}
	return total
}
