package status

import (
	"testing"
	"time"

	"sluice/egress"
)

func TestOnlyABacklogThatKeepsGrowingWillFillTheBuffer(t *testing.T) {
	var trends Trends
	var messages int64
	now := time.Now()
	nextSecond := func(arrivals int64) (fullSeconds float64) {
		now, messages = now.Add(time.Second), messages+arrivals
		s := &Status{
			Buffer: Buffer{RoomBytes: 700_000 - 1000*messages, Lanes: map[string]Lane{"normal": {Bytes: 1000 * messages}}},
			Egress: map[string]Egress{"archive": {Status: egress.Status{Paused: true, Backlog: uint64(messages)}}},
		}
		trends.observe(now, s)
		trends.Complete(s)
		return s.Buffer.FullSeconds
	}
	nextSecond(0)
	if got := nextSecond(1); got != 0 {
		t.Errorf("one message fills it in %v s", got)
	}
	if got := nextSecond(1); got != 698 {
		t.Errorf("a kilobyte a second fills it in %v s", got)
	}
}
