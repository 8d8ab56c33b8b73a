package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/internal/broker"
)

// roomNotice is the part of the subscribers' room from which status warns.
const roomNotice = 0.5

func (all *findings) ofSubscribers(subs broker.Stats) {
	room := Finding{
		Level: Warning, Part: "subscribers", Cause: holdersOfRoom(subs),
		What: fmt.Sprintf("%.0f%% of the room for subscribers is in use, and their publishers will wait once it is full", 100*subs.Fill),
		Advice: fmt.Sprintf("let those subscribers catch up, end them with `sluice sessions drop`, or raise buffer.max_size; "+
			"with no room, a session that has acknowledged nothing for %v (subscribers.abandon_after) is ended", seconds(subs.AbandonAfterSeconds)),
	}
	if subs.Full {
		room.Level, room.What = Fault, "there is no room for subscribers, so their publishers wait"
	}
	all.add(subs.Fill >= roomNotice && room.Cause != "" || subs.Full && (room.Cause != "" || subs.Fill >= 1), room)
}

func holdersOfRoom(subs broker.Stats) string {
	var holders []string
	for _, s := range subs.Largest {
		holders = append(holders, Owed(s))
	}
	if subs.Retained > 0 {
		holders = append(holders, fmt.Sprintf("%s take %s", count(subs.Retained, "retained message"), humanize.IBytes(uint64(subs.RetainedBytes))))
	}
	return strings.Join(holders, "; ")
}

// Owed says in a clause what waits for a session.
func Owed(s broker.Session) string {
	state := "connected"
	if !s.Connected {
		state = "not connected"
	}
	if s.QuietSeconds >= 10 {
		state += fmt.Sprintf(", quiet for %v", seconds(s.QuietSeconds))
	}
	return fmt.Sprintf("%s (%s) has %s waiting, of %s", s.Label(), state, count(s.Messages, "message"), humanize.IBytes(uint64(s.Bytes)))
}

func seconds(n float64) time.Duration {
	return time.Duration(n * float64(time.Second)).Round(time.Second)
}
