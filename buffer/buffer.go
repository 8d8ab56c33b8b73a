// Package buffer keeps messages and state on local disk, and knows no protocol.
//
// It has four logs: one for each lane, and the store, which holds state keys and
// named queues. All are bounded by the disk, and none by memory. Its invariants:
//
//   - A Batch is atomic across all four. When its Receipt is ready it is synced,
//     and no crash or power cut takes it back.
//   - One committer writes. It starts a commit only after the last is synced, so
//     only the last commit on disk can be torn, and recovery keeps that one only
//     if it is whole.
//   - Readers see only synced commits.
//   - A failed write or sync is final: nothing is acknowledged after it until the
//     buffer has been opened again. A write that only lacks room waits for it.
//   - A segment is deleted only after what replaces it is synced: the cursors
//     that passed it, or the copies of what was live in it.
//
// It asks of the disk that a sync is honest, and that a write which is cut short
// leaves the bytes around it alone.
//
// Lock order: valueFiles.inUse, store.mu, valueFiles.mu, Buffer.mu, damageLog.mu.
package buffer

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
)

// The errors of Submit and TrySubmit, besides a failed disk's.
var (
	ErrFull   = errors.New("the buffer is full")
	ErrClosed = errors.New("the buffer is closed")

	// ErrStateFull is the ErrFull of a batch that Grows.
	ErrStateFull = fmt.Errorf("%w: it has no room for more sessions, queues and other state", ErrFull)
)

// Options say where a buffer lives and how it behaves.
type Options struct {
	Dir    string
	Config Config
	FS     FS               // the real disk if nil
	Log    *slog.Logger     // silent if nil
	Wall   func() time.Time // time.Now if nil

	// Archive makes a buffer that has no consumers. It drops its oldest records only at
	// the limits that are set, Config.MaxSize and MaxAge. At the default size it pushes back.
	Archive bool
	MaxAge  time.Duration

	tuneIndex func(*indexLimits) // for tests
}

// A Buffer is safe for concurrent use. mu guards the fields below it, and the
// shared fields of its logs, addresses and cursors.
type Buffer struct {
	opts   Options
	folder folder
	lock   io.Closer
	id     string
	run    uint64
	budget budget
	clock  clock
	damage *damageLog
	store  *store
	logs   [logCount]*log

	// The committer sets these.
	diskFull      atomic.Bool
	storeSpace    atomic.Int64 // what the lanes leave of the pool
	storeLogBytes atomic.Int64

	kick    chan struct{} // wakes the committer
	hurried chan struct{} // closed by Hurry
	quit    chan struct{} // closed by Close
	stopped chan struct{} // closed when the committer has ended
	failed  chan struct{} // closed when failure is set
	hurry   sync.Once

	mu            sync.Mutex
	open          *commit // the one that batches join
	latest        *commit // the last that a batch joined
	pending       [logCount][]byte
	writing       int64 // lane bytes in the commit being written
	due           urgency
	saveDue       bool // the next commit carries a checkpoint
	closing       bool
	ceiling       int64               // what the lanes may hold for a batch that Overdraws
	overdrawn     bool                // it has been raised since space was last freed
	tooTight      [message.Lanes]bool // a batch has not fitted since space was last freed
	failure       error
	syncs         SyncTimes
	room          signal    // there may be room for a batch that waits
	stateFull     bool      // someone has been pushed back for want of Room, which has not returned since
	roomWanted    signal    // stateFull has become true
	roomFreed     signal    // stateFull has become false, or the buffer has stopped
	unmetAt       time.Time // when a batch's When was last false
	reconsider    signal    // it is time to ask each When again
	addresses     []*Address
	shares        []*Share
	addressByName map[[2]string]*Address
	cursors       map[string]*[message.Lanes]Cursor
	paced         []*Cursor
}

// Open recovers the buffer in a folder, or creates it, and locks it against any
// other process.
func Open(opts Options) (*Buffer, error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	folder, err := newFolder(opts.FS, opts.Dir, opts.Config.Encryption)
	if err != nil {
		return nil, err
	}
	b := &Buffer{
		opts: opts, folder: folder, run: rand.Uint64() | 1<<63,
		kick: make(chan struct{}, 1), hurried: make(chan struct{}), quit: make(chan struct{}), stopped: make(chan struct{}),
		failed: make(chan struct{}),
		open:   newCommit(), cursors: map[string]*[message.Lanes]Cursor{}, addressByName: map[[2]string]*Address{},
	}
	b.damage = &damageLog{folder: b.folder, log: opts.Log}
	b.store = b.newStore()
	b.lock, err = b.folder.lock()
	if err != nil {
		return nil, err
	}
	if err := b.start(); err != nil {
		b.closeFiles()
		return nil, fmt.Errorf("buffer: %w", err)
	}
	return b, nil
}

func (b *Buffer) start() error {
	lastCommit, err := b.recover()
	if isDiskFull(err) { // as where even a write in place takes new blocks
		_ = b.folder.fs.Remove(b.folder.path(ballastFile))
		lastCommit, err = b.recover()
	}
	if err != nil {
		return err
	}
	b.offerRoom()

	// The first commit puts the buffer's id on disk, and shows any later recovery
	// that the commit before it was whole.
	c := &committer{Buffer: b, number: lastCommit}
	for _, s := range b.logs[storeLog].segments {
		if b.folder.keys.retired(s) {
			c.lastRetired = s.commit
		}
	}
	b.saveDue = true
	if b.opts.Archive {
		b.consumer(archiveConsumer)
	}
	if err := c.commit(); err != nil {
		c.compaction.close()
		return err
	}
	c.started = true
	c.restoreBallast()
	go c.loop()
	return nil
}

// Hurry ends the spacing of syncs, so that a process which is stopping can send
// the acks that it owes in the time that it has.
func (b *Buffer) Hurry() { b.hurry.Do(func() { close(b.hurried) }) }

// Close commits what was submitted, saves the cursors and unlocks the folder.
// It returns the disk's failure, if there has been one.
func (b *Buffer) Close() error {
	b.mu.Lock()
	again := b.closing
	b.closing = true
	if !again {
		close(b.quit)
	}
	b.room.fire()
	b.roomFreed.fire()
	b.reconsider.fire()
	b.mu.Unlock()
	b.Hurry()
	<-b.stopped
	if !again {
		b.closeFiles()
	}
	return b.failure
}

// closeFiles ignores errors: all that matters has been synced, or has failed.
func (b *Buffer) closeFiles() {
	b.store.close()
	for _, l := range b.logs {
		if l != nil {
			for _, s := range l.segments {
				s.close()
			}
		}
	}
	_ = b.lock.Close()
}

// Failed returns a channel that is closed when a write or a sync has failed for good.
// What was submitted and not yet synced is then lost, so the owner must discard all
// that it derived from that, Close the buffer, and Open it again.
func (b *Buffer) Failed() <-chan struct{} { return b.failed }

// ID names this buffer. It is drawn when the folder is first used, and kept.
func (b *Buffer) ID() string { return b.id }

// Run names this opening of the buffer. It is part of each new message's ID.
func (b *Buffer) Run() uint64 { return b.run }

// Free asks the file system how many bytes it has free.
func (b *Buffer) Free() (int64, error) { return b.folder.fs.Free(b.folder.dir) }

// A signal wakes all who wait for it. Its user's lock guards it.
type signal struct{ c chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.c == nil {
		s.c = make(chan struct{})
	}
	return s.c
}

func (s *signal) fire() {
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}
