package buffer

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A spare is the file of a lane's segment that has been consumed, kept to hold a later one.
// Writing over written blocks changes no metadata, so a sync has only the data to wait for.
//
// The later segment has its own salt and seed, which are synced before its first frame, so
// none of the old frames passes for one of its own. Its header says that they are there.
const (
	sparePrefix = "spare-"
	maxSpares   = 4                // cursors are saved once a second, which can free several segments at once
	spareLife   = 10 * time.Second // after the last commit
)

// retire removes a segment's file, or keeps it as a spare. The caller syncs the folder.
func (c *committer) retire(s *segment) error {
	// An archive's readers are other processes, which cannot be counted.
	usable := s.log != storeLog && !c.opts.Archive && s.key == c.folder.keys.current && s.size <= c.budget.segment[s.log]+storeHeaderSize
	if usable && len(c.spares) < maxSpares && c.roomForSpares(0) {
		err := c.folder.fs.Rename(s.path, c.folder.sparePath(s))
		if err == nil {
			c.spares = append(c.spares, s)
			return nil
		}
	}
	if err := c.folder.fs.Remove(s.path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (f folder) sparePath(s *segment) string {
	return f.path(sparePrefix + strings.TrimSuffix(filepath.Base(s.path), ".seg"))
}

// roomForSpares reports whether the buffer, with so many more bytes, is far enough from its
// limit that spares need no share of it.
func (c *committer) roomForSpares(more int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.diskFull.Load() && c.laneFiles()+c.storeOnDisk()+more <= c.budget.pool/2
}

// takeSpare returns a spare for a new segment of a log, or nil. A reader is counted before it
// opens a segment by its name, which a spare no longer has, so none can come after this check.
func (c *committer) takeSpare(log int) *segment {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.spares, func(s *segment) bool { return s.readers == 0 })
	if i < 0 || log == storeLog {
		return nil
	}
	spare := c.spares[i]
	c.spares = slices.Delete(c.spares, i, i+1)
	return spare
}

func (b *Buffer) countReaders(s *segment, change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.readers += change
}

// dropSpares ignores errors, since the next start removes what is left.
func (c *committer) dropSpares() {
	for _, s := range c.spares {
		_ = c.folder.fs.Remove(c.folder.sparePath(s))
	}
	c.spares = nil
}

// removeSpares removes those of an earlier run, whose key may have been retired since.
func (f folder) removeSpares() error {
	sizes, err := f.fs.List(f.dir)
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if strings.HasPrefix(name, sparePrefix) {
			err = errors.Join(err, f.fs.Remove(f.path(name)))
		}
	}
	return err
}
