package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/message"
	"sluice/internal/reading"
)

// staleMarker is the NaN with which Prometheus says that a series has ended.
const staleMarker = 0x7ff0000000000002

// The fields of remote write's TimeSeries.
const (
	seriesLabel = iota + 1
	seriesSample
	seriesExemplar
	seriesHistogram
)

// RemoteWrite reads a WriteRequest of Prometheus's remote write 1.0, after decompression.
func RemoteWrite(data []byte, sink Sink) error {
	const requestSeries = 1
	var r reading.Reading
	request := fields{rest: data}
	for request.next() {
		if request.number != requestSeries {
			continue
		}
		series := request.bytes()
		if request.err != nil {
			break
		}
		if err := readSeries(series, &r, sink); err != nil {
			return err
		}
	}
	return request.err
}

// readSeries uses r again for each point. The labels may come after the points.
func readSeries(data []byte, r *reading.Reading, sink Sink) (err error) {
	r.Tags, err = appendLabels(r.Tags[:0], data)
	if err != nil {
		return err
	}
	r.Tags = distinct(r.Tags)
	at := slices.IndexFunc(r.Tags, func(tag reading.Tag) bool { return tag.Name == "__name__" })
	if at < 0 {
		return errors.New("a series has no label __name__")
	}
	r.Name, r.Source = r.Tags[at].Value, sourceIn(r.Tags, "instance", "job")
	r.Tags = slices.Delete(r.Tags, at, at+1)
	series := fields{rest: data}
	for series.next() {
		point := r
		switch series.number {
		case seriesSample:
			err = readSample(series.bytes(), 1, r)
		case seriesHistogram:
			err = readNativeHistogram(series.bytes(), r)
		case seriesExemplar:
			point, err = readExemplar(series.bytes(), *r)
		default:
			continue
		}
		if err := cmp.Or(series.err, err); err != nil {
			return fmt.Errorf("in the series %.100q: %w", r.Name, err)
		}
		if err := sink.Reading(point); err != nil {
			return err
		}
	}
	return series.err
}

// appendLabels reads those of a series or an exemplar. They are borrowed from data.
func appendLabels(tags []reading.Tag, data []byte) ([]reading.Tag, error) {
	all := fields{rest: data}
	for all.next() {
		if all.number != seriesLabel {
			continue
		}
		var tag reading.Tag
		label := fields{rest: all.bytes()}
		for label.next() {
			switch label.number {
			case 1:
				tag.Name = message.Borrow(label.bytes())
			case 2:
				tag.Value = message.Borrow(label.bytes())
			}
		}
		if label.err != nil {
			return nil, label.err
		}
		if len(tags) == maxTags {
			return nil, errTooManyTags
		}
		tags = append(tags, tag)
	}
	return tags, all.err
}

// readSample reads a value that has this field number, and a time that has the next.
func readSample(data []byte, valueField protowire.Number, r *reading.Reading) error {
	var value float64
	var millis uint64
	sample := fields{rest: data}
	for sample.next() {
		switch sample.number {
		case valueField:
			value = sample.double()
		case valueField + 1:
			millis = sample.varint()
		}
	}
	r.Value = value
	return cmp.Or(sample.err, stamp(r, millis, value))
}

// stamp sets a reading's time, and its quality by a value that may be the stale marker.
func stamp(r *reading.Reading, millis uint64, value float64) error {
	r.Time, r.Quality = time.UnixMilli(int64(millis)), reading.Good
	if math.Float64bits(value) == staleMarker {
		r.Value, r.Quality = nil, reading.Stale
	}
	if year := r.Time.UTC().Year(); year < 0 || year > 9999 {
		return fmt.Errorf("the timestamp %d is not in milliseconds", int64(millis))
	}
	return nil
}

func readExemplar(data []byte, series reading.Reading) (_ *reading.Reading, err error) {
	series.Name += exemplarSuffix
	series.Tags, err = appendLabels(slices.Clone(series.Tags), data)
	series.Tags = distinct(series.Tags)
	return &series, cmp.Or(err, readSample(data, 2, &series))
}

// customSchema marks a native histogram that lists its own bounds.
const customSchema = -53

// A nativeSide is the negative or the positive buckets of a native histogram. They lie in spans,
// and have whole counts, each given as a difference from the last, or else fractional ones.
type nativeSide struct {
	spans          [][]byte
	deltas, floats []uint64
}

// read takes the side's spans, deltas or floats, as which is 0, 1 or 2.
func (s *nativeSide) read(f *fields, which protowire.Number) {
	switch which {
	case 0:
		s.spans = append(s.spans, f.bytes())
		if len(s.spans) > maxBuckets {
			f.err = errTooManyBuckets
		}
	case 1:
		s.deltas = f.repeated(s.deltas, protowire.VarintType)
	default:
		s.floats = f.repeated(s.floats, protowire.Fixed64Type)
	}
}

var errSpans = errors.New("a histogram's spans do not match its buckets")

// buckets leaves out the empty ones.
func (s *nativeSide) buckets(schema int32, bounds []float64) (all []bucket, _ error) {
	var index, whole int64
	taken, total := 0, max(len(s.deltas), len(s.floats))
	for _, data := range s.spans {
		var length uint64
		span := fields{rest: data}
		for span.next() {
			switch span.number {
			case 1:
				index += protowire.DecodeZigZag(span.varint())
			case 2:
				length = span.varint()
			}
		}
		if span.err != nil || length > uint64(total-taken) {
			return nil, errSpans
		}
		for range length {
			var count any
			if len(s.floats) == total {
				count = number(math.Float64frombits(s.floats[taken]))
			} else {
				whole += protowire.DecodeZigZag(s.deltas[taken])
				count = uint64(whole)
			}
			switch {
			case whole < 0 || schema == customSchema && (index < 0 || index > int64(len(bounds))):
				return nil, errSpans
			case isZero(count):
			case schema == customSchema:
				all = append(all, explicitBucket(bounds, int(index), count))
			default:
				all = append(all, exponentialBucket(schema, index, count))
			}
			index++
			taken++
		}
	}
	if taken != total {
		return nil, errSpans
	}
	return all, nil
}

func isZero(count any) bool { return count == uint64(0) || count == number(0) }

func readNativeHistogram(data []byte, r *reading.Reading) error {
	var (
		count, zeros       any = uint64(0), uint64(0)
		sum, threshold     float64
		schema             int32
		millis             uint64
		negative, positive nativeSide
		custom             []uint64
	)
	h := fields{rest: data}
	for h.next() {
		switch h.number {
		case 1:
			count = h.varint()
		case 2:
			count = number(h.double())
		case 3:
			sum = h.double()
		case 4:
			schema = int32(protowire.DecodeZigZag(h.varint()))
		case 5:
			threshold = h.double()
		case 6:
			zeros = h.varint()
		case 7:
			zeros = number(h.double())
		case 8, 9, 10:
			negative.read(&h, h.number-8)
		case 11, 12, 13:
			positive.read(&h, h.number-11)
		case 15:
			millis = h.varint()
		case 16:
			custom = h.repeated(custom, protowire.Fixed64Type)
		}
	}
	bounds := make([]float64, len(custom))
	for i, bits := range custom {
		bounds[i] = math.Float64frombits(bits)
	}
	below, belowErr := negative.buckets(schema, bounds)
	above, aboveErr := positive.buckets(schema, bounds)
	if isZero(zeros) {
		zeros = nil
	}
	r.Value = distribution{Count: count, Sum: new(number(sum)), Buckets: aroundZero(below, above, threshold, zeros)}
	return cmp.Or(h.err, belowErr, aboveErr, stamp(r, millis, sum))
}
