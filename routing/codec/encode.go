package codec

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

// Encoding is the settings of a destination's encode.
type Encoding struct {
	// Format is required: avro, protobuf, json, cloudevents or sparkplug.
	Format string `yaml:"format"`

	Schemas

	// Subject is the schema's name in the registry: topic for TOPIC-value, which is the default;
	// record for the record's full name; topic_record for TOPIC-RECORD; or any other name as it is.
	Subject string `yaml:"subject"`
	// Register adds the schema to the registry if that lacks it. The default is false.
	Register bool `yaml:"register"`
	// Strict makes a dead letter of a payload with a field that the schema lacks. By default
	// the field is left out.
	Strict bool `yaml:"strict"`

	// Type and Source are a CloudEvent's. The defaults are sluice.message and /sluice/SITE.
	Type   string `yaml:"type"`
	Source string `yaml:"source"`
	// Mode is where a CloudEvent's attributes go: structured, the default, for a JSON envelope;
	// kafka or http for that binding's headers.
	Mode string `yaml:"mode"`

	// Types maps the names of Sparkplug metrics to their types. The default is the last birth's.
	Types map[string]string `yaml:"types"`
}

// An encodeFunc replaces fields of c.message, and never writes to what they point at.
type encodeFunc func(c call, topic string) error

// An Encoder makes one format of JSON.
type Encoder struct {
	Format string
	encode encodeFunc
}

// NewEncoder returns nil if the format is not known.
func NewEncoder(settings *Encoding, setup Setup) *Encoder {
	f := choose(settings.Format, func(f *format) bool { return f.encoder != nil }, setup.Faults)
	if f == nil {
		return nil
	}
	checkKeys(settings, f.name, f.encodeKeys, setup.Faults)
	return &Encoder{f.name, f.encoder(settings, setup)}
}

// Encode returns m as a destination is to get it under a topic, spelled as that has it. A message
// that clears a value stays as it is.
func (e *Encoder) Encode(ctx context.Context, env *Env, m *message.Message, topic string) (*message.Message, error) {
	if m.Clears() {
		return m, nil
	}
	encoded := *m
	if err := e.encode(call{env, ctx, &encoded}, topic); err != nil {
		return nil, fmt.Errorf("encode: %w", err)
	}
	return &encoded, nil
}

// parseJSON checks all of a payload, less what editors and C firmware put around text.
func parseJSON(payload []byte) (gjson.Result, error) {
	text := strings.Trim(strings.TrimPrefix(message.Borrow(payload), byteOrderMark), padding)
	if len(text) > MaxSize {
		return gjson.Result{}, errTooLarge
	}
	if nestsDeeper(text, 2*MaxDepth) { // gjson validates by recursion
		return gjson.Result{}, fmt.Errorf("the payload is nested more than %d deep", 2*MaxDepth)
	}
	if err := checkText(payload); err != nil {
		return gjson.Result{}, err
	}
	if !gjson.Valid(text) {
		return gjson.Result{}, explainJSON(text)
	}
	return gjson.Parse(text), nil
}

func nestsDeeper(text string, limit int) bool {
	quoted := false
	for i, depth := 0, 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
			if depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

// A misfit is a value that its schema does not allow. Its path grows as the error is passed up.
type misfit struct {
	path    string
	problem string
}

func (m *misfit) Error() string { return fmt.Sprintf("payload%.200s %s", m.path, m.problem) }

func misfitf(format string, args ...any) error { return &misfit{problem: fmt.Sprintf(format, args...)} }

// inside puts a step before the path of a misfit.
func inside(step string, err error) error {
	if m, ok := errors.AsType[*misfit](err); ok {
		m.path = step + m.path
	}
	return err
}

const notInSchema = "is not in the schema; remove it with a rule, or leave out strict"
