// Package telemetry reads what collectors push: OTLP, Prometheus remote write, Influx lines and
// ONAP VES. Measurements become readings, and logs and events become JSON.
//
// It knows nothing of HTTP or of storage. Its time is linear in what it reads and what it gives
// its Sink, so a Sink that limits the second bounds both. An error names the fault, or is the Sink's.
package telemetry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/internal/reading"
	"sluice/routing/codec"
)

// A Sink takes what one request holds, in order. It only borrows its arguments.
type Sink interface {
	Reading(r *reading.Reading) error
	// Event takes JSON that is no measurement. Its topic is made as a reading's is.
	Event(source, name string, payload []byte) error
	// Reserve waits until the reader may use this many more bytes.
	Reserve(bytes int) error
	// Arrived is the time of whatever has none of its own.
	Arrived() time.Time
}

// Errors that wrap these are not for a fault in the request's syntax.
var (
	ErrTooLarge = errors.New("the request is too large")
	ErrLeftOut  = errors.New("this is the small build of Sluice, which leaves out OTLP; use the full one")
)

const (
	// unknownSource is the source of what does not say where it is from.
	unknownSource = "unknown"
	// exemplarSuffix follows a metric's name in the reading of one of its exemplars.
	exemplarSuffix = "/exemplar"

	maxTags  = 1024 // of one point
	maxDepth = 64
)

var errTooManyTags = fmt.Errorf("%w: a point has more than %d labels or attributes", ErrTooLarge, maxTags)

// distinct sorts tags by name, and keeps the last of those that share one.
func distinct(tags []reading.Tag) []reading.Tag {
	slices.SortStableFunc(tags, func(a, b reading.Tag) int { return strings.Compare(a.Name, b.Name) })
	kept := tags[:0]
	for i, tag := range tags {
		if i+1 == len(tags) || tags[i+1].Name != tag.Name {
			kept = append(kept, tag)
		}
	}
	return kept
}

// sourceIn returns the value of the first of these tags that has one.
func sourceIn(tags []reading.Tag, names ...string) string {
	for _, name := range names {
		for _, tag := range tags {
			if tag.Name == name && tag.Value != "" {
				return tag.Value
			}
		}
	}
	return unknownSource
}

// Influx reads line protocol, whose times have this precision.
func Influx(data []byte, precision string, sink Sink) error {
	if !slices.Contains([]string{"ns", "us", "ms", "s"}, precision) {
		return fmt.Errorf("the precision must be ns, us, ms or s, not %.20q", precision)
	}
	if err := sink.Reserve(len(data)); err != nil { // for the codec's copy
		return err
	}
	return codec.ReadInflux(data, precision, sink.Arrived(), sink.Reading)
}
