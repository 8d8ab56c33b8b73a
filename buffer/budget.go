package buffer

import "sluice/internal/message"

// A budget divides max_size, so that no one use can take the room that another needs to
// make progress. Some is set aside for the ballast and the unwritten ends of segments.
// The rest is a pool that the lanes and the store share: each may take all of it but the
// other's reserve.
type budget struct {
	total   int64
	segment [logCount]int64 // the size of a new segment
	commit  int64           // batches wait for the next commit once one holds this much
	ballast int64           // held back against the day that something else fills the disk
	pool    int64
	reserve int64
	relay   int64 // what a batch from another site may use beyond the lanes' limit
	drops   [message.Lanes]bool
	archive bool
	index   indexLimits
}

func newBudget(opts Options, available int64) budget {
	total := int64(opts.Config.MaxSize)
	if total == 0 {
		total = available / 2
		if opts.Archive {
			total /= 2 // the gateway's own buffer may take its half of the same disk
		}
		total = max(total, int64(MinSize))
	}
	segment := min(max(total/128, 16*kib), 32*mib)
	storeSegment := min(segment, 8*mib)
	g := budget{
		total: total, segment: [logCount]int64{segment, segment, segment, storeSegment},
		commit: min(segment, 4*mib), relay: 3 * segment, ballast: 2 * storeSegment, archive: opts.Archive,
		index: indexLimits{cache: min(total/16, 16*mib), recent: min(total/64, 12*mib), work: min(total/128, 2_000_000), segment: storeSegment},
	}
	if opts.tuneIndex != nil {
		opts.tuneIndex(&g.index)
	}
	g.pool = total - g.ballast - int64(message.Lanes)*segment - 3*storeSegment
	if opts.Archive {
		for lane := range message.Lanes {
			g.drops[lane] = opts.Config.MaxSize != 0
		}
	} else {
		lanes := opts.Config.Lanes
		g.drops = [...]bool{lanes.Urgent.WhenFull == DropOldest, lanes.Normal.WhenFull == DropOldest, lanes.Bulk.WhenFull == DropOldest}
		g.pool -= g.relay
	}
	g.reserve = g.pool / 10
	return g
}

// laneLimit is what all the lanes together hold when this one is full, beside a store
// that needs so many bytes. They stop short of what it needs, so that a dead uplink
// leaves subscribers room to go on in.
func (g *budget) laneLimit(lane message.Lane, store int64) int64 {
	if g.archive {
		return g.pool
	}
	limit := max(g.reserve, g.pool-max(g.reserve, store+g.reserve/2))
	if lane != message.Urgent {
		limit -= limit / 22
	}
	return limit
}

// storeLimits says how far the store may grow.
type storeLimits struct {
	live   int64 // the rest is for garbage, without which compaction would never rest
	onDisk int64
}

// storeLimits returns those for a batch that Grows and for a dead letter, when the store
// may have so much of the pool.
func (g *budget) storeLimits(space int64) (room, reserve storeLimits) {
	ends := 2 * g.segment[storeLog] // compaction leaves this much garbage however little is live
	return storeLimits{space / 5 * 4, space/32*31 + ends}, storeLimits{space / 32 * 27, space + ends}
}
