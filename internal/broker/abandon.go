package broker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"sluice/buffer"
)

// A session is quiet from the last time that it settled a delivery, or was connected
// and owed nothing. Connecting again does not end that, and nor does a restart: a
// persistent session that stays quiet has the time on disk. When room has run out, those
// that have been quiet for too long are ended, the largest first, until there is room.
const (
	roomInterval = time.Second

	// stuckAfter is the longest that publishers wait for a subscriber whose session
	// would end with its connection anyway.
	stuckAfter = 30 * time.Second

	// longestGrace is how long a client has to acknowledge something after it has
	// connected, or to connect after Sluice has started.
	longestGrace = time.Minute
)

// activity says how long a session has been quiet. Its mailbox's lock guards it.
type activity struct {
	quietSince int64 // by the steady clock
	quietSaved bool  // quietSince is on disk
	present    int64 // when its connection began, or else when the broker opened
	listening  bool  // its last Fetch gave nothing, so its connection waits to be woken
}

func (s *session) caughtUp() bool { return s.listening && len(s.flights) == 0 }

func (s *session) quietFor(now int64) time.Duration {
	if s.caughtUp() {
		return 0
	}
	return time.Duration(now - s.quietSince)
}

// noteProgress starts the quiet time again.
func (s *session) noteProgress(now int64) {
	s.quietSince = now
	if s.quietSaved {
		s.quietSaved = false
		s.b.writeBehind(func(batch *buffer.Batch) {
			batch.Lazy = true
			batch.Delete(sessionKey(s.serial, quietPart))
		})
	}
}

// checkQuiet puts on disk the time of a session that has been quiet since the last check.
func (s *session) checkQuiet(now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.caughtUp() && s.waiting > 0 {
		// It has been woken. If no Fetch follows, its connection is stuck.
		s.quietSince, s.listening = now, false
	}
	if s.quietFor(now) >= roomInterval {
		s.saveQuiet()
	}
}

// watchRoom runs until the broker is closed.
func (b *Broker) watchRoom() {
	tick := time.NewTicker(roomInterval)
	defer tick.Stop()
	var outSince int64     // when room ran out; zero while there is some
	var stalledSince int64 // the same for the buffer's own reasons, such as a full disk
	for n := 1; ; n++ {
		select {
		case <-b.ctx.Done():
			return
		case <-tick.C:
		}
		if b.buf.Fill() >= fillShared/2 {
			b.measureSpaces()
		}
		now, stalled := b.buf.Now(), !b.buf.Room()
		out := stalled || b.outOfRoom()
		outSince, stalledSince = since(out, outSince, now), since(stalled, stalledSince, now)
		if out || n%10 == 0 {
			for _, s := range b.allSessions() {
				s.checkQuiet(now)
			}
		}
		// The disk gets its room back only some time after a session has ended, so for
		// that cause one goes at a time.
		anyOne := stalled && time.Duration(now-stalledSince) >= stuckAfter
		if anyOne {
			stalledSince = now
		}
		if out {
			b.abandon(time.Duration(now-outSince), anyOne)
		}
	}
}

// since returns when a condition began to hold, or zero if it does not.
func since(holds bool, began, now int64) int64 {
	if !holds {
		return 0
	}
	return cmp.Or(began, now)
}

func (b *Broker) allSessions() []*session {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Collect(maps.Values(b.sessions))
}

// outOfRoom reports whether the site, or any tenant, can add to no backlog.
func (b *Broker) outOfRoom() bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(b.spaces)), func(sp *space) bool { return !b.hasRoomFor(sp) })
}

// abandon ends quiet sessions until there is room, which there has not been for outFor.
// With anyOne it ends the largest even if its space is within its part.
func (b *Broker) abandon(outFor time.Duration, anyOne bool) {
	sessions, sizes := b.allSessions(), map[*session]int64{}
	for _, s := range sessions {
		if size := s.abandonable(outFor); size > 0 {
			sizes[s] = size
		}
	}
	largestFirst := func(x, y *session) int {
		return cmp.Or(cmp.Compare(sizes[y], sizes[x]), cmp.Compare(x.serial, y.serial))
	}
	for _, s := range slices.SortedFunc(maps.Keys(sizes), largestFirst) {
		if !anyOne && b.hasRoomFor(s.space.Load()) || s.abandonable(outFor) == 0 {
			continue
		}
		anyOne = false
		was := s.describe()
		quiet := time.Duration(was.QuietSeconds * float64(time.Second)).Round(time.Second)
		cause := fmt.Errorf("%w: it acknowledged nothing for %v, and the buffer ran out of room", ErrEnded, quiet)
		if b.terminate(b.ctx, s, cause) != nil {
			return
		}
		b.abandoned.Add(1)
		b.dropped[dropAbandoned].Add(uint64(was.Messages))
		b.log.Warn("ended a session to make room, and dropped its messages; to wait longer, raise subscribers.abandon_after or buffer.max_size",
			"client", was.Name, "messages", was.Messages, "quiet_for", quiet)
		b.measureSpaces()
	}
}

// abandonable returns how many bytes on disk wait for the session, or zero if it may
// not be ended yet.
func (s *session) abandonable(outFor time.Duration) (size int64) {
	now, patience := s.b.buf.Now(), s.b.cfg.AbandonAfter
	s.mu.Lock()
	size, members, connected := s.disk, s.members, s.conn != nil
	due := time.Duration(now-s.present) >= min(patience/10, longestGrace)
	if !s.stored {
		patience = min(patience, stuckAfter)
		due = outFor >= patience
	}
	due = due && s.quietFor(now) >= patience
	for i := 0; due && i < len(s.flights); i++ {
		if f := &s.flights[i]; f.queue != "" || f.order != 0 {
			size += int64(f.size) + itemOverhead
		}
	}
	s.mu.Unlock()
	if !due {
		return 0
	}
	for _, sub := range members {
		// A shared subscription's backlog goes with its last member. A queue's stays.
		if g := sub.group; g.entry != nil && (connected || g.readers.Load() == 0) {
			g.mu.Lock()
			size += g.disk
			g.mu.Unlock()
		}
	}
	return size
}
