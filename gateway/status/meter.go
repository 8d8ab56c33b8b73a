package status

import (
	"cmp"
	"time"
)

const (
	sampleEvery = time.Second
	sampleSpan  = 10
	fillingSpan = 60 // the lanes shrink a segment at a time
)

// A meter says how fast a count has been changing, over its last few samples.
type meter struct {
	span int // how many steps it keeps; sampleSpan if zero

	samples []sample
}

type sample struct {
	at    time.Time
	count float64
}

func (m *meter) add(at time.Time, count uint64) {
	m.samples = append(m.samples[max(0, len(m.samples)-cmp.Or(m.span, sampleSpan)):], sample{at, float64(count)})
}

// addTotal is add for a count that only rises, unless a reload begins it again.
func (m *meter) addTotal(at time.Time, total uint64) {
	if len(m.samples) > 0 && m.samples[len(m.samples)-1].count > float64(total) {
		m.reset()
	}
	m.add(at, total)
}

func (m *meter) reset() {
	m.samples = nil
}

// rate is the change in a second, or zero before there are two samples.
func (m *meter) rate() float64 {
	return slope(m.samples)
}

// recent is rate over the last few steps alone.
func (m *meter) recent(steps int) float64 {
	return slope(m.samples[max(0, len(m.samples)-steps-1):])
}

// fall is rate since the count was highest, so that a burst does not hide the drain
// that follows it. One step down is not yet a trend.
func (m *meter) fall() float64 {
	peak := 0
	for i, s := range m.samples {
		if s.count > m.samples[peak].count {
			peak = i
		}
	}
	if peak+2 >= len(m.samples) {
		peak = 0
	}
	return slope(m.samples[peak:])
}

func slope(samples []sample) float64 {
	if len(samples) < 2 {
		return 0
	}
	first, last := samples[0], samples[len(samples)-1]
	return (last.count - first.count) / max(last.at.Sub(first.at), sampleEvery).Seconds()
}

// meters are kept by the name of what they measure.
type meters map[string]*meter

// of returns an empty meter for a part that has not been sampled yet.
func (all meters) of(name string) *meter {
	if m := all[name]; m != nil {
		return m
	}
	return new(meter)
}

// keep returns a meter for each of the parts, and forgets those of any others.
func keep[V any](all meters, parts map[string]V) meters {
	kept := make(meters, len(parts))
	for name := range parts {
		kept[name] = all.of(name)
	}
	return kept
}
