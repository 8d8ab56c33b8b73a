package egress

import (
	"cmp"
	"slices"
	"time"
)

// Publishers send in bursts, so a lane has runs of one stream, and a round of lockstep would end at
// the second item of each. The streams of a short span therefore take turns.
const (
	// spanTime bounds how long a span takes to send. The cursor waits for its end, so a crash repeats it.
	spanTime   = 50 * time.Millisecond
	spanRounds = 32
)

// interleave reorders a span at the front of items so that it needs few rounds, each taking about
// roundTime. No item passes one of its own publisher, or of its own topic and key, so a last value
// stays the last. It returns the span's length, or zero if nothing has moved.
func interleave(items []Outgoing, roundTime time.Duration) int {
	if roundTime <= 0 || len(items) < 3 {
		return 0
	}
	type subject struct{ topic, key string }
	rounds, span := min(spanRounds, int(spanTime/roundTime)), items
	free, byPublisher, bySubject := map[streamKey]int{}, map[string]int{}, map[subject]int{}
	for i := range items {
		out := &items[i]
		stream, about := out.stream(), subject{out.Topic, string(out.Key)}
		out.round = max(free[stream], byPublisher[stream.publisher], bySubject[about])
		if out.round >= rounds {
			span = items[:i]
			break
		}
		free[stream], byPublisher[stream.publisher], bySubject[about] = out.round+1, out.round, out.round
	}
	byRound := func(a, b Outgoing) int { return cmp.Compare(a.round, b.round) }
	if slices.IsSortedFunc(span, byRound) {
		return 0
	}
	slices.SortStableFunc(span, byRound)
	return len(span)
}
