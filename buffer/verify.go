package buffer

import (
	"fmt"

	"sluice/internal/message"
)

// A Report is what Verify found.
type Report struct {
	Segments  int
	Bytes     int64
	Messages  [message.Lanes]uint64 // that are sound, delivered or not
	TornBytes int64                 // of an unfinished last write, which the next start sets aside
	Damage    []Damage
}

// Verify reads every frame in a buffer that is not in use, and changes nothing.
// fs may be nil for the real disk. Before each segment it tells watch, if there is one,
// how many bytes it has read, and stops at its error.
func Verify(fs FS, dir string, keys *Encryption, watch func(done, total int64) error) (report Report, err error) {
	f, err := newFolder(fs, dir, keys)
	if err != nil {
		return report, err
	}
	if _, err := f.fs.List(f.dir); err != nil {
		return report, fmt.Errorf("buffer: %w", err)
	}
	lock, err := f.lock()
	if err != nil {
		return report, err
	}
	defer lock.Close()
	if err := f.verify(&report, watch); err != nil {
		return report, fmt.Errorf("buffer: %w", err)
	}
	return report, nil
}

func (f folder) verify(report *Report, watch func(done, total int64) error) error {
	logs, err := f.segments()
	if err != nil {
		return err
	}
	tails, _, err := f.judgeTails(logs)
	if err != nil {
		return err
	}
	var total int64
	for i, t := range tails {
		if t.segment != nil {
			t.segment.size = t.end
			report.TornBytes += t.dirty - t.end
		}
		for _, s := range logs[i] {
			total += s.size
		}
	}
	var ends [logCount]uint64
	for i := storeLog; i >= 0; i-- { // the store first, since it knows where the lanes end
		enter := func(r *segmentReader) error {
			if watch != nil {
				if err := watch(report.Bytes, total); err != nil {
					return err
				}
			}
			report.Segments++
			report.Bytes += r.segment.size
			if r.copies == 1 {
				report.Damage = append(report.Damage, Damage{File: r.segment.path})
			}
			return nil
		}
		visit := func(_ *segmentReader, frame frame) {
			body := message.Fields{Rest: frame.body}
			if i != storeLog {
				report.Messages[i]++
			} else if body.Uvarint() == opPut && body.Text() == checkpointKey {
				_, lanes := parseCheckpoint(body.Rest)
				copy(ends[:], lanes[:])
			}
		}
		if _, err := f.walk(i, logs[i], place{}, ends[i], enter, visit, func(d Damage) { report.Damage = append(report.Damage, d) }); err != nil {
			return err
		}
	}
	return nil
}
