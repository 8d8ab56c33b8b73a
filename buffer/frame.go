package buffer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
)

// A segment is a sequence of frames, with all numbers little-endian:
//
//	 0  head check  4   CRC-32C of bytes 4 to 28, salted
//	 4  body check  4   CRC-32C of the body
//	 8  length      4   of the body, never zero
//	12  commit      8   the number of the commit that wrote it; 0 in a segment's header
//	20  sequence    8   rises by one with each frame of the log
//	28  flags       1   bits 0 to 3: the logs that the commit touched
//	                    bits 6 and 7: first and last of the commit in this log
//	29  body
//
// The salt is the segment's random id and the frame's offset, so bytes that come
// from anywhere else never pass for a frame. Each frame stands alone: after
// damage, a reader finds the next one by its head check.
const (
	frameHead  = 29
	maxCommits = 1 << 48 // while one segment is written

	flagLogs  = 1<<logCount - 1
	flagFirst = 1 << 6
	flagLast  = 1 << 7
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeros      [512]byte
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func headCheck(head []byte, salt uint32, offset int64) uint32 {
	return crc32.Update(salt^uint32(offset), castagnoli, head[4:frameHead])
}

// beginFrame makes room for a head. The caller appends the body, then calls endFrame.
func beginFrame(b []byte) ([]byte, int) { return append(b, zeros[:frameHead]...), len(b) }

// endFrame does the part of the work that needs no lock and no place on disk.
func endFrame(b []byte, start int) []byte {
	body := b[start+frameHead:]
	le.PutUint32(b[start+4:], checksum(body))
	le.PutUint32(b[start+8:], uint32(len(body)))
	return b
}

// cutFrame splits the first frame's body from frames that were built in memory.
func cutFrame(frames []byte) (body, rest []byte) {
	end := frameHead + int(le.Uint32(frames[8:]))
	return frames[frameHead:end], frames[end:]
}

// sealFrames completes one commit's frames for their place in a segment, and
// returns the sequence number that follows theirs.
func sealFrames(frames []byte, salt uint32, offset int64, commit, seq uint64, logs byte) uint64 {
	for flags := logs | flagFirst; len(frames) > 0; flags = logs {
		_, rest := cutFrame(frames)
		if len(rest) == 0 {
			flags |= flagLast
		}
		le.PutUint64(frames[12:], commit)
		le.PutUint64(frames[20:], seq)
		frames[28] = flags
		le.PutUint32(frames, headCheck(frames, salt, offset))
		offset += int64(len(frames) - len(rest))
		frames, seq = rest, seq+1
	}
	return seq
}

// A frame is one whose head is sound.
type frame struct {
	offset, end int64
	commit, seq uint64
	flags       byte
	body        []byte // nil if it is damaged or cut short
}

// A scanner reads a segment's frames in order, passing over whatever is not one.
// It never reuses memory, so a frame's body may be kept.
type scanner struct {
	file    io.ReaderAt
	salt    uint32
	offset  int64  // of window
	limit   int64  // it reads nothing at or past this
	window  []byte // read, and not yet scanned
	garbage int64  // where the last bytes that were neither a frame nor zeros end

	// The segment's frames have these numbers or later ones. Zero allows a header's.
	firstCommit, firstSeq uint64

	cipher *segmentCipher // nil if the bodies are plain

	// stopAtZeros ends the scan at the unwritten part of a segment, rather than
	// look past it for frames.
	stopAtZeros bool
}

const scanChunk = 256 * kib

// next returns the next frame, or false at the limit.
func (s *scanner) next() (frame, bool, error) {
	for {
		if err := s.fill(frameHead); err != nil || len(s.window) == 0 {
			return frame{}, false, err
		}
		head := s.window
		if s.stopAtZeros && bytes.HasPrefix(head, zeros[:frameHead]) {
			return frame{}, false, nil
		}
		if !s.isHead(head) {
			s.skipGarbage()
			continue
		}
		f := frame{offset: s.offset, commit: le.Uint64(head[12:]), seq: le.Uint64(head[20:]), flags: head[28]}
		size := frameHead + int64(le.Uint32(head[8:]))
		if err := s.fill(size); err != nil {
			return frame{}, false, err
		}
		if size > int64(len(s.window)) {
			size = int64(len(s.window))
		} else if body := s.window[frameHead:size:size]; checksum(body) == le.Uint32(s.window[4:]) {
			f.body = body
			if s.cipher != nil {
				f.body = s.cipher.decrypt(body, s.offset+frameHead)
			}
		}
		s.skip(int(size))
		f.end = s.offset
		return f, true, nil
	}
}

// isHead tests the numbers too. Among the millions of offsets in what an earlier segment
// left in the file, the check alone would now and then pass by chance.
func (s *scanner) isHead(head []byte) bool {
	return len(head) >= frameHead && le.Uint32(head[8:]) != 0 &&
		le.Uint64(head[12:])-s.firstCommit < maxCommits && le.Uint64(head[20:])-s.firstSeq <= s.maxFrames() &&
		le.Uint32(head) == headCheck(head, s.salt, s.offset)
}

// maxFrames is the most that can come before the window. It is unknown while the header is read.
func (s *scanner) maxFrames() uint64 {
	if s.firstCommit == 0 {
		return math.MaxUint64
	}
	return uint64(s.offset / frameHead)
}

func (s *scanner) skipGarbage() {
	if bytes.HasPrefix(s.window, zeros[:]) {
		s.skip(len(zeros) - frameHead) // a frame can begin with zeros
		return
	}
	// The top byte of a head's sequence number is zero.
	n := 1
	if len(s.window) >= frameHead {
		before, _, _ := bytes.Cut(s.window[frameHead-1:], zeros[:1])
		n += len(before)
	}
	if dirty := len(bytes.TrimRight(s.window[:n], "\x00")); dirty > 0 {
		s.garbage = s.offset + int64(dirty)
	}
	s.skip(n)
}

func (s *scanner) skip(n int) { s.window, s.offset = s.window[n:], s.offset+int64(n) }

func (s *scanner) seek(offset int64) { s.window, s.offset = nil, offset }

// fill reads until the window holds n bytes, or all that there is.
func (s *scanner) fill(n int64) error {
	have, left := int64(len(s.window)), s.limit-s.offset
	if have >= min(n, left) {
		return nil
	}
	window := make([]byte, min(max(n+frameHead, scanChunk), left))
	copy(window, s.window)
	read, err := s.file.ReadAt(window[have:], s.offset+have)
	s.window = window[:int(have)+read]
	if errors.Is(err, io.EOF) {
		s.limit = s.offset + int64(len(s.window))
		return nil
	}
	return err
}
