//go:build !small

package telemetry

import (
	"errors"
	"fmt"
	"slices"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"

	"sluice/internal/reading"
)

// OTLPMetrics reads an ExportMetricsServiceRequest, and gives a reading for each point.
func OTLPMetrics(data []byte, isJSON bool, sink Sink) error {
	var request metrics.MetricsData
	if err := unmarshal(data, isJSON, &request, sink); err != nil {
		return err
	}
	for _, resource := range request.GetResourceMetrics() {
		m := metricReader{sink: sink, resource: distinct(appendTags(nil, resource.GetResource().GetAttributes()))}
		m.reading.Source = sourceOf(m.resource)
		for _, scope := range resource.GetScopeMetrics() {
			m.scope = distinct(appendTags(nil, scope.GetScope().GetAttributes()))
			m.scope = appendTag(m.scope, "otel.scope.name", scope.GetScope().GetName())
			m.scope = appendTag(m.scope, "otel.scope.version", scope.GetScope().GetVersion())
			for _, metric := range scope.GetMetrics() {
				if err := m.read(metric); err != nil {
					return fmt.Errorf("in the metric %.100q: %w", metric.GetName(), err)
				}
			}
		}
	}
	return nil
}

func appendTag(tags []reading.Tag, name, value string) []reading.Tag {
	if value == "" {
		return tags
	}
	return append(tags, reading.Tag{Name: name, Value: value})
}

// A metricReader has the tags that a point inherits, of which the innermost win.
type metricReader struct {
	sink                    Sink
	resource, scope, metric []reading.Tag
	reading                 reading.Reading
}

type point interface {
	GetAttributes() []*common.KeyValue
	GetTimeUnixNano() uint64
	GetFlags() uint32
}

func (m *metricReader) read(metric *metrics.Metric) error {
	m.reading.Name, m.metric = metric.GetName(), appendTag(m.metric[:0], "unit", metric.GetUnit())
	sum, histogram, exponential := metric.GetSum(), metric.GetHistogram(), metric.GetExponentialHistogram()
	temporality := max(sum.GetAggregationTemporality(), histogram.GetAggregationTemporality(), exponential.GetAggregationTemporality())
	if temporality == metrics.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA {
		m.metric = appendTag(m.metric, "temporality", "delta")
	}
	// A metric is of one kind, and the getters of the others give no points.
	return errors.Join(
		readPoints(m, metric.GetGauge().GetDataPoints(), numberValue),
		readPoints(m, sum.GetDataPoints(), numberValue),
		readPoints(m, histogram.GetDataPoints(), histogramValue),
		readPoints(m, exponential.GetDataPoints(), exponentialValue),
		readPoints(m, metric.GetSummary().GetDataPoints(), summaryValue),
	)
}

func readPoints[P point](m *metricReader, points []P, valueOf func(P) (any, error)) (err error) {
	r := &m.reading
	for _, p := range points {
		r.Tags = distinct(appendTags(append(append(append(r.Tags[:0], m.resource...), m.scope...), m.metric...), p.GetAttributes()))
		if len(r.Tags) > maxTags {
			return errTooManyTags
		}
		r.Time, r.Quality, r.Error = timeOf(p.GetTimeUnixNano(), m.sink), reading.Good, ""
		r.Value, err = valueOf(p)
		switch {
		case p.GetFlags()&uint32(metrics.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK) != 0:
			r.Value, r.Quality = nil, reading.Stale
		case errors.Is(err, ErrTooLarge):
			return err
		case err != nil: // A sender would drop the whole request for a refusal.
			r.Value, r.Quality, r.Error = nil, reading.Bad, err.Error()
		}
		if err := m.sink.Reading(r); err != nil {
			return err
		}
		if with, ok := any(p).(interface{ GetExemplars() []*metrics.Exemplar }); ok {
			if err := m.readExemplars(with.GetExemplars()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *metricReader) readExemplars(exemplars []*metrics.Exemplar) error {
	for _, e := range exemplars {
		tags := appendTags(slices.Clone(m.reading.Tags), e.GetFilteredAttributes())
		tags = appendTag(tags, "trace_id", idOf(e.GetTraceId(), traceIDSize))
		tags = appendTag(tags, "span_id", idOf(e.GetSpanId(), spanIDSize))
		r := reading.Reading{
			Source: m.reading.Source, Name: m.reading.Name + exemplarSuffix, Value: e.GetAsDouble(),
			Time: timeOf(e.GetTimeUnixNano(), m.sink), Tags: distinct(tags),
		}
		if whole, ok := e.GetValue().(*metrics.Exemplar_AsInt); ok {
			r.Value = whole.AsInt
		}
		if err := m.sink.Reading(&r); err != nil {
			return err
		}
	}
	return nil
}

func numberValue(p *metrics.NumberDataPoint) (any, error) {
	switch v := p.GetValue().(type) {
	case *metrics.NumberDataPoint_AsInt:
		return v.AsInt, nil
	case *metrics.NumberDataPoint_AsDouble:
		return v.AsDouble, nil
	}
	return nil, errors.New("the point has no value")
}

func histogramValue(p *metrics.HistogramDataPoint) (any, error) {
	d := distribution{Count: p.GetCount(), Sum: (*number)(p.Sum), Min: (*number)(p.Min), Max: (*number)(p.Max)}
	counts, bounds := p.GetBucketCounts(), p.GetExplicitBounds()
	switch {
	case len(counts) > maxBuckets:
		return nil, errTooManyBuckets
	case len(counts) > 0 && len(counts) != len(bounds)+1:
		return nil, fmt.Errorf("the histogram has %d counts for %d bounds", len(counts), len(bounds))
	}
	for i, count := range counts {
		d.Buckets = append(d.Buckets, explicitBucket(bounds, i, count))
	}
	return d, nil
}

func exponentialValue(p *metrics.ExponentialHistogramDataPoint) (any, error) {
	var sides [2][]bucket
	for side, buckets := range []*metrics.ExponentialHistogramDataPoint_Buckets{p.GetNegative(), p.GetPositive()} {
		if len(buckets.GetBucketCounts()) > maxBuckets {
			return nil, errTooManyBuckets
		}
		for i, count := range buckets.GetBucketCounts() {
			if count > 0 { // OTLP numbers a bucket by its lower bound.
				sides[side] = append(sides[side], exponentialBucket(p.GetScale(), int64(buckets.GetOffset())+int64(i)+1, count))
			}
		}
	}
	var zeros any
	if p.GetZeroCount() > 0 {
		zeros = p.GetZeroCount()
	}
	return distribution{
		Count: p.GetCount(), Sum: (*number)(p.Sum), Min: (*number)(p.Min), Max: (*number)(p.Max),
		Buckets: aroundZero(sides[0], sides[1], p.GetZeroThreshold(), zeros),
	}, nil
}

func summaryValue(p *metrics.SummaryDataPoint) (any, error) {
	if len(p.GetQuantileValues()) > maxBuckets {
		return nil, errTooManyBuckets
	}
	d := distribution{Count: p.GetCount(), Sum: new(number(p.GetSum()))}
	for _, q := range p.GetQuantileValues() {
		d.Quantiles = append(d.Quantiles, quantile{number(q.GetQuantile()), number(q.GetValue())})
	}
	return d, nil
}
