//go:build !small

package telemetry

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"sluice/internal/reading"
)

// Two bytes of a request can become a struct of a hundred. So its messages are counted, and their
// memory reserved, before the library sees it.
const (
	maxOTLPMessages = 1_000_000
	messageSize     = 128
)

// unmarshal reads an export request into a MetricsData or a LogsData, which have the same fields.
// The types of the requests themselves would bring in a gRPC gateway.
func unmarshal(data []byte, isJSON bool, into proto.Message, sink Sink) error {
	var messages, scalars int
	if isJSON {
		data = bytes.TrimPrefix(data, []byte("\uFEFF"))
		messages, scalars = countJSON(data)
	} else if err := count(data, into.ProtoReflect().Descriptor(), 0, &messages, &scalars); err != nil {
		return err
	}
	if messages+scalars/16 > maxOTLPMessages {
		return fmt.Errorf("%w: it has more than %d points, attributes and values", ErrTooLarge, maxOTLPMessages)
	}
	if err := sink.Reserve(len(data) + messages*messageSize + scalars*8); err != nil {
		return err
	}
	var err error
	if isJSON {
		err = protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(data, into)
	} else {
		err = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("the body is not an OTLP request: %.300s", err.Error())
	}
	return nil
}

// count adds up the messages in one, and the most numbers that its packed varints can hold.
func count(data []byte, of protoreflect.MessageDescriptor, depth int, messages, scalars *int) error {
	if depth > maxDepth {
		return fmt.Errorf("values are nested more than %d deep", maxDepth)
	}
	*messages++
	f := fields{rest: data}
	for f.next() {
		switch field := of.Fields().ByNumber(f.number); {
		case field == nil:
		case field.Message() != nil:
			if err := count(f.bytes(), field.Message(), depth+1, messages, scalars); err != nil {
				return err
			}
		case field.IsList() && field.Kind() == protoreflect.Uint64Kind && f.kind == protowire.BytesType:
			*scalars += len(f.data)
		case field.IsList():
			*scalars += 2 // as much as a string's header
		}
	}
	return f.err
}

// countJSON counts the objects and the commas that are not inside strings.
func countJSON(data []byte) (objects, commas int) {
	quoted := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == '{' && !quoted:
			objects++
		case c == ',' && !quoted:
			commas++
		}
	}
	return objects, commas
}

// plain returns what encoding/json writes as the value.
func plain(v *common.AnyValue) any {
	switch v := v.GetValue().(type) {
	case *common.AnyValue_StringValue:
		return v.StringValue
	case *common.AnyValue_BoolValue:
		return v.BoolValue
	case *common.AnyValue_IntValue:
		return v.IntValue
	case *common.AnyValue_DoubleValue:
		return number(v.DoubleValue)
	case *common.AnyValue_BytesValue:
		return v.BytesValue
	case *common.AnyValue_KvlistValue:
		return object(v.KvlistValue.GetValues())
	case *common.AnyValue_ArrayValue:
		items := make([]any, len(v.ArrayValue.GetValues()))
		for i, item := range v.ArrayValue.GetValues() {
			items[i] = plain(item)
		}
		return items
	}
	return nil
}

func object(attributes []*common.KeyValue) map[string]any {
	all := make(map[string]any, len(attributes))
	for _, attribute := range attributes {
		all[attribute.GetKey()] = plain(attribute.GetValue())
	}
	return all
}

// appendTags writes a value that is not a string as JSON.
func appendTags(tags []reading.Tag, attributes []*common.KeyValue) []reading.Tag {
	for _, attribute := range attributes {
		value := plain(attribute.GetValue())
		text, isText := value.(string)
		if !isText && value != nil {
			encoded, _ := json.Marshal(value)         // plain gives nothing that it cannot write
			text = strings.Trim(string(encoded), `"`) // bytes and NaN are written as strings
		}
		tags = append(tags, reading.Tag{Name: attribute.GetKey(), Value: text})
	}
	return tags
}

func sourceOf(resource []reading.Tag) string { return sourceIn(resource, "service.name", "host.name") }

func timeOf(nanos uint64, sink Sink) time.Time {
	if nanos == 0 || nanos > math.MaxInt64 {
		return sink.Arrived()
	}
	return time.Unix(0, int64(nanos))
}

// idOf returns a trace's or a span's id, of this many bytes, in hexadecimal. OTLP's JSON has it so
// already, against protobuf's rule, so the library has read those digits as base64.
func idOf(id []byte, size int) string {
	if len(id) == size*3/2 {
		return strings.ToLower(base64.StdEncoding.EncodeToString(id))
	}
	return hex.EncodeToString(id)
}

const traceIDSize, spanIDSize = 16, 8
