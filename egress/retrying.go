package egress

import (
	"context"
	"encoding/binary"
	"strings"

	"sluice/buffer"
	"sluice/routing"
)

// A retry that puts another site's message back in its lane has not yet delivered it, so its edge must not
// free its copy. It stays in the AsideIndex until the egress has passed it, and one more key has that listing:
//
//	egress/"NAME"/retrying/LANE/  the letter's number (8 bytes, big-endian)

func (ln *lane) retryingPrefix() string {
	return stored(ln.loop.opts.Name, "retrying/"+ln.id.String()+"/")
}

// relist goes with a letter's return to the lane.
func (ln *lane) relist(batch *buffer.Batch, l Letter) {
	number := string(binary.BigEndian.AppendUint64(nil, l.Number))
	listing := l.listing(ln.loop.opts.Name) + number
	batch.Put(listing, nil)
	batch.Put(ln.retryingPrefix()+number, []byte(listing))
}

// unlistRetried works until ctx ends or the buffer fails.
func (ln *lane) unlistRetried(ctx context.Context) {
	for {
		var batch buffer.Batch
		err := ln.buffer.Scan(ln.retryingPrefix(), func(key string, listing []byte) error {
			batch.Delete(strings.Clone(key))
			if batch.Delete(string(listing)); batch.Size() >= sweepBytes {
				return buffer.StopScan
			}
			return nil
		})
		if err != nil {
			return
		}
		if batch.Size() == 0 {
			if await(ctx, ln.relisted) != nil {
				return
			}
			continue
		}
		b := ln.buffer
		if b.Passed(ctx, b.Latest().Lane(ln.id), routing.Stage(routing.Queue)) != nil ||
			b.Cleared(ctx, b.Latest().Lane(ln.id), ln.loop.opts.Name) != nil || b.Write(ctx, &batch) != nil {
			return
		}
	}
}
