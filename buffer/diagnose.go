package buffer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sluice/internal/config"
	"sluice/internal/diagnosis"
)

const (
	trialSyncs = 50
	slowSync   = 50 * time.Millisecond
	littleRoom = 256 * mib
)

// Diagnose checks the disk that a buffer in dir is on, or would be. It writes only a file
// that has no name, so it is safe beside a gateway and as another user.
func (c *Config) Diagnose(dir string, r *diagnosis.Report) {
	var used int64
	sizes, _ := disk{}.List(dir) // none before the first start
	for _, size := range sizes {
		used += size
	}
	for dir = filepath.Dir(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if whole, err := filepath.Abs(dir); err == nil {
		dir = whole
	}
	if diagnosis.InMemory(dir) {
		r.Warnf("%s is in memory, so a power cut loses what was acknowledged; set `data` to a folder on a disk", dir)
	}
	switch free, err := (disk{}).Free(dir); {
	case !r.OK(err):
		return
	case free+used < int64(c.MaxSize):
		r.Warnf("%v is free, too little for a buffer of %v; free some space, or lower buffer.max_size", config.Size(free), c.MaxSize)
	case free < littleRoom:
		r.Warnf("only %v is free, so a short outage would fill it; free some space", config.Size(free))
	default:
		r.Passf("%v is free, and the buffer's files take %v", config.Size(free), config.Size(used))
	}
	switch took, err := timeSyncs(dir); {
	case err != nil:
		r.Failf("cannot write to %s: %v; run as the user who owns it, or set `data` to a folder that this one can write to", dir, err)
	case took > slowSync:
		r.Warnf("a sync takes %v, and every ack waits for one; use a faster disk, or let publishers keep many messages in flight", took)
	default:
		r.Passf("%s is writable, and a sync takes %v", dir, took)
	}
}

// timeSyncs returns the median time of a small commit, having tried for about a second at most.
func timeSyncs(dir string) (time.Duration, error) {
	temp, err := os.CreateTemp(dir, ".doctor-")
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	defer temp.Close()
	file, block := diskFile{temp}, randomBytes(blockSize)
	if err := errors.Join(os.Remove(temp.Name()), file.Allocate(trialSyncs*blockSize)); err != nil {
		return 0, err
	}
	var times []time.Duration
	for began := time.Now(); len(times) == 0 || len(times) < trialSyncs && time.Since(began) < time.Second; {
		start := time.Now()
		_, err := file.WriteAt(block, int64(len(times))*blockSize)
		if err := errors.Join(err, file.Sync()); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2].Round(time.Microsecond), nil
}
