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
//  3. Outlast each earlier transaction that is still open: wait, and fence it after patience.
//  4. Compare what is now committed with what the swaps were made from.
//  5. Commit.
//
// Of two transactions with a key in common, the later one so compares only once the earlier
// has ended. No step depends on a clock, so a writer may freeze anywhere for any time.
func (v *View) Commit(ctx context.Context, tx Transaction, swaps []egress.Swap, patience time.Duration) error {
	// This costs nothing for keys that were loaded, and makes the View reach back to each.
	if err := v.compare(ctx, tx, swaps); err != nil {
		return err
	}
	offsets, err := tx.Write(ctx, swaps)
	if err != nil {
		return err
	}
	own, last := make(map[string]int64, len(swaps)), int64(-1)
	for i, swap := range swaps {
		own[swap.Key], last = offsets[i], max(last, offsets[i])
	}
	if err := v.readOn(ctx, tx, last+1); err != nil {
		return err
	}
	if err := v.outlast(ctx, tx, own, patience); err != nil {
		return err
	}
	if err := v.compare(ctx, tx, swaps); err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	// The marker may be written later, and the next swaps start from these values.
	if r, open := v.Open(func(r Record) bool { return r.Offset == last }); open {
		v.known.end(r.Producer, Commit)
	}
	return nil
}

// outlast returns once no record of these keys is open before the given offsets.
func (v *View) outlast(ctx context.Context, tx Transaction, own map[string]int64, patience time.Duration) error {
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
