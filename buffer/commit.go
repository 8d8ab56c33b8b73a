package buffer

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"sluice/internal/message"
)

const (
	lazyDelay    = 100 * time.Millisecond // the longest that a lazy batch waits
	spacing      = 2 * time.Millisecond   // between commits that only occasional batches wait for
	housekeeping = time.Second            // how often moved cursors are saved
)

// An urgency is how soon the open commit must be written.
type urgency uint8

const (
	never urgency = iota
	soon
	spaced
	now
)

// wake tells the committer that there is work. The caller holds mu.
func (b *Buffer) wake(u urgency) {
	if u > b.due {
		b.due = u
		select {
		case b.kick <- struct{}{}:
		default:
		}
	}
}

// The committer is the one goroutine that writes to the folder.
type committer struct {
	*Buffer
	number      uint64 // of the last commit
	started     bool
	hasBallast  bool
	lastSync    time.Time // when the last commit began
	lastSave    clockReading
	sizes       [logCount]int64 // on disk, of the commit in hand
	compaction  compaction
	lastRetired uint64 // the commit that made the store's last segment under an old key
	spares      []*segment
	encrypted   []byte // the memory of the last frames that were encrypted
}

func (c *committer) loop() {
	defer close(c.stopped)
	defer c.compaction.close()
	defer c.dropSpares()
	tick := time.NewTicker(housekeeping)
	defer tick.Stop()
	var delayed <-chan time.Time
	for {
		due := never
		select {
		case <-c.kick:
		case <-delayed:
			due = now
		case <-c.quit:
			due = now
		case <-tick.C:
			if err := c.keepHouse(); err != nil {
				return
			}
		}
		c.mu.Lock()
		due = max(due, c.due)
		closing := c.closing
		c.mu.Unlock()
		wait := spacing - time.Since(c.lastSync)
		switch {
		case due == spaced && wait > 0:
			delayed = time.After(wait)
			continue
		case due == soon && delayed == nil:
			delayed = time.After(lazyDelay)
			continue
		case due <= soon:
			continue
		}
		delayed = nil
		if interval := c.opts.Config.SyncInterval; interval > 0 && !closing {
			select {
			case <-time.After(interval - time.Since(c.lastSync)):
			case <-c.hurried:
			}
		}
		c.lastSync = time.Now()
		// The goroutine that wakes this one puts it ahead of all others. Those with messages
		// in hand go first, or on one core each would get a sync to itself.
		runtime.Gosched()
		if err := c.commit(); err != nil || closing {
			return
		}
	}
}

func (c *committer) keepHouse() error {
	if time.Since(c.lastSync) > spareLife {
		c.dropSpares()
	}
	c.restoreBallast()
	c.expire()
	if err := c.store.tend(c.spareRoom(), true); err != nil {
		return c.fail(nil, err)
	}
	c.compaction.failed = false
	c.continueCompaction()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reopenShares()
	c.offerRoom()
	c.room.fire() // the store may have shrunk
	if c.cursorsMoved() || c.sharesTaken() || c.clock.read().worthSaving(c.lastSave) {
		c.saveDue = true
		c.wake(now)
	}
	return nil
}

// commit writes and syncs all that is pending, and then frees what it can.
func (c *committer) commit() error {
	c.mu.Lock()
	pending := len(c.pending[storeLog])
	c.mu.Unlock()
	emptied, copies := c.compact(int64(pending))

	c.mu.Lock()
	this, frames := c.open, c.pending
	c.open = newCommit()
	c.open.ordinal = this.ordinal + 1
	if c.latest == nil {
		c.latest = this
	}
	c.writing = c.pendingBytes(storeLog)
	for i, l := range c.logs {
		c.pending[i], l.spare = l.spare[:0], nil
	}
	var saved []move
	if c.saveDue || c.closing {
		frames[storeLog], saved = c.checkpoint(frames[storeLog])
	}
	addresses := len(c.addresses)
	c.due, c.saveDue = never, false
	if c.closing {
		c.wake(now) // Close may have come since the loop looked, and found a commit already due
	}
	c.room.fire()
	c.mu.Unlock()

	if len(copies) > 0 {
		// The copies go first, or they would undo the deletions in this commit.
		frames[storeLog] = append(copies, frames[storeLog]...)
	}
	began := time.Now()
	next, err := c.write(frames, addresses)
	if err != nil {
		return c.fail(this, err)
	}
	took := time.Since(began)
	watchers, err := c.store.applyCommit(frames[storeLog])
	if err != nil {
		return c.fail(this, err)
	}
	c.publish(this, frames, next, saved, took)
	for _, f := range watchers {
		f()
	}
	if err := c.reclaim(emptied); err != nil {
		return c.fail(nil, err)
	}
	if len(frames[storeLog]) > 0 {
		if err := c.store.tend(c.spareRoom(), false); err != nil {
			return c.fail(nil, err)
		}
	}
	return nil
}

// write makes the frames durable, and returns each log's next sequence number.
func (c *committer) write(frames [logCount][]byte, addresses int) (next [logCount]uint64, err error) {
	c.number++
	var touched byte
	for i, l := range c.logs {
		size := c.folder.keys.sizeOnDisk(i, frames[i])
		c.sizes[i] = size
		if size > 0 {
			touched |= 1 << i
		}
		fits := l.active != nil && l.active.size+size <= l.limit && (i == storeLog || addresses <= len(l.header.Addresses))
		if l.stale || size > 0 && !fits {
			if err := c.roll(i, size); err != nil {
				return next, err
			}
		}
	}

	// The store is written first: Follow counts on it.
	files := make([]File, 0, logCount)
	for i := storeLog; i >= 0; i-- {
		l := c.logs[i]
		next[i] = l.next
		if s := l.active; len(frames[i]) > 0 {
			data := frames[i]
			if s.cipher != nil {
				data = s.cipher.encrypt(c.encrypted, data, s.size)
				if int64(cap(data)) <= 2*c.budget.commit {
					c.encrypted = data
				}
			}
			next[i] = sealFrames(data, s.salt, s.size, c.number, l.next, touched)
			// Where allocating reserves nothing, this is where a full disk shows.
			err := c.untilRoom(func() error {
				_, err := s.file.WriteAt(data, s.size)
				return err
			})
			if err != nil {
				return next, err
			}
			if err := l.prime(int64(len(data))); err != nil && !isDiskFull(err) {
				return next, err
			}
			files = append(files, s.file)
		}
	}
	return next, syncAll(files)
}

// syncAll syncs files at the same time, so that they can share the disk's flush.
func syncAll(files []File) error {
	if len(files) == 1 {
		return files[0].Sync()
	}
	errs := make([]error, len(files))
	var syncs sync.WaitGroup
	for i, f := range files {
		syncs.Go(func() { errs[i] = f.Sync() })
	}
	syncs.Wait()
	return errors.Join(errs...)
}

// roll ends a log's active segment, and starts one with room for need bytes.
func (c *committer) roll(i int, need int64) error {
	l := c.logs[i]
	if old := l.active; old != nil {
		// This only gives back the unused tail, so it need not be durable.
		if err := old.file.Truncate(old.size); err != nil && !isDiskFull(err) {
			return err
		}
		old.close()
		old.file = nil
	}
	s, err := c.folder.newSegment(i, c.number, l.next)
	if err != nil {
		return err
	}
	h := &header{Buffer: c.id, Run: c.run, Key: s.key, Created: c.Now(), Wall: c.Wall().UnixNano()}
	if i != storeLog {
		c.describeLane(h, message.Lane(i))
	}
	size, err := c.allocate(s, h, need, c.budget.segment[i])
	if err != nil {
		return err
	}
	l.active, l.header, l.limit, l.primed, l.stale = s, h, s.size+size, h.Stale, false
	if i == storeLog {
		c.store.add(s)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l.segments = append(l.segments, s)
	l.bytes += s.size
	return nil
}

// publish shows a synced commit to its readers and its waiters.
func (c *committer) publish(this *commit, frames [logCount][]byte, next [logCount]uint64, saved []move, took time.Duration) {
	c.mu.Lock()
	for i, l := range c.logs {
		if size := c.sizes[i]; size > 0 {
			if i != storeLog {
				c.tallyCommit(message.Lane(i), frames[i])
			}
			l.active.size += size
			l.bytes += size
			l.appended += next[i] - l.next
			l.next = next[i]
			l.grown.fire()
		}
		if int64(cap(frames[i])) <= 2*c.budget.commit {
			l.spare = frames[i]
		}
	}
	for _, m := range saved {
		m.cursor.saved = m.to
	}
	c.writing = 0
	c.offerRoom()
	c.syncs.add(took)
	c.mu.Unlock()

	copy(this.ends[:], next[:])
	this.finish(nil)
}

// fail stops the buffer until it is opened again. After a failed sync the kernel may have
// dropped the pages and would call a second sync good, so there is no retry.
func (c *committer) fail(this *commit, cause error) error {
	err := fmt.Errorf("%w; nothing is acknowledged until the buffer has recovered: check the disk", cause)
	c.opts.Log.Error("the buffer has stopped", "error", err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	close(c.failed)
	c.roomFreed.fire()
	c.reconsider.fire()
	for _, lost := range []*commit{this, c.open} {
		if lost != nil {
			lost.finish(err)
		}
	}
	c.room.fire()
	return err
}
