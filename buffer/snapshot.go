package buffer

import (
	"crypto/cipher"
	"encoding/json"
	"errors"
	"os"
	"sync"

	"sluice/internal/pagetree"
)

// The index is two files. One has the tree's pages. The other is the latest snapshot: a
// checksum, and JSON that gives the tree's root and how much of the log it stands for.
// Neither exists until the store has outgrown its cache or has a long log to replay.
//
// Nothing depends on a snapshot but the time that a start takes. Segments are deleted
// without regard to it: one whose place is gone is of no use, but then the whole log is
// shorter than what followed it.
const (
	indexName    = "index"
	snapshotName = "index.snapshot"
	newSnapshot  = "index.new"
)

type snapshot struct {
	Format int    `json:"format"`
	Key    string `json:"key,omitempty"` // the id of the key that encrypts the pages
	Seed   []byte `json:"seed"`
	Place  place  `json:"place"`
	Root   []byte `json:"root"`
}

// A place is between two frames of a log.
type place struct {
	Segment uint64 `json:"segment"` // the commit that made it
	Salt    uint32 `json:"salt"`
	Offset  int64  `json:"offset"`
	Next    uint64 `json:"next"` // the sequence number of the frame after it
}

// Work is what a start would have to do again, in units of about a third of a microsecond.
const (
	bytesPerWork    = 64
	workPerChange   = 3
	workPerTransfer = 20
)

func (x *index) work() int64 { return workPerChange*x.changes + workPerTransfer*x.tree.Transfers() }

// indexLimits bound the memory of the index, and the time of a start.
type indexLimits struct {
	cache   int64 // for the tree's nodes
	recent  int64 // for the queues' tails
	work    int64 // between snapshots
	segment int64 // the usual size of the store's
}

type snapshotState struct {
	work    int64 // since the last one
	running bool
	resting bool  // it failed, and is not tried again before the next housekeeping
	vacated int   // times that it has been taken to shrink the file, to no effect
	size    int64 // of the file, when that was last tried
}

// An indexFile creates itself when it is first written.
type indexFile struct {
	folder folder
	seed   []byte
	cipher cipher.AEAD

	mu     sync.Mutex
	file   File
	closed bool
}

func (f folder) newIndexFile(seed []byte) (*indexFile, error) {
	aead, err := f.keys.indexCipher(seed)
	return &indexFile{folder: f, seed: seed, cipher: aead}, err
}

func (f *indexFile) options(cache int64) pagetree.Options {
	return pagetree.Options{File: f, Cache: cache, Cipher: f.cipher, Weigh: weighBlob}
}

func (f *indexFile) open() (file File, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, ErrClosed
	}
	if f.file == nil {
		f.file, err = f.folder.fs.Open(f.folder.path(indexName), os.O_RDWR|os.O_CREATE)
	}
	return f.file, err
}

func (f *indexFile) ReadAt(b []byte, offset int64) (int, error) {
	file, err := f.open()
	if err != nil {
		return 0, err
	}
	return file.ReadAt(b, offset)
}

func (f *indexFile) WriteAt(b []byte, offset int64) (int, error) {
	file, err := f.open()
	if err != nil {
		return 0, err
	}
	return file.WriteAt(b, offset)
}

func (f *indexFile) Truncate(size int64) error {
	file, err := f.open()
	if err != nil {
		return err
	}
	return file.Truncate(size)
}

func (f *indexFile) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil && !f.closed {
		_ = f.file.Close() // what a snapshot needs has been synced
	}
	f.closed = true
}

// openSnapshot sets the index to the latest snapshot, if there is one that fits the log.
func (s *store) openSnapshot() (at place, ok bool) {
	sizes, err := s.folder.fs.List(s.folder.dir)
	if err != nil {
		return at, false
	}
	saved, ok := s.folder.readSnapshot(sizes[snapshotName])
	if !ok || saved.Format != formatVersion || saved.Key != s.folder.keys.current {
		return at, false
	}
	// Recovery cuts off a last commit that is damaged, and a backup may mix its files.
	at = saved.Place
	if seg := s.segment(at.Segment); seg == nil || seg.segment.salt != at.Salt || seg.segment.size < at.Offset {
		return at, false
	}
	file, err := s.folder.newIndexFile(saved.Seed)
	if err != nil {
		return at, false
	}
	tree, err := pagetree.Open(file.options(s.limits.cache), saved.Root, sizes[indexName])
	if err != nil {
		file.close()
		return at, false
	}
	s.index = &index{file: file, tree: tree, limit: s.limits.recent}
	return at, true
}

func (f folder) readSnapshot(size int64) (saved snapshot, ok bool) {
	if size < 4 || size > blockSize {
		return saved, false
	}
	file, err := f.fs.Open(f.path(snapshotName), os.O_RDONLY)
	if err != nil {
		return saved, false
	}
	defer file.Close()
	data := make([]byte, size)
	if _, err := file.ReadAt(data, 0); err != nil || le.Uint32(data) != checksum(data[4:]) {
		return saved, false
	}
	return saved, json.Unmarshal(data[4:], &saved) == nil
}

// writeSnapshot syncs the pages, and then replaces the snapshot. A sync that fails may be
// tried again here: if it has lost pages, their checksums show that.
func (f *indexFile) writeSnapshot(saved snapshot) error {
	body, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	file, err := f.open()
	if err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	data, temp := append(le.AppendUint32(nil, checksum(body)), body...), f.folder.path(newSnapshot)
	if err := f.folder.writeFile(temp, os.O_TRUNC, data, int64(len(data))); err != nil {
		return err
	}
	if err := f.folder.fs.Rename(temp, f.folder.path(snapshotName)); err != nil {
		return err
	}
	return f.folder.fs.SyncDir(f.folder.dir)
}

// tend starts a snapshot if one is due: to keep a start short, or to free the pages that
// the last one keeps, once those come to an eighth of the spare room. At housekeeping it
// also shrinks the file, and tries again what has failed. Only the committer calls it.
func (s *store) tend(spare int64, housekeeping bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, x := &s.saving, s.index
	if state.running || state.resting && !housekeeping || s.failure != nil || len(s.segments) == 0 {
		return s.failure
	}
	const slack = 8 * blockSize
	space := x.tree.Space()
	due := state.work >= s.limits.work || space.Retired > spare/8+slack || x.tree.WriteErr() != nil
	if due || space.File != state.size {
		state.vacated, state.size = 0, space.File
	}
	// A move takes two snapshots: one frees the pages at the start, and the next fills them.
	if housekeeping && space.File-space.Used > min(3*space.Used, spare/3)+slack && state.vacated < 3 {
		due, x.err = true, x.tree.Vacate()
		state.vacated++
	}
	if due {
		x.spillDownTo(0)
		if !s.mend() {
			s.startSnapshot()
		}
		s.measure()
	}
	return s.failure
}

func (s *store) startSnapshot() {
	x, last, work := s.index, s.segments[len(s.segments)-1].segment, s.saving.work
	root, err := x.tree.Checkpoint()
	if err != nil {
		s.endSnapshot(err)
		return
	}
	saved := snapshot{
		Format: formatVersion, Key: s.folder.keys.current, Seed: x.file.seed, Root: root,
		Place: place{Segment: last.commit, Salt: last.salt, Offset: last.size, Next: s.next},
	}
	s.saving.running = true
	s.saver.Go(func() {
		err := x.file.writeSnapshot(saved)
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case x != s.index: // it has been built again meanwhile
			err = nil
		case err == nil:
			s.saving.work -= work
			err = x.tree.Durable()
		}
		s.endSnapshot(err)
		s.measure()
	})
}

func (s *store) endSnapshot(err error) {
	if err != nil && !s.saving.resting && !errors.Is(err, ErrClosed) {
		s.log.Warn("cannot save the buffer's index; no message is lost by this, but a start may be slow; check the disk", "error", err)
	}
	s.saving.running, s.saving.resting = false, err != nil
}
