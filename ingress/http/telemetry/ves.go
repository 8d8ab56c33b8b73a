package telemetry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
	"sluice/internal/reading"
)

// maxVESDepth is how far into measurementFields readings are sought. The schema goes less than half as deep.
const maxVESDepth = 16

// VES reads an event or a list of them. It gives each whole, in the form in which ONAP's own
// collector passes it on, and then a reading for each figure of its measurementFields.
func VES(data []byte, sink Sink) error {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !utf8.Valid(data) {
		return errors.New("the body is not UTF-8")
	}
	if !json.Valid(data) {
		return fmt.Errorf("the body is not JSON: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	body := gjson.Parse(message.Borrow(data))
	event, list := body.Get("event"), body.Get("eventList")
	switch {
	case event.Exists() && !list.Exists():
		return readEvent(event, sink)
	case event.Exists() || !list.IsArray():
		return errors.New(`the body must be either {"event": {...}} or {"eventList": [...]}`)
	}
	for i, event := range list.ForEach {
		if err := readEvent(event, sink); err != nil {
			return fmt.Errorf("eventList[%d]: %w", i.Int(), err)
		}
	}
	return nil
}

func readEvent(event gjson.Result, sink Sink) error {
	header := event.Get("commonEventHeader")
	source, domain := header.Get("sourceName").Str, header.Get("domain").Str
	if source == "" || domain == "" {
		return errors.New("an event needs a commonEventHeader with a sourceName and a domain")
	}
	if err := sink.Event(source, "events/"+domain, []byte(`{"event":`+event.Raw+`}`)); err != nil {
		return err
	}
	const year10000 = 253402300800e6
	r := reading.Reading{Source: source, Time: sink.Arrived()}
	if micros := header.Get("lastEpochMicrosec").Int(); micros > 0 && micros < year10000 {
		r.Time = time.UnixMicro(micros)
	}
	figures := event.Get("measurementFields")
	if !figures.IsObject() {
		return nil
	}
	return (&vesReader{sink}).object(figures, r, false, 0)
}

// A vesReader flattens measurementFields. Each method is given the reading that its part's
// figures start from, with the name, tags and quality of what encloses them.
type vesReader struct{ sink Sink }

// object takes an object's strings as the tags of its other members, such as cpuIdentifier. In
// one of the schema's hash maps all values are strings, and are the figures.
func (v *vesReader) object(object gjson.Result, r reading.Reading, isHashMap bool, depth int) error {
	if depth > maxVESDepth {
		return fmt.Errorf("measurementFields is nested more than %d deep", maxVESDepth)
	}
	inherited := len(r.Tags)
	r.Tags = slices.Clip(r.Tags)
	for key, value := range object.ForEach {
		switch {
		case value.Type != gjson.String || isHashMap || key.Str == "measurementFieldsVersion":
		case key.Str == "valuesAreSuspect":
			if value.Bool() {
				r.Quality = reading.Uncertain
			}
		case len(r.Tags) >= maxVESTags:
			return fmt.Errorf("%w: a figure of measurementFields has more than %d strings around it", ErrTooLarge, maxVESTags)
		default:
			r.Tags = append(r.Tags, reading.Tag{Name: key.Str, Value: value.Str})
		}
	}
	if len(r.Tags) > inherited {
		r.Tags = distinct(r.Tags)
	}
	for key, value := range object.ForEach {
		if value.Type == gjson.String && !isHashMap || key.Str == "measurementFieldsVersion" {
			continue
		}
		if err := v.member(key.Str, value, r, depth); err != nil {
			return err
		}
	}
	return nil
}

// The limits keep what each member inherits small, whether or not it gives a reading.
const maxVESTags, maxVESName = 64, 1024

func (v *vesReader) member(key string, value gjson.Result, r reading.Reading, depth int) error {
	if key != "hashMap" {
		r.Name = strings.TrimPrefix(r.Name+"."+strings.TrimSuffix(key, "Array"), ".")
	}
	switch {
	case len(r.Name) > maxVESName:
		return fmt.Errorf("a name in measurementFields is longer than %d bytes", maxVESName)
	case value.Type == gjson.Null || value.IsArray() && !value.Get("0").Exists():
		return nil
	case value.IsObject():
		return v.object(value, r, key == "hashMap" || key == "additionalFields" || key == "featureUsageArray", depth+1)
	case value.IsArray() && value.Get("0").IsObject():
		return v.list(value, r, depth)
	case value.Type == gjson.String && !isNumber(value.Str):
		r.Value = value.Str
	case value.Type == gjson.String:
		r.Value = json.RawMessage(value.Str)
	default:
		r.Value = json.RawMessage(value.Raw)
	}
	return v.sink.Reading(&r)
}

// list tells items apart by their index if they have no string to name them.
func (v *vesReader) list(list gjson.Result, r reading.Reading, depth int) error {
	for i, item := range list.ForEach {
		one, named := r, false
		for _, value := range item.ForEach {
			named = named || value.Type == gjson.String
		}
		if !named {
			one.Tags = distinct(append(slices.Clone(r.Tags), reading.Tag{Name: "index", Value: strconv.FormatInt(i.Int(), 10)}))
		}
		if !item.IsObject() {
			continue
		}
		if err := v.object(item, one, false, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func isNumber(text string) bool {
	return text != "" && (text[0] == '-' || '0' <= text[0] && text[0] <= '9') && json.Valid([]byte(text))
}
