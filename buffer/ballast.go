package buffer

import (
	"time"

	"sluice/internal/message"
)

const ballastFile = "ballast"

// allocate creates a segment, of the usual size if the disk has room for that.
// If it has not, the ballast makes room for the commit in hand and for saving
// cursors, which is what frees space; new messages are pushed back meanwhile.
func (c *committer) allocate(s *segment, h *header, need, usual int64) (size int64, err error) {
	for attempt := 0; ; attempt++ {
		if size = max(need, usual); c.diskFull.Load() {
			size = max(need, c.budget.ballast/16)
		}
		if err = c.folder.createSegment(s, h, size); !isDiskFull(err) {
			return size, err
		}
		_ = c.folder.fs.Remove(s.path)
		_ = c.folder.fs.Remove(c.folder.path(ballastFile))
		c.setDiskFull(true)
		if attempt > 0 {
			c.mu.Lock()
			giveUp := c.closing || !c.started
			c.mu.Unlock()
			if giveUp {
				return 0, err
			}
			time.Sleep(housekeeping)
		}
	}
}

// restoreBallast ends a spell of a full disk, once there is room for the ballast
// and as much again. Until then, lanes that drop do so.
func (c *committer) restoreBallast() {
	if !c.diskFull.Load() && c.hasBallast {
		return
	}
	free, err := c.folder.fs.Free(c.folder.dir)
	if err == nil && (!c.diskFull.Load() || free >= 2*c.budget.ballast) {
		// Any other error says nothing about room, and a commit will meet it if it lasts.
		err := c.folder.writeFile(c.folder.path(ballastFile), nil, c.budget.ballast)
		c.hasBallast = err == nil
		c.setDiskFull(isDiskFull(err))
	}
	for i := storeLog - 1; i >= 0 && c.diskFull.Load(); i-- {
		if c.budget.drops[i] && len(c.logs[i].segments) > 1 && c.dropOldest(message.Lane(i), 1) == nil {
			break
		}
	}
}

func (c *committer) setDiskFull(full bool) {
	if full == c.diskFull.Load() {
		return
	}
	if full {
		c.opts.Log.Error("the disk is full, so acks have stopped; free some space, or lower buffer.max_size", "folder", c.folder.dir)
	} else {
		c.opts.Log.Info("the disk has room again", "folder", c.folder.dir)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.diskFull.Store(full)
	c.room.fire()
}
