package buffer

import (
	"errors"
	"os"
	"time"

	"sluice/internal/message"
)

const ballastFile = "ballast"

// untilRoom calls write until it does not fail for a full disk. The ballast makes room
// for the commit in hand and for saving cursors, which is what frees space; new messages
// are pushed back meanwhile. If that is not enough, someone else must make room.
func (c *committer) untilRoom(write func() error) error {
	for attempt := 0; ; attempt++ {
		err := write()
		if !isDiskFull(err) {
			return err
		}
		c.dropSpares()
		_ = c.folder.fs.Remove(c.folder.path(ballastFile))
		c.setDiskFull(true)
		if attempt > 0 {
			c.mu.Lock()
			giveUp := c.closing || !c.started
			c.mu.Unlock()
			if giveUp {
				return err
			}
			time.Sleep(housekeeping)
		}
	}
}

// allocate creates a segment, of the usual size if the disk has room for that.
func (c *committer) allocate(s *segment, h *header, need, usual int64) (size int64, err error) {
	if !c.roomForSpares(need) {
		c.dropSpares()
	}
	err = c.untilRoom(func() error {
		size = max(need, usual)
		if c.diskFull.Load() {
			size = max(need, c.budget.ballast/16)
		}
		err := c.folder.createSegment(s, h, size, c.takeSpare(s.log))
		if isDiskFull(err) {
			_ = c.folder.fs.Remove(s.path)
		}
		return err
	})
	return size, err
}

// writeBallast makes a file that takes so much of the disk, or no file. On some file
// systems, as ZFS and UBIFS, allocating takes nothing and neither do zeros. There it is
// filled with random bytes, and kept from one run to the next to spare the flash.
func (f folder) writeBallast(size int64) (err error) {
	path := f.path(ballastFile)
	file, err := f.fs.Open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	err = f.fillBallast(file, size)
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = f.fs.Remove(path)
	}
	return err
}

func (f folder) fillBallast(file File, size int64) error {
	var end [8]byte
	if _, err := file.ReadAt(end[:], size-int64(len(end))); err == nil && end != [8]byte{} {
		return file.Truncate(size)
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	before, err := f.fs.Free(f.dir)
	if err != nil {
		return err
	}
	if err := file.Allocate(size); err != nil {
		return err
	}
	if after, err := f.fs.Free(f.dir); err != nil || before-after >= size/2 {
		return err
	}
	for offset := int64(0); offset < size; offset += scanChunk {
		if _, err := file.WriteAt(randomBytes(int(min(scanChunk, size-offset))), offset); err != nil {
			return err
		}
	}
	return nil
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
		err := c.folder.writeBallast(c.budget.ballast)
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
	c.offerRoom()
	c.room.fire()
}
