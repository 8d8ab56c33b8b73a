// Package reading is the one form of a measurement, whichever source or codec it comes from, so
// that one set of rules serves them all. A message holds one reading, as JSON.
package reading

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// ContentType is that of an encoded reading.
const ContentType = "application/json"

// A Quality says how far a value can be trusted.
type Quality uint8

// The qualities.
const (
	Good      Quality = iota
	Uncertain         // the source doubts it
	Bad               // the point could not be read
	Stale             // the source no longer gives the point
)

func (q Quality) String() string { return [...]string{"good", "uncertain", "bad", "stale"}[q] }

// The marks of a counter whose value cannot be subtracted from its last.
const (
	Reset = "reset"
	Wrap  = "wrap"
)

// A Tag says more about a point, such as its unit or its row in a table.
type Tag struct{ Name, Value string }

// A Reading is the value of one point of one source, at one time.
type Reading struct {
	Source, Name string
	// Value is anything that encoding/json can write, or nil if there is none.
	Value   any
	Time    time.Time // the source's own, where it has one
	Quality Quality
	Tags    []Tag // no two have one name

	// These are left out if empty.
	Text    string // the value's name, if it is one of an enumeration
	Counter string // Reset or Wrap
	Error   string // why the quality is not good
}

// Topic returns INGRESS/SOURCE/NAME, with _ for each character that a topic cannot have.
func (r *Reading) Topic(ingress string) string {
	return strings.Map(func(c rune) rune {
		if c == '+' || c == '#' || unicode.IsControl(c) {
			return '_'
		}
		return c
	}, ingress+"/"+r.Source+"/"+r.Name)
}

// AppendJSON appends the reading. A number that JSON lacks is written as the text "NaN", "+Inf" or
// "-Inf". A value that cannot be written at all makes the reading bad, so there is no error.
func (r *Reading) AppendJSON(to []byte) []byte {
	to = AppendString(append(to, `{"source":`...), r.Source)
	to = AppendString(append(to, `,"name":`...), r.Name)
	quality, fault := r.Quality, r.Error
	to, err := AppendValue(append(to, `,"value":`...), r.Value)
	if err != nil {
		to, quality, fault = append(to, "null"...), Bad, err.Error()
	}
	to = r.Time.UTC().AppendFormat(append(to, `,"time":"`...), time.RFC3339Nano)
	to = append(append(append(to, `","quality":"`...), quality.String()...), '"')
	for i, tag := range r.Tags {
		if i == 0 {
			to = append(to, `,"tags":{`...)
		}
		to = append(AppendString(append(AppendString(to, tag.Name), ':'), tag.Value), ',')
	}
	if len(r.Tags) > 0 {
		to[len(to)-1] = '}'
	}
	for _, field := range [...]Tag{{`,"text":`, r.Text}, {`,"counter":`, r.Counter}, {`,"error":`, fault}} {
		if field.Value != "" {
			to = AppendString(append(to, field.Name...), field.Value)
		}
	}
	return append(to, '}')
}

// AppendValue appends a value as a reading has it. After an error it has appended nothing.
func AppendValue(to []byte, value any) ([]byte, error) {
	switch v := value.(type) {
	case int64:
		return strconv.AppendInt(to, v, 10), nil
	case uint64:
		return strconv.AppendUint(to, v, 10), nil
	case bool:
		return strconv.AppendBool(to, v), nil
	case string:
		return AppendString(to, v), nil
	case float32:
		return appendFloat(to, float64(v), 32), nil
	case float64:
		return appendFloat(to, v, 64), nil
	}
	encoded, err := json.Marshal(value)
	return append(to, encoded...), err
}

// appendFloat has an exponent only where JavaScript would.
func appendFloat(to []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return AppendString(to, strconv.FormatFloat(f, 'g', -1, 64))
	case size == 0 || size >= 1e-6 && size < 1e21:
		return strconv.AppendFloat(to, f, 'f', -1, bits)
	}
	var value any = f
	if bits == 32 {
		value = float32(f)
	}
	encoded, _ := json.Marshal(value) // it is finite
	return append(to, encoded...)
}

// AppendString appends text as JSON.
func AppendString(to []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(text) // every string can be written
			return append(to, quoted...)
		}
	}
	return append(append(append(to, '"'), text...), '"')
}
