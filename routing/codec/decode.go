package codec

import (
	"context"
	"fmt"
	"slices"

	"sluice/internal/config"
	"sluice/internal/message"
)

// Decoding is the settings of the rule decode.
type Decoding struct {
	// Format is required: avro, binary, cbor, csv, form, influx, json, kv, msgpack, protobuf,
	// regex or sparkplug.
	Format string `yaml:"format"`
	// Field is what to decode, in a JSON payload. The default is the payload itself.
	Field string `yaml:"field"`
	// Encoding is how Field spells the bytes of a binary format: base64, the default, or hex.
	Encoding string `yaml:"encoding"`
	// Into is the field that gets the result. By default the result replaces the payload, or with
	// Field is added to it.
	Into string `yaml:"into"`

	Schemas

	// Columns names the columns of CSV that has no header.
	Columns []string `yaml:"columns"`
	// Separator stands between cells of CSV, or between pairs of kv. The default is found from
	// the header, or is white space.
	Separator string `yaml:"separator"`
	// Text lists the columns, keys or groups that stay text even if they look like numbers.
	Text []string `yaml:"text"`
	// Pattern is a regular expression with named groups.
	Pattern string `yaml:"pattern"`
	// Precision is the unit of the times in Influx lines: ns, the default, us, ms or s.
	Precision string `yaml:"precision"`
	// Fields are the packed fields of the format binary.
	Fields []PackedField `yaml:"fields"`
	// ByteOrder is big, the default, or little.
	ByteOrder string `yaml:"byte_order"`
	// Rebirth says whether a Sparkplug node is asked for its births when they are in doubt.
	// The default is true.
	Rebirth *bool `yaml:"rebirth"`
}

// A Decoder makes JSON of one format.
type Decoder struct {
	Binary bool // it reads bytes, not text
	Many   bool // it may make several messages of one, or none
	Waits  bool // its error may be a Wait

	// Sessions says that the format is Sparkplug, whose data means what an earlier message
	// declared. Decode is then only a preview, by the last birth that is retained.
	Sessions bool

	decode func(c call, data []byte) ([][]byte, error)
}

// single adapts a format that makes one value of one payload, and needs nothing else.
func single(decode func(data []byte) ([]byte, error)) func(call, []byte) ([][]byte, error) {
	return func(_ call, data []byte) ([][]byte, error) {
		json, err := decode(data)
		return [][]byte{json}, err
	}
}

// NewDecoder returns nil if the format is not known.
func NewDecoder(settings *Decoding, setup Setup) *Decoder {
	f := choose(settings.Format, func(f *format) bool { return f.decoder != nil }, setup.Faults)
	if f == nil {
		return nil
	}
	d, keys := f.decoder(settings, setup), f.decodeKeys
	if !d.Sessions {
		keys = slices.Concat(keys, []string{"field", "into"})
	}
	if d.Binary && settings.Field != "" {
		keys = slices.Concat(keys, []string{"encoding"})
	}
	checkKeys(settings, f.name, keys, setup.Faults)
	return d
}

// Decode returns the JSON values that data holds, which is m's payload or a part of it.
func (d *Decoder) Decode(ctx context.Context, env *Env, m *message.Message, data []byte) ([][]byte, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the payload is over %v, the most that is decoded", config.Size(MaxSize))
	}
	values, err := d.decode(call{env, ctx, m}, data)
	if err != nil {
		return nil, err
	}
	if len(values) == 1 && len(values[0]) > MaxSize {
		return nil, errTooLarge
	}
	return values, nil
}

// A batch gathers the values of a format that makes many.
type batch struct {
	values [][]byte
	size   int
}

func (b *batch) add(json []byte) error {
	b.values, b.size = append(b.values, json), b.size+len(json)
	if len(b.values) > MaxMessages || b.size > MaxSize {
		return errTooLarge
	}
	return nil
}
