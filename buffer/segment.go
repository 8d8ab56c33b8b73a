package buffer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"sluice/internal/message"
)

// A segment file is named LOG-COMMIT-SEQUENCE-SALT.seg, for the commit that made
// it, the sequence number of its first frame and its random id. An encrypted
// one's name goes on with -KEY-SEED, which is all that a reader needs besides the
// key of that id: see cipher.go. It holds:
//
//	"SLUICE", a zero byte and the format version
//	a frame whose body is the header: the version again, and JSON
//	zeros up to a multiple of 4 KiB, so that one bad block cannot take both copies
//	the header's frame again
//	frames, all of one run
//	zeros, or an earlier segment's bytes (spare.go), while it is the log's last
//
// Format 1 is read too. Its header is JSON alone, and it has no op that deletes a prefix.
const (
	magic         = "SLUICE\x00"
	formatVersion = 2
	segmentName   = "%s-%012d-%012d-%08x"
	newSegment    = "segment.new"
	blockSize     = 4 * kib

	storeHeaderSize = blockSize + 256 // at most, with both copies
)

// The logs are the lanes, by their numbers, and then the store.
const (
	storeLog = int(message.Lanes)
	logCount = storeLog + 1
)

func logName(i int) string {
	if i == storeLog {
		return "store"
	}
	return message.Lane(i).String()
}

// A header says what a segment's frames mean, and sums up all that came before
// them, so that opening a lane never reads more than its last segment.
type header struct {
	Buffer    string            `json:"buffer"`
	Run       uint64            `json:"run"`
	Key       string            `json:"key,omitempty"`       // the id of the key that encrypts the frames
	Created   int64             `json:"created"`             // by the steady clock
	Wall      int64             `json:"wall"`                // the same, by the wall clock
	Stale     int64             `json:"stale,omitempty"`     // how far the file was written before it was this segment
	Addresses []headerAddress   `json:"addresses,omitempty"` // records name these by index
	Totals    map[string]uint64 `json:"totals,omitempty"`    // of earlier records, by consumer
}

type headerAddress struct {
	Consumer string `json:"consumer"`
	Route    string `json:"route"`
	Last     uint64 `json:"last,omitempty"` // the sequence number of its latest earlier record
}

type segment struct {
	path   string
	commit uint64
	first  uint64
	salt   uint32
	log    int
	key    string // its key's id, if it is encrypted
	seed   []byte
	cipher *segmentCipher // set if this run made it, and it is encrypted
	size   int64          // up to the end of its last synced frame; guarded by Buffer.mu
	file   File           // open while it is written

	readers int // of a lane, that have it open or are about to; guarded by Buffer.mu
}

// segments lists each log's segments, oldest first.
func (f folder) segments() (logs [logCount][]*segment, err error) {
	sizes, err := f.fs.List(f.dir)
	if err != nil {
		return logs, err
	}
	for i := range logs {
		for name, size := range sizes {
			s := &segment{path: f.path(name), size: size, log: i}
			if rest, ok := strings.CutPrefix(name, logName(i)); ok && strings.HasSuffix(name, ".seg") {
				if s.parseName(rest) != nil {
					return logs, fmt.Errorf("%s is not named as a segment is; move it out of the folder", s.path)
				}
				logs[i] = append(logs[i], s)
			}
		}
		slices.SortFunc(logs[i], func(a, b *segment) int { return cmp.Compare(a.commit, b.commit) })
	}
	return logs, nil
}

// segmentPattern stands for the name of a segment that is gone.
func segmentPattern(log int, commit uint64) string {
	return fmt.Sprintf("%s-%012d-*.seg", logName(log), commit)
}

// parseName reads what follows the log's name in a segment's.
func (s *segment) parseName(rest string) error {
	if strings.Count(rest, "-") == 3 {
		_, err := fmt.Sscanf(rest, "-%d-%d-%x.seg", &s.commit, &s.first, &s.salt)
		return err
	}
	_, err := fmt.Sscanf(rest, "-%d-%d-%x-%16s-%x.seg", &s.commit, &s.first, &s.salt, &s.key, &s.seed)
	return err
}

// newSegment names a log's next segment, which is under the key that writes.
func (f folder) newSegment(log int, commit, first uint64) (s *segment, err error) {
	s = &segment{log: log, commit: commit, first: first, salt: rand.Uint32(), key: f.keys.current}
	name := fmt.Sprintf(segmentName, logName(log), commit, first, s.salt)
	if s.key != "" {
		s.seed = randomBytes(seedSize)
		name += fmt.Sprintf("-%s-%x", s.key, s.seed)
	}
	s.path = f.path(name + ".seg")
	s.cipher, err = f.keys.cipher(s)
	return s, err
}

// createSegment makes s's file with room for size bytes of frames, out of the spare if
// there is one. The file has its name only once its header is durable.
func (f folder) createSegment(s *segment, h *header, size int64, spare *segment) (err error) {
	temp, flag := f.path(newSegment), os.O_TRUNC
	h.Stale = 0
	if spare != nil {
		temp, flag, h.Stale = f.sparePath(spare), 0, spare.size
	}
	body, err := json.Marshal(h)
	if err != nil {
		return err
	}
	appendHeader := func(b []byte) []byte {
		b, start := beginFrame(b)
		b = endFrame(append(append(b, formatVersion), body...), start)
		sealFrames(b[start:], s.salt, int64(start), 0, 0, 0)
		return b
	}
	start := appendHeader(append([]byte(magic), formatVersion))
	start = appendHeader(append(start, make([]byte, blockSize-len(start)%blockSize)...))

	if err := f.writeFile(temp, flag, start, int64(len(start))+size); err != nil {
		return err
	}
	if err := f.fs.Rename(temp, s.path); err != nil {
		return err
	}
	if err := f.fs.SyncDir(f.dir); err != nil {
		return err
	}
	s.size = int64(len(start))
	s.file, err = f.fs.Open(s.path, os.O_RDWR)
	return err
}

// writeFile makes a synced file of size bytes that begins with data, or no file.
func (f folder) writeFile(path string, flag int, data []byte, size int64) error {
	file, err := f.fs.Open(path, os.O_RDWR|os.O_CREATE|flag)
	if err != nil {
		return err
	}
	err = file.Allocate(size)
	if err == nil {
		_, err = file.WriteAt(data, 0)
	}
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = f.fs.Remove(path)
	}
	return err
}

func (s *segment) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// A segmentReader scans the frames that follow a segment's header.
type segmentReader struct {
	scanner
	io.Closer
	segment *segment
	header  *header // nil if both copies are damaged
	copies  int     // of the header that are sound
}

// read opens a segment to scan it up to limit.
func (f folder) read(s *segment, limit int64) (*segmentReader, error) {
	cipher, err := f.keys.cipher(s)
	if err != nil {
		return nil, err
	}
	file, err := f.fs.Open(s.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r := &segmentReader{scanner: scanner{file: file, salt: s.salt, limit: limit}, Closer: file, segment: s}
	if err := r.readHeader(); err != nil {
		_ = file.Close()
		return nil, err
	}
	r.cipher, r.firstCommit, r.firstSeq = cipher, s.commit, s.first
	return r, nil
}

func (r *segmentReader) readHeader() error {
	if err := r.fill(int64(len(magic) + 1)); err != nil {
		return err
	}
	version := byte(formatVersion)
	if rest, ok := bytes.CutPrefix(r.window, []byte(magic)); ok && len(rest) > 0 {
		version = rest[0]
		r.skip(len(magic) + 1)
	}
	for r.copies < 2 {
		start := r.offset
		f, ok, err := r.next()
		if err != nil {
			return err
		}
		if !ok || f.commit != 0 {
			r.seek(start)
			break
		}
		if h := new(header); json.Unmarshal(bytes.TrimPrefix(f.body, []byte{formatVersion}), h) == nil {
			r.header = h
			r.copies++
		}
	}
	r.garbage = 0
	// A later format must not write a header that passes for this one's, so that a
	// version byte is believed only where no header contradicts it.
	if r.header == nil && version != formatVersion && version != 1 {
		return fmt.Errorf("%s is in format %d, and this Sluice reads format %d; run the newer Sluice that wrote it",
			r.segment.path, version, formatVersion)
	}
	if r.header != nil && r.header.Key != r.segment.key {
		return fmt.Errorf("%s has been renamed, and cannot be decrypted so; give it back its own name", r.segment.path)
	}
	return nil
}

// header reads only a segment's header. It gives an empty one for one that is lost.
func (f folder) header(s *segment, limit int64) (*header, error) {
	r, err := f.read(s, limit)
	if err != nil {
		return nil, err
	}
	return cmp.Or(r.header, &header{}), r.Close()
}
