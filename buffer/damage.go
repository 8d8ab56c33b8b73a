package buffer

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"sluice/internal/message"
)

const (
	damagedDir   = "damaged"
	keptDamage   = 16      // reports in memory, and copies on disk
	maxDamageCut = 4 * mib // of each copy
)

// A Damage is a stretch of a segment that could not be read.
type Damage struct {
	File        string
	Offset, End int64
	Records     uint64     // how many were lost; none if only a copy of the header was
	First       message.ID // of the first lost, if they were a lane's and its header is sound
	Store       bool       // they were changes to state and queues
	Copy        string     // where the bytes were set aside, if they were

	seq uint64
}

func (d Damage) String() string {
	text := fmt.Sprintf("%s is damaged at byte %d; ", d.File, d.Offset)
	switch last := d.First; {
	case d.Records == 0:
		text += "no record was lost"
	case d.Store:
		text += fmt.Sprintf("%d changes to state and queues could not be read and the rest were kept", d.Records)
	case last.IsZero():
		text += fmt.Sprintf("%d messages could not be read and the rest were kept", d.Records)
	case d.Records == 1:
		text += fmt.Sprintf("1 message (id %v) could not be read and the rest were kept", d.First)
	default:
		last.Seq += d.Records - 1
		text += fmt.Sprintf("%d messages (ids %v to %v) could not be read and the rest were kept", d.Records, d.First, last)
	}
	if d.Copy != "" {
		text += "; a copy is in " + d.Copy
	}
	return text
}

// damage describes the loss of a log's records from first up to next.
func (r *segmentReader) damage(log int, offset, end int64, first, next uint64) Damage {
	d := Damage{File: r.segment.path, Offset: offset, End: end, Records: next - first, Store: log == storeLog, seq: first}
	if !d.Store && r.header != nil {
		d.First = message.ID{Run: r.header.Run, Lane: message.Lane(log), Seq: first}
	}
	return d
}

// A damageLog reports each damage once, however many readers meet it.
type damageLog struct {
	folder folder
	log    *slog.Logger

	mu      sync.Mutex
	latest  []Damage
	records uint64
}

func (l *damageLog) report(d Damage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.latest, func(seen Damage) bool { return seen.File == d.File && seen.seq == d.seq }) {
		return
	}
	d.Copy = l.setAside(d.File, d.Offset, d.End)
	l.records += d.Records
	l.latest = append(l.latest[max(0, len(l.latest)+1-keptDamage):], d)
	l.log.Error("buffer: " + d.String())
}

func (l *damageLog) snapshot() ([]Damage, uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.latest), l.records
}

// setAside copies a stretch of a segment for a person to look at, and returns
// where. It gives up quietly: delivery matters more than the copy.
func (l *damageLog) setAside(path string, offset, end int64) string {
	fs, dir := l.folder.fs, l.folder.path(damagedDir)
	if end <= offset || fs.MkdirAll(dir) != nil {
		return ""
	}
	file, err := fs.Open(path, os.O_RDONLY)
	if err != nil {
		return ""
	}
	data := make([]byte, min(end-offset, maxDamageCut))
	n, _ := file.ReadAt(data, offset)
	_ = file.Close()

	// Copies are numbered, so that the oldest can be told without a clock.
	sizes, _ := fs.List(dir)
	names, number := slices.Sorted(maps.Keys(sizes)), 0
	for i, name := range names {
		_, _ = fmt.Sscanf(name, "%d-", &number)
		if i <= len(names)-keptDamage {
			_ = fs.Remove(filepath.Join(dir, name))
		}
	}
	to := filepath.Join(dir, fmt.Sprintf("%06d-%s.%d", number+1, filepath.Base(path), offset))
	if n == 0 || l.folder.writeFile(to, os.O_TRUNC, data[:n], int64(n)) != nil || fs.SyncDir(dir) != nil {
		return ""
	}
	return to
}
