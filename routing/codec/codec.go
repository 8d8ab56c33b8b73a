// Package codec turns payloads of many formats into JSON, and JSON into others.
//
// It guarantees that whole numbers of 64 bits and bytes stay exact, that time and memory are linear
// below the stated limits, and that an error says where in the payload the fault is. An error is
// the message's own fault unless it is a Wait. All that it compiles is safe for concurrent use.
package codec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
)

// The limits on one payload.
const (
	MaxSize     = 16 << 20 // before it is decoded, and after
	MaxDepth    = 32
	MaxMessages = 100_000
)

var (
	errTooLarge = fmt.Errorf("the result is over %v, or over %d messages", config.Size(MaxSize), MaxMessages)
	errTooDeep  = fmt.Errorf("values are nested more than %d deep", MaxDepth)
	errShort    = errors.New("the payload ends too soon")
)

// at says where in a payload a fault is.
func at(offset int, err error) error { return fmt.Errorf("at byte %d: %w", offset, err) }

// A format is all that the rest of Sluice knows of one. A function is nil for a direction
// that it lacks, and both are for a format that this build leaves out.
type format struct {
	name string

	decodeKeys []string // of Decoding, besides those that every format takes
	decoder    func(*Decoding, Setup) *Decoder

	encodeKeys []string
	encoder    func(*Encoding, Setup) encodeFunc
}

// catalog is the one list of formats.
var catalog = []*format{
	avroFormat, binaryFormat, cborFormat, cloudEventsFormat, csvFormat, formFormat, influxFormat,
	jsonFormat, keyValueFormat, messagePackFormat, protobufFormat, regexFormat, sparkplugFormat,
}

// Setup is what a codec is compiled with.
type Setup struct {
	Faults config.Faults // stands at the codec's settings
	// ReadFile is the only way in which a codec may read a schema.
	ReadFile func(path string) ([]byte, error)
}

// choose returns the format with this name, if it works in the direction wanted.
func choose(name string, works func(*format) bool, f config.Faults) *format {
	var names []string
	for _, known := range catalog {
		named := strings.EqualFold(strings.TrimSpace(name), known.name)
		switch {
		case named && works(known):
			return known
		case named && known.decoder == nil && known.encoder == nil:
			f.At("format").Addf("this small build of Sluice leaves out the format %s; use one that was built without -tags small", known.name)
			return nil
		case works(known):
			names = append(names, known.name)
		}
	}
	if name == "" {
		f.Addf("there is no format; add one of %s", strings.Join(names, ", "))
	} else {
		f.At("format").OneOf(name, names...)
	}
	return nil
}

// checkKeys refuses the settings that a format would ignore.
func checkKeys[S any](settings *S, name string, allowed []string, f config.Faults) {
	for _, key := range config.Diff(settings, new(S)) {
		key = key[:strings.IndexAny(key+".", ".[")]
		if key != "format" && !slices.Contains(allowed, key) {
			f.At(key).Addf("the format %s has no use for this; remove it", name)
		}
	}
}

// An Env is what codecs may use of a running site. With a nil function, the site has no such thing.
type Env struct {
	// Load and Save keep what a registry has answered. Save returns once that is on disk.
	Load func(key string) (value []byte, found bool, err error)
	Save func(ctx context.Context, key string, value []byte) error
	// Retained returns the payload that is retained under a topic, or nil.
	Retained func(topic string) ([]byte, error)

	// Trial says that nothing will be sent, so encoding registers no schema and needs no id.
	Trial bool
}

// Lookup returns the payload that is retained under a topic, or nil. Its error is a Wait.
func (e *Env) Lookup(topic string) ([]byte, error) {
	if e.Retained == nil {
		return nil, nil
	}
	payload, err := e.Retained(topic)
	if err != nil {
		return nil, &Wait{fmt.Errorf("reading a retained message: %w", err)}
	}
	return payload, nil
}

// A Wait is an error that is no fault of the message, which is to be tried again later.
type Wait struct{ Cause error }

func (w *Wait) Error() string { return w.Cause.Error() }
func (w *Wait) Unwrap() error { return w.Cause }

// MustWait reports whether an error is a Wait.
func MustWait(err error) bool {
	_, waits := errors.AsType[*Wait](err)
	return waits
}

// A call is one message on its way through a codec.
type call struct {
	*Env
	ctx     context.Context
	message *message.Message
}
