package broker

import (
	"slices"
	"strings"
	"time"
)

type dropReason int

const (
	dropQueueFull dropReason = iota
	dropDiskFull
	dropAbandoned
	dropByOperator
	dropExpired
	dropNotRetained
	dropWill
	dropUnreadable
	dropReasons
)

var drops = [dropReasons]struct{ name, warning string }{
	dropQueueFull:   {"queue_full", "dropping messages for a slow or absent subscriber; raise subscribers.max_queued or max_queued_size to keep more"},
	dropDiskFull:    {"disk_full", "dropping messages at QoS 0 for a slow subscriber, as the buffer is short of room; subscribe at QoS 1, or raise buffer.max_size"},
	dropAbandoned:   {"abandoned", ""},
	dropByOperator:  {"session_dropped", ""},
	dropExpired:     {"expired", ""},
	dropNotRetained: {"not_retained", "a message was not retained; raise max_retained or max_retained_size"},
	dropWill:        {"will_refused", "a will could not be published"},
	dropUnreadable:  {"unreadable", "a stored message for a subscriber cannot be read; check the disk"},
}

// drop counts a message that someone will not get, and says so once a minute for each reason.
func (b *Broker) drop(why dropReason, whose string) {
	b.dropped[why].Add(1)
	now, next := b.buf.Now(), b.warned[why].Load()
	if drops[why].warning != "" && now >= next && b.warned[why].CompareAndSwap(next, now+int64(time.Minute)) {
		b.log.Warn(drops[why].warning, "for", strings.ReplaceAll(whose, "\x00", "/"), "so_far", b.dropped[why].Load())
	}
}

// Stats is a snapshot. Its totals count from the last start.
type Stats struct {
	Sessions      int               `json:"sessions"`
	Connected     int               `json:"connected"`
	Subscriptions int               `json:"subscriptions"`
	Shared        int               `json:"shared_subscriptions"`
	Queues        int               `json:"queues"`
	Queued        int               `json:"queued"`       // messages that wait, counted once for each who waits for them
	QueuedBytes   int64             `json:"queued_bytes"` // of those and of the ones in flight
	InFlight      int               `json:"in_flight"`
	Retained      int               `json:"retained"`
	RetainedBytes int64             `json:"retained_bytes"`
	Delivered     uint64            `json:"delivered"`
	Dropped       map[string]uint64 `json:"dropped"` // by reason

	// Fill is the part of the room for backlogs that is in use, by whatever. At 1, and for
	// a tenant that is past its share, Full says that whoever adds to one waits.
	Fill      float64   `json:"fill"`
	Full      bool      `json:"full"`
	Abandoned uint64    `json:"abandoned"`         // sessions that were ended to make room
	Largest   []Session `json:"largest,omitempty"` // the few with most waiting

	AbandonAfterSeconds float64 `json:"abandon_after_seconds"`
}

const largestShown = 5

// Counts is Stats without what takes a look at each session, or at the buffer's state.
func (b *Broker) Counts() Stats {
	b.mu.RLock()
	st := Stats{
		Sessions: len(b.sessions), Connected: b.connected, Subscriptions: int(b.listening.Load()), Shared: len(b.shares), Queues: len(b.queues),
		Delivered: b.delivered.Load(), Dropped: map[string]uint64{}, Abandoned: b.abandoned.Load(),
		Fill: min(b.buf.Fill()/fillBacklog, 1), AbandonAfterSeconds: b.cfg.AbandonAfter.Seconds(),
	}
	b.mu.RUnlock()
	for why := range drops {
		st.Dropped[drops[why].name] = b.dropped[why].Load()
	}
	return st
}

// Stats takes time in proportion to the number of sessions.
func (b *Broker) Stats() Stats {
	st := b.Counts()
	st.Full = b.outOfRoom()
	st.Retained, st.RetainedBytes = b.buf.StateSize(retainedPrefix)
	for s := range b.Sessions {
		st.Queued += s.Messages - s.InFlight
		st.InFlight += s.InFlight
		st.QueuedBytes += s.Bytes
		if i, _ := slices.BinarySearchFunc(st.Largest, s, LargestFirst); s.Messages > 0 && i < largestShown {
			st.Largest = slices.Insert(st.Largest[:min(len(st.Largest), largestShown-1)], i, s)
		}
	}
	return st
}
