package egress

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

// A receiver that is no Ledger cannot tell that two hubs have sent it one message. So when an
// edge leaves a live hub, the hub hands back what it has yet to deliver: it suspends the loop,
// finds where the loop has got to in that edge's messages, and makes the rest void. The edge
// still has them, and gives them to the next hub. The loop passes over void messages:
//
//	egress/"NAME"/void/LANE/SENDER   a run of the edge's, and the last record here that is void

// A senderRun is the messages that one edge stored between two of its starts.
type senderRun struct {
	sender string
	run    uint64
}

// voids has the sequence number of the last void record of each senderRun.
type voids map[senderRun]uint64

func (ln *lane) voidPrefix() string { return stored(ln.loop.opts.Name, "void/"+ln.id.String()+"/") }

// loadVoids leaves out those that the cursor has passed.
func (ln *lane) loadVoids() (voids, error) {
	all, prefix, at := voids{}, ln.voidPrefix(), ln.cursor.Position().Seq()
	return all, ln.buffer.Scan(prefix, func(key string, value []byte) error {
		f := message.Fields{Rest: value}
		run, last := f.Uint64(), f.Uvarint()
		if last >= at {
			all[senderRun{strings.Clone(key[len(prefix):]), run}] = last
		}
		return nil
	})
}

func (v voids) cover(m *message.Message, seq uint64) bool {
	return len(v) > 0 && edgeHas(m) && seq <= v[senderRun{m.Hop.Sender, m.Hop.Mark.Run}]
}

// edgeHas reports whether a message's edge would send it again in its turn.
func edgeHas(m *message.Message) bool { return !m.Hop.OutOfOrder && m.Retry == 0 }

// excludes reports whether other egresses alone need a message.
func excludes(hop *message.Hop, egress string) bool {
	return len(hop.Only) > 0 && !hop.OutOfOrder && !slices.Contains(hop.Only, egress)
}

// CanHandBack reports whether the loop's messages may be made void. A Ledger has no need of
// that, and another site may have been promised them. It is false until a session has shown which.
func (l *Loop) CanHandBack() bool { return l.canHandBack.Load() }

// A Suspension keeps a loop from delivering. Callers that overlap share one, and so
// the lanes are read once however many edges leave.
type Suspension struct {
	loop    *Loop
	idle    <-chan struct{} // closed once nothing is in flight
	holders int             // guarded by Loop.mu

	turn     chan struct{} // whoever holds it owns searches
	searches [message.Lanes]*search
}

// A search reads a lane on from its cursor.
type search struct {
	reader *buffer.Reader
	voids  voids
	first  map[senderRun]uint64 // the place of the first message that is still to be sent
}

// Suspend returns once nothing is in flight. Unless it fails, the caller must Resume.
func (l *Loop) Suspend(ctx context.Context) (*Suspension, error) {
	l.mu.Lock()
	if l.suspension == nil {
		l.suspension = &Suspension{loop: l, idle: l.epoch.ended, turn: make(chan struct{}, 1)}
		l.epoch.end()
	}
	s := l.suspension
	s.holders++
	l.mu.Unlock()
	if err := await(ctx, s.idle); err != nil {
		s.Resume()
		return nil, err
	}
	return s, nil
}

// Resume lets the loop go on, once every holder has called it.
func (s *Suspension) Resume() {
	l := s.loop
	l.mu.Lock()
	s.holders--
	last := s.holders == 0
	if last {
		l.suspension = nil
		l.epoch.end()
	}
	l.mu.Unlock()
	for id := 0; last && id < len(s.searches); id++ {
		if s.searches[id] != nil {
			s.searches[id].reader.Close()
		}
	}
}

// FirstUnsent returns the place of the first message of an edge's run that the loop has yet to deliver.
func (s *Suspension) FirstUnsent(ctx context.Context, id message.Lane, sender string, run uint64) (place uint64, found bool, err error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return 0, false, ctx.Err()
	}
	if s.searches[id] == nil {
		ln := s.loop.lanes[id]
		known, err := ln.loadVoids()
		if err != nil {
			return 0, false, err
		}
		s.searches[id] = &search{ln.cursor.Reader(), known, map[senderRun]uint64{}}
	}
	for m, at := new(message.Message), s.searches[id]; ctx.Err() == nil; {
		if place, found := at.first[senderRun{sender, run}]; found {
			return place, true, nil
		}
		record, more, err := at.reader.Next(m)
		if err != nil || !more {
			return 0, false, err
		}
		hop := &m.Hop
		_, known := at.first[senderRun{hop.Sender, hop.Mark.Run}]
		if !known && edgeHas(m) && !at.voids.cover(m, record.Seq) && !excludes(hop, s.loop.opts.Name) {
			at.first[senderRun{strings.Clone(hop.Sender), hop.Mark.Run}] = hop.Mark.Place
		}
	}
	return 0, false, ctx.Err()
}

// Void stages that the loop is to pass over all that a lane now holds of an edge's run. The
// same commit must make the hub ask for those messages again, and be synced before Resume.
func (s *Suspension) Void(batch *buffer.Batch, id message.Lane, sender string, run uint64) {
	ln := s.loop.lanes[id]
	batch.Put(ln.voidPrefix()+sender, binary.AppendUvarint(binary.LittleEndian.AppendUint64(nil, run), ln.cursor.Last()))
}
