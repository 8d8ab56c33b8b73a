package status

import (
	"time"
)

const (
	historyStep = 2 // samples to a moment
	historySize = int(time.Hour / (historyStep * sampleEvery))
)

// A Moment is one point of GET /api/v1/history. Its rates are messages a second since
// the moment before.
type Moment struct {
	Time   int64          `json:"time"` // in Unix milliseconds
	Rate   float64        `json:"rate"` // of all ingresses
	Bytes  int64          `json:"buffer_bytes"`
	Egress []EgressMoment `json:"egress,omitempty"`

	SubscribersRate float64 `json:"subscribers_rate,omitempty"`
}

// An EgressMoment is one egress's part of a Moment.
type EgressMoment struct {
	Name    string  `json:"name"`
	Backlog uint64  `json:"backlog"`
	Rate    float64 `json:"rate"`
}

// A history is the last hour, in memory.
type history struct {
	moments []Moment // the oldest first; none is changed once it is here
	samples int
}

func (h *history) add(m Moment) {
	h.samples = (h.samples + 1) % historyStep
	if h.samples == 1 {
		h.moments = append(h.moments[max(0, len(h.moments)+1-historySize):], m)
	}
}

// after returns the moments that followed the one at this time. It looks for that very
// moment, since the wall clock can step back, and without it gives them all.
func (h *history) after(at int64) []Moment {
	i := len(h.moments)
	for i > 0 && h.moments[i-1].Time != at {
		i--
	}
	return append([]Moment{}, h.moments[i:]...)
}

// History returns the last hour, or the part of it that followed a moment.
func (t *Trends) History(after int64) []Moment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.history.after(after)
}
