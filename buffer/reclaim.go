package buffer

import (
	"slices"
	"time"

	"sluice/internal/message"
)

// archiveConsumer never reads, and so keeps an archive's records until they are dropped.
const archiveConsumer = "archive"

// reclaim deletes the segments that the last commit made needless.
func (c *committer) reclaim(emptied int) error {
	for range emptied {
		if err := c.deleteOldest(storeLog); err != nil {
			return err
		}
	}
	for lane := range message.Lanes {
		l := c.logs[lane]
		for len(l.segments) > 1 && c.consumed(lane, l.segments[1].first) {
			if err := c.deleteOldest(int(lane)); err != nil {
				return err
			}
		}
		if s, size := l.at(0); size > oversize*c.budget.segment[lane] && l.next > s.first && c.consumed(lane, l.next) {
			c.mu.Lock()
			l.stale = true
			c.wake(now)
			c.mu.Unlock()
		}
	}
	for i := storeLog - 1; i >= 0; i-- {
		if n := c.overflow(message.Lane(i)); n > 0 {
			if err := c.dropOldest(message.Lane(i), n); err != nil {
				return err
			}
			break // the more urgent lanes may fit once these have gone
		}
	}
	c.continueCompaction()
	return nil
}

func (c *committer) continueCompaction() {
	if c.canCompact() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.wake(now)
	}
}

// consumed reports whether the saved cursors need none of a lane's records before end.
func (c *committer) consumed(lane message.Lane, end uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cursors := range c.cursors {
		if cursor := &cursors[lane]; cursor.saved.seq < end && (cursor.saved.seq <= cursor.last || c.opts.Archive) {
			return false
		}
	}
	return true
}

// overflow returns how many segments a lane that drops should give up now. It
// starts a little early, so that the lanes beside it need not push back.
func (c *committer) overflow(lane message.Lane) (n int) {
	if !c.budget.drops[lane] {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	segments := c.logs[lane].segments
	held := c.laneFiles() + c.pendingBytes(storeLog)
	for ; n+1 < len(segments) && held > c.laneLimit(lane)-2*c.budget.segment[lane]; n++ {
		held -= segments[n].size
	}
	return n
}

// dropOldest moves every cursor past a lane's n oldest segments. The next commit
// saves them, and then the segments are deleted as any others are.
func (c *committer) dropOldest(lane message.Lane, n int) error {
	l := c.logs[lane]
	kept := l.segments[n]
	h, err := c.folder.header(kept, kept.size)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, cursors := range c.cursors {
		cursor := &cursors[lane]
		if to := (Position{kept.first, max(h.Totals[name], cursor.at.count)}); cursor.at.seq < to.seq {
			l.dropped += to.count - cursor.at.count
			cursor.noteDropped(to.seq)
			cursor.move(to)
		}
	}
	c.saveDue = true
	c.wake(now)
	return nil
}

func (c *committer) deleteOldest(i int) error {
	l := c.logs[i]
	c.mu.Lock()
	s := l.segments[0]
	l.segments = slices.Delete(l.segments, 0, 1)
	l.bytes -= s.size
	c.tooTight = [message.Lanes]bool{}
	if i != storeLog {
		c.ceiling, c.overdrawn = min(c.ceiling, c.laneBytes()+c.budget.relay), false
	}
	c.offerRoom()
	c.room.fire()
	c.mu.Unlock()

	if i == storeLog {
		c.store.forgetOldest()
	}
	if err := c.retire(s); err != nil {
		return err
	}
	// Deletions must land in order: a store segment that came back without the one
	// after it would revive what that one deleted.
	return c.folder.fs.SyncDir(c.folder.dir)
}

// expire applies an archive's MaxAge. A record outlives it by an eighth at most.
func (c *committer) expire() {
	if c.opts.MaxAge == 0 {
		return
	}
	for lane := range message.Lanes {
		l := c.logs[lane]
		n := len(l.segments)
		if n > 0 && l.next > l.segments[n-1].first &&
			(l.active == nil || time.Duration(c.Now()-l.header.Created) > c.opts.MaxAge/8) {
			c.mu.Lock()
			l.stale = true
			c.wake(now)
			c.mu.Unlock()
		}
		if n < 2 {
			continue
		}
		var err error
		if l.oldest.segment != l.segments[0] {
			var h *header
			h, err = c.folder.header(l.segments[1], l.segments[1].size)
			if err == nil {
				l.oldest.segment, l.oldest.ended = l.segments[0], h.Created
			}
		}
		if err == nil && time.Duration(c.Now()-l.oldest.ended) > c.opts.MaxAge {
			err = c.dropOldest(lane, 1)
		}
		if err != nil {
			c.opts.Log.Warn("cannot apply the age limit", "error", err)
		}
	}
}
