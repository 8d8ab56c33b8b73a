package codec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/influxdata/line-protocol/v2/lineprotocol"

	"sluice/internal/reading"
)

var precisions = map[string]lineprotocol.Precision{
	"ns": lineprotocol.Nanosecond, "us": lineprotocol.Microsecond, "ms": lineprotocol.Millisecond, "s": lineprotocol.Second,
}

var influxFormat = &format{name: "influx", decodeKeys: []string{"precision"}, decoder: func(s *Decoding, setup Setup) *Decoder {
	precision := cmp.Or(s.Precision, "ns")
	setup.Faults.At("precision").OneOf(precision, "ns", "us", "ms", "s")
	return &Decoder{Many: true, decode: func(c call, data []byte) ([][]byte, error) {
		var all batch
		err := ReadInflux(data, precision, time.Unix(0, c.message.Time), func(r *reading.Reading) error { return all.add(r.AppendJSON(nil)) })
		return all.values, err
	}}
}}

const maxInfluxTags = 256

// ReadInflux visits a reading for each field of each line, whose source is the measurement. The
// precision is ns, us, ms or s, and a line with no time has the one given.
func ReadInflux(data []byte, precision string, arrived time.Time, visit func(*reading.Reading) error) error {
	text, _, err := lineOf(data)
	if err != nil {
		return err
	}
	for d := lineprotocol.NewDecoderWithBytes([]byte(text)); d.Next(); {
		readings, err := readInfluxLine(d, precisions[precision], arrived)
		if fault, ok := errors.AsType[*lineprotocol.DecodeError](err); ok {
			return fmt.Errorf("at line %d, column %d: %w", fault.Line, fault.Column, fault.Err)
		}
		if err != nil {
			return err
		}
		for i := range readings {
			if err := visit(&readings[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func readInfluxLine(d *lineprotocol.Decoder, precision lineprotocol.Precision, arrived time.Time) (all []reading.Reading, _ error) {
	measurement, err := d.Measurement()
	if err != nil {
		return nil, err
	}
	one := reading.Reading{Source: string(measurement)}
	for {
		name, value, err := d.NextTag()
		if err != nil {
			return nil, err
		}
		if name == nil {
			break
		}
		if len(one.Tags) == maxInfluxTags || slices.ContainsFunc(one.Tags, func(t reading.Tag) bool { return t.Name == string(name) }) {
			return nil, fmt.Errorf("a line of %.40q has the tag %.40q twice, or more than %d tags", one.Source, name, maxInfluxTags)
		}
		one.Tags = append(one.Tags, reading.Tag{Name: string(name), Value: string(value)})
	}
	for {
		name, value, err := d.NextField()
		if err != nil {
			return nil, err
		}
		if name == nil {
			break
		}
		if len(all) == MaxMessages {
			return nil, errTooLarge
		}
		one.Name, one.Value = string(name), value.Interface()
		all = append(all, one)
	}
	when, err := d.Time(precision, time.Time{})
	if when.IsZero() {
		when = arrived
	}
	for i := range all {
		all[i].Time = when
	}
	return all, err
}
