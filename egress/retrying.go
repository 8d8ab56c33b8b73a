package egress

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// A retry that puts another site's message back in its lane has not yet delivered it, so its edge must not
// free its copy. It stays in the AsideIndex until its consumers have passed it, and one more key has that listing, and their names:
//
//	egress/"NAME"/retrying/LANE/  the letter's number (8 bytes, big-endian)

func (ln *lane) retryingPrefix() string {
	return stored(ln.loop.opts.Name, "retrying/"+ln.id.String()+"/")
}

// relist goes with a letter's return to the lane.
func (ln *lane) relist(batch *buffer.Batch, l Letter, consumers []string) {
	number := string(binary.BigEndian.AppendUint64(nil, l.Number))
	listing := l.listing(ln.loop.opts.Name) + number
	batch.Put(listing, nil)
	batch.Put(ln.retryingPrefix()+number, appendNames(message.AppendField(nil, listing), consumers))
}

// unlistRetried works until ctx ends or the buffer fails.
func (ln *lane) unlistRetried(ctx context.Context) {
	for err := error(nil); err == nil; {
		var batch buffer.Batch
		consumers := map[string]bool{}
		err = ln.buffer.Scan(ln.retryingPrefix(), func(key string, value []byte) error {
			f := message.Fields{Rest: value}
			batch.Delete(key)
			batch.Delete(f.Text())
			for _, name := range parseNames(&f) {
				consumers[strings.Clone(name)] = true
			}
			if batch.Size() >= sweepBytes {
				return buffer.StopScan
			}
			return nil
		})
		switch {
		case err != nil:
		case batch.Size() == 0:
			err = await(ctx, ln.relisted)
		default:
			if err = ln.awaitPassing(ctx, slices.Collect(maps.Keys(consumers))); err == nil {
				err = ln.buffer.Write(ctx, &batch)
			}
		}
	}
}

// awaitPassing returns once the stages among the consumers have passed all that the lane holds, and the egresses what came of that.
func (ln *lane) awaitPassing(ctx context.Context, consumers []string) error {
	b := ln.buffer
	egresses := slices.DeleteFunc(slices.Clone(consumers), routing.IsStage)
	stages := slices.DeleteFunc(consumers, func(name string) bool { return !routing.IsStage(name) })
	if err := b.Passed(ctx, b.Latest().Lane(ln.id), stages...); err != nil {
		return err
	}
	return b.Cleared(ctx, b.Latest().Lane(ln.id), egresses...)
}
