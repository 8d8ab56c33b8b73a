package buffer

import (
	"errors"
	"io"
	"os"
	"sync"
)

// maxOpenSegments is about how many of the store's segments are kept open for reading.
const maxOpenSegments = 512

// valueFiles opens the store's segments as their values are wanted.
type valueFiles struct {
	inUse sync.RWMutex // held by readers, so that their segments stay open

	mu     sync.Mutex // guards the rest, and each valueFile; a writer of inUse need not take it
	open   map[*storeSegment]struct{}
	closed bool
}

// A valueFile is what it takes to read a segment's values.
type valueFile struct {
	file   File // nil while it is closed
	cipher *segmentCipher
	run    uint64 // zero until it has first been opened
}

func (v *valueFiles) close(seg *storeSegment) {
	if file := seg.opened.file; file != nil {
		_ = file.Close() // it was only read
		seg.opened.file = nil
		delete(v.open, seg)
	}
}

func (v *valueFiles) closeAll() {
	for seg := range v.open {
		v.close(seg)
	}
}

// beginReading keeps every segment from being deleted until endReading.
func (s *store) beginReading() { s.values.inUse.RLock() }

func (s *store) endReading() {
	v := &s.values
	v.mu.Lock()
	tooMany := len(v.open) > maxOpenSegments
	v.mu.Unlock()
	v.inUse.RUnlock()
	if tooMany {
		v.inUse.Lock()
		defer v.inUse.Unlock()
		v.closeAll()
	}
}

func (s *store) openValues(seg *storeSegment) (valueFile, error) {
	v, opened := &s.values, &seg.opened
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return valueFile{}, ErrClosed
	}
	if opened.file != nil {
		return *opened, nil
	}
	if opened.run == 0 {
		r, err := s.folder.read(seg.segment, storeHeaderSize+blockSize)
		if err != nil {
			return valueFile{}, err
		}
		_ = r.Close()
		opened.cipher, opened.run = r.cipher, s.run
		if r.header != nil {
			opened.run = r.header.Run
		}
	}
	file, err := s.folder.fs.Open(seg.segment.path, os.O_RDONLY)
	if err != nil {
		return valueFile{}, err
	}
	if v.open == nil {
		v.open = map[*storeSegment]struct{}{}
	}
	opened.file, v.open[seg] = file, struct{}{}
	return *opened, nil
}

// A found is an entry of the index with its segment, which is nil if that is gone.
type found struct {
	key     string // of a state key
	number  uint64 // of an item
	blob    blob
	segment *storeSegment
}

// locate needs store.mu.
func (s *store) locate(key string, e entry) found {
	return found{key: key, number: e.number, blob: e.blob, segment: s.segment(e.blob.segment)}
}

// read returns what was found, or false if it is damaged, which it reports. The caller
// began reading before it looked in the index.
func (s *store) read(f found) (item Item, sound bool, err error) {
	offset, size := int64(f.blob.offset), int64(f.blob.size)
	lost := Damage{Offset: offset, End: offset + size, Records: 1, Store: true, seq: uint64(offset)}
	if f.segment == nil {
		lost.File = s.folder.path(segmentPattern(storeLog, f.blob.segment))
		s.damage.report(lost)
		return item, false, nil
	}
	lost.File = f.segment.segment.path
	source, err := s.openValues(f.segment)
	if errors.Is(err, os.ErrNotExist) {
		s.damage.report(lost)
		return item, false, nil
	}
	if err != nil {
		return item, false, err
	}
	if source.cipher != nil {
		offset, size = offset-boxOverhead, size+boxOverhead // the box ends where the data would
	}
	data := make([]byte, size)
	if _, err := source.file.ReadAt(data, offset); err != nil && !errors.Is(err, io.EOF) {
		return item, false, err
	}
	if source.cipher != nil {
		data = source.cipher.open(data, offset)
	}
	if data == nil || checksum(data) != f.blob.check {
		lost.Offset = offset
		s.damage.report(lost)
		return item, false, nil
	}
	item = Item{Run: f.blob.run, Number: f.number, Data: data}
	if item.Run == 0 {
		item.Run = source.run
	}
	return item, true, nil
}
