package txlog

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"sluice/egress"
)

// A Transaction is one that has begun, on a log.
type Transaction interface {
	Log

	// Write appends the swaps' new values, and all else that the transaction holds. It
	// returns the offset of each swap's record.
	Write(ctx context.Context, swaps []egress.Swap) (offsets []int64, err error)

	// Fence ends the named writer's open transaction, by aborting it unless its commit has begun.
	Fence(ctx context.Context, writer string) error

	// Commit makes it count. After any error the caller must fence itself before it begins another.
	Commit(ctx context.Context) error
}

const pollInterval = 20 * time.Millisecond

// Commit commits a transaction, unless another writer has changed one of its keys.
// The View must have been synced. The log's order decides between writers:
//
//  1. Write. From here on, whoever writes one of these keys will find this record before its own.
//  2. Read the log up to those records, and so find whoever wrote before.
//  3. Wait for each earlier transaction that is still open, and fence it after patience.
//  4. Compare what is now committed with what the swaps were made from.
//  5. Commit.
//
// Of two transactions with a key in common, the later one so compares only once the earlier
// has ended. No step depends on a clock, so a writer may freeze anywhere for any time.
//
// Step 2 takes no request while the offsets show that nobody else has written.
func (v *View) Commit(ctx context.Context, tx Transaction, swaps []egress.Swap, patience time.Duration) error {
	for _, step := range v.Steps(ctx, tx, swaps, patience) {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// StepNames are those of Commit's steps, in order.
var StepNames = [...]string{"write", "read", "wait", "compare", "commit"}

// Steps returns what Commit does, so that the simulation can show that no other order will do.
func (v *View) Steps(ctx context.Context, tx Transaction, swaps []egress.Swap, patience time.Duration) [len(StepNames)]func() error {
	own, last, alone := make(map[string]int64, len(swaps)), int64(-1), false
	var written time.Time
	write := func() error {
		// This costs nothing for keys that were loaded, and makes the View reach back to each.
		if err := v.compare(ctx, tx, swaps); err != nil {
			return err
		}
		written = time.Now()
		offsets, err := tx.Write(ctx, swaps)
		for i, offset := range offsets {
			own[swaps[i].Key], last = offset, max(last, offset)
		}
		alone = err == nil && v.adjoins(offsets)
		return err
	}
	read := func() error {
		if alone {
			return nil
		}
		return v.readOn(ctx, tx, last+1)
	}
	commit := func() error {
		if err := tx.Commit(ctx); err != nil {
			return err
		}
		// The marker may be written later, and the next swaps start from these values.
		if r, open := v.Open(func(r Record) bool { return r.Offset == last }); open {
			v.known.end(r.Producer, Commit)
		} else if alone && v.known.to <= last {
			for _, swap := range swaps {
				v.known.keep(Record{Offset: own[swap.Key], Key: swap.Key, Value: swap.New})
			}
			v.known.to, v.synced = last+1, written
		}
		if last >= 0 {
			v.markerDue = v.known.to
		}
		return nil
	}
	return [...]func() error{
		write,
		read,
		func() error { return v.awaitEarlier(ctx, tx, own, patience) },
		func() error { return v.compare(ctx, tx, swaps) },
		commit,
	}
}

// adjoins reports whether records were written right behind the last Commit's, with one
// offset between. That can only be its marker, which precedes the writer's next record.
func (v *View) adjoins(offsets []int64) bool {
	if v.markerDue == 0 || v.markerDue != v.known.to {
		return false
	}
	for i, offset := range offsets {
		if offset != v.known.to+1+int64(i) {
			return false
		}
	}
	return true
}

// awaitEarlier returns once no record of these keys is open before the given offsets.
func (v *View) awaitEarlier(ctx context.Context, tx Transaction, own map[string]int64, patience time.Duration) error {
	fenceAt := time.Now().Add(patience)
	for {
		rival, open := v.Open(func(r Record) bool { return r.Offset < own[r.Key] })
		if !open {
			return nil
		}
		if time.Now().After(fenceAt) {
			if err := tx.Fence(ctx, rival.Writer); err != nil {
				return fmt.Errorf("fencing %s, which has left a transaction open: %w", rival.Writer, err)
			}
			fenceAt = time.Now().Add(patience)
		} else {
			select {
			case <-time.After(pollInterval):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		_, end, err := tx.Bounds(ctx)
		if err != nil {
			return err
		}
		if err := v.readOn(ctx, tx, end); err != nil {
			return err
		}
	}
}

func (v *View) compare(ctx context.Context, log Log, swaps []egress.Swap) error {
	for _, swap := range swaps {
		r, _, err := v.Get(ctx, log, swap.Key)
		if err != nil {
			return err
		}
		if !bytes.Equal(r.Value, swap.Old) {
			return egress.ErrConflict
		}
	}
	return nil
}
