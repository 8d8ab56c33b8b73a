package buffer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"sluice/internal/message"
)

const followPoll = 50 * time.Millisecond

// A Follower reads one lane of a buffer that another process may be writing. It
// takes no lock, and yields only whole commits. Since the committer writes the
// store before the lanes, a commit that is whole in the lane it follows survives
// the writer's crash, if it appended to no other lane.
type Follower struct {
	FS   FS // the real disk if nil
	Dir  string
	Lane message.Lane

	Encryption *Encryption // the writer's, if it has any

	// Since, if not zero, passes over the segments that were complete before this
	// time. Some older messages still come: it only saves reading.
	Since time.Time

	// Idle is called at the end of the lane. If it is nil, or returns an error,
	// Read returns; otherwise Read waits for more.
	Idle func() error

	// Damaged, if not nil, is told of records that cannot be read.
	Damaged func(Damage)
}

// Read calls visit with each message in order, until that returns an error.
func (f *Follower) Read(ctx context.Context, visit func(*message.Message) error) error {
	folder, err := newFolder(f.FS, f.Dir, f.Encryption)
	if err != nil {
		return err
	}
	t := trail{Follower: f, folder: folder, visit: visit}
	defer t.close()
	for ctx.Err() == nil {
		// A segment is complete once a later one exists, so look for that one first.
		following, err := t.following()
		if err != nil {
			return fmt.Errorf("buffer: %w", err)
		}
		if t.source != nil {
			if err := t.scan(following); err != nil {
				return err
			}
		}
		if following != nil {
			t.close()
			t.source, err = t.folder.read(following, math.MaxInt64)
			if err == nil {
				t.after, t.next, t.sound = following.commit, following.first, t.source.offset
			} else if !errors.Is(err, os.ErrNotExist) {
				return fmt.Errorf("buffer: %w", err)
			}
			continue
		}
		if f.Idle == nil {
			return nil
		}
		if err := f.Idle(); err != nil {
			return err
		}
		select {
		case <-time.After(followPoll):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// A trail is how far a Follower has got.
type trail struct {
	*Follower
	folder folder
	visit  func(*message.Message) error
	source *segmentReader
	after  uint64 // source's commit
	next   uint64 // the sequence number that should come next
	sound  int64  // where the last frame that was visited ends
	polled bool   // source has been scanned to its end before
}

func (t *trail) close() {
	if t.source != nil {
		_ = t.source.Close()
		t.source, t.polled = nil, false
	}
}

func (t *trail) following() (*segment, error) {
	logs, err := t.folder.segments()
	if err != nil {
		return nil, err
	}
	segments := logs[t.Lane]
	for i, s := range segments {
		if s.commit <= t.after {
			continue
		}
		if t.after == 0 && !t.Since.IsZero() && i+1 < len(segments) {
			h, err := t.folder.header(segments[i+1], segments[i+1].size)
			if err == nil && h.Wall != 0 && h.Wall < t.Since.UnixNano() {
				continue
			}
		}
		return s, nil
	}
	return nil, nil
}

// scan visits the source's frames from where it last stopped. While the segment
// may still grow, it holds back the last commit's until they are all there.
func (t *trail) scan(following *segment) error {
	r := t.source
	r.seek(t.sound)
	r.limit, r.stopAtZeros = math.MaxInt64, t.polled && following == nil
	t.polled = true
	var held []frame
	for written, end := int64(0), t.sound; ; {
		f, ok, err := r.next()
		if err != nil {
			return fmt.Errorf("buffer: %w", err)
		}
		// A hole before a sound frame may be a read that the writer overtook. All up to
		// that frame is written by now, so only a hole that is still there is damage.
		if ok && f.body != nil && f.offset > max(end, written) && following == nil {
			r.seek(t.sound)
			r.limit, r.stopAtZeros, written, end, held = math.MaxInt64, false, f.offset, t.sound, held[:0]
			continue
		}
		if n := len(held); n > 0 && (ok && f.commit != held[0].commit || !ok && (following != nil || held[n-1].flags&flagLast != 0)) {
			if err := t.yield(held); err != nil {
				return err
			}
			held = held[:0]
		}
		if !ok {
			if following != nil {
				t.reach(following.first, r.offset)
			}
			return nil
		}
		if f.body != nil && r.header != nil {
			held, end = append(held, f), f.end
		}
	}
}

func (t *trail) yield(frames []frame) error {
	for _, f := range frames {
		m := new(message.Message)
		if decodeRecord(f, t.source.header.Run, t.Lane, m) != nil {
			continue
		}
		t.reach(f.seq, f.offset)
		t.next, t.sound = f.seq+1, f.end
		if err := t.visit(m); err != nil {
			return err
		}
	}
	return nil
}

func (t *trail) reach(seq uint64, offset int64) {
	if seq > t.next && t.Damaged != nil {
		t.Damaged(t.source.damage(int(t.Lane), t.sound, offset, t.next, seq))
	}
}
