package buffer

import (
	"bytes"
	"path/filepath"
	"strings"
)

// AddOp stages any bytes as one of the store's ops.
func (b *Batch) AddOp(body []byte) {
	frames, start := beginFrame(b.stage().frames[storeLog])
	b.frames[storeLog] = endFrame(append(frames, body...), start)
}

// Forge has edit change or shorten the body of one of a segment's frames, and makes
// the frame's checksums agree.
func Forge(path string, data []byte, which int, edit func(body []byte) []byte) error {
	s, name := new(segment), filepath.Base(path)
	if err := s.parseName(name[strings.Index(name, "-"):]); err != nil {
		return err
	}
	scan := scanner{file: bytes.NewReader(data), salt: s.salt, limit: int64(len(data))}
	var frames []frame
	for {
		f, ok, err := scan.next()
		if err != nil {
			return err
		}
		if !ok {
			break
		}
		if f.commit != 0 {
			frames = append(frames, f)
		}
	}
	f := frames[which%len(frames)]
	forged := endFrame(append(data[f.offset:f.offset+frameHead], edit(f.body)...), 0)
	le.PutUint32(forged, headCheck(forged, s.salt, f.offset))
	return nil
}

// SmallIndex has a few dozen keys or items overflow the index's memory, and call for a snapshot.
func SmallIndex(o *Options) {
	o.tuneIndex = func(l *indexLimits) { l.cache, l.recent, l.work = 2*kib, 600, 300 }
}

// PlantFrame makes the bytes at an offset of a segment pass both checks of a frame, as any may by chance.
func PlantFrame(path string, data []byte, offset int64, commit, seq uint64) error {
	s, name := new(segment), filepath.Base(path)
	err := s.parseName(name[strings.Index(name, "-"):])
	sealFrames(endFrame(data[offset:offset+frameHead+1], 0), s.salt, offset, commit, seq, flagLogs)
	return err
}
