package snmp

import (
	"errors"
	"math"
	"time"

	wire "sluice/internal/wire/snmp"
	"sluice/tls"
)

const (
	timeWindow = 150     // seconds, as RFC 3414 section 3.2 has it
	maxEngines = 1 << 16 // whose clocks are remembered; one more displaces another
)

var errStale = errors.New("a version 3 packet is outside its time window, so may be a recording; if its sender does not count its restarts, set ignore_time for the user")

// A clock is an engine's count of its restarts, and the time since the last.
type clock struct {
	boots, seconds uint32 // as last heard
	heard          time.Time
}

// ownClock counts restarts by the date, which needs no state and outlives a disk.
func ownClock() clock {
	seconds := tls.Now().Unix() - time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC).Unix()
	return clock{boots: uint32(min(max(seconds, 1), math.MaxInt32-1)), heard: time.Now()}
}

func (c clock) now() int64 { return int64(c.seconds) + int64(time.Since(c.heard)/time.Second) }

// A sender is an engine as one user speaks for it, so that no user can set another's clock.
type sender struct{ user, engine string }

// timely reports whether an authenticated packet is recent. An inform goes by this
// engine's clock, and a trap by its sender's, which is learnt from its packets.
func (s *Server) timely(m *wire.Message) bool {
	said := clock{m.Boots, m.Seconds, time.Now()}
	if m.Engine == s.engine {
		ahead := int64(said.seconds) - s.clock.now()
		return said.boots == s.clock.boots && max(ahead, -ahead) <= timeWindow
	}
	from := sender{m.User, m.Engine}
	last, known := s.senders[from]
	if known && (said.boots < last.boots || said.boots == last.boots && said.seconds <= last.seconds) {
		return said.boots == last.boots && int64(said.seconds) >= last.now()-timeWindow
	}
	if !known && len(s.senders) == maxEngines {
		for other := range s.senders {
			delete(s.senders, other)
			break
		}
	}
	s.senders[from] = said
	return true
}
