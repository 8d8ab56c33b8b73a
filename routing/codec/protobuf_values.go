//go:build !small

package codec

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"sluice/internal/reading"
)

func (s *protoSchema) decode(data []byte, offset int) (_ []byte, err error) {
	descriptor := s.message
	if offset > 0 {
		descriptor, offset, err = s.indexed(data, offset)
		if err != nil {
			return nil, err
		}
	}
	if err := checkProto(descriptor, data[offset:], offset, 0, new(0)); err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{Resolver: s.types, RecursionLimit: 2 * MaxDepth}).Unmarshal(data[offset:], m); err != nil {
		return nil, at(offset, plainProtoError(err))
	}
	return s.appendMessage(make([]byte, 0, 4*len(data)), m)
}

// indexed reads which message a framed payload is: a count, and then an index for each level of nesting.
func (s *protoSchema) indexed(data []byte, offset int) (found protoreflect.MessageDescriptor, end int, _ error) {
	errIndex := at(offset, errors.New("the payload names no message of its schema"))
	count, n := binary.Varint(data[offset:])
	if n <= 0 || count < 0 {
		return nil, 0, errIndex
	}
	among, end := s.message.ParentFile().Messages(), offset+n
	if count == 0 {
		return among.Get(0), end, nil
	}
	for range count {
		i, n := binary.Varint(data[end:])
		if n <= 0 || i < 0 || i >= int64(among.Len()) {
			return nil, 0, errIndex
		}
		found = among.Get(int(i))
		among, end = found.Messages(), end+n
	}
	return found, end, nil
}

func (s *protoSchema) appendIndexes(b []byte) []byte {
	var path []int
	for d := protoreflect.Descriptor(s.message); d.Parent() != nil; d = d.Parent() {
		path = slices.Insert(path, 0, d.Index())
	}
	if slices.Equal(path, []int{0}) {
		return append(b, 0)
	}
	b = binary.AppendVarint(b, int64(len(path)))
	for _, i := range path {
		b = binary.AppendVarint(b, int64(i))
	}
	return b
}

// checkProto walks a payload before the library does, which gives no offset and has no bound on what
// it allocates. It also finds a field of the wrong type, which the library would pass over as unknown.
func checkProto(d protoreflect.MessageDescriptor, data []byte, offset, depth int, values *int) error {
	if depth > MaxDepth {
		return at(offset, errTooDeep)
	}
	for len(data) > 0 {
		number, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return at(offset, fmt.Errorf("%s: %w", d.FullName(), plainProtoError(protowire.ParseError(n))))
		}
		field, content := d.Fields().ByNumber(number), []byte(nil)
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			content, _ = protowire.ConsumeBytes(data[tag:])
		}
		*values++
		var err error
		switch {
		case field == nil:
		case field.IsList() && kind == protowire.BytesType && wireType(field) != kind: // packed
			*values += len(content) / 4
		case wireType(field) != kind:
			err = at(offset, fmt.Errorf("field %d is not the %v that %s is, so the payload is of another message", number, field.Kind(), field.FullName()))
		case field.Kind() == protoreflect.StringKind && !utf8.Valid(content):
			err = at(offset, fmt.Errorf("%s is not UTF-8", field.FullName()))
		case field.Kind() == protoreflect.MessageKind:
			err = checkProto(field.Message(), content, offset+n-len(content), depth+1, values)
		case field.Kind() == protoreflect.GroupKind:
			*values += n / 2
		}
		if err == nil && *values > maxValues {
			err = at(offset, errTooMany)
		}
		if err != nil {
			return err
		}
		data, offset = data[n:], offset+n
	}
	return nil
}

func wireType(field protoreflect.FieldDescriptor) protowire.Type {
	switch field.Kind() {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	}
	return protowire.VarintType
}

// protoPrefix is how the library starts an error. Its places are in JSON that the user has not seen.
var protoPrefix = regexp.MustCompile(`^proto:[\s\pZ]*(\(line \d+:\d+\): )?`)

func plainProtoError(err error) error {
	if err.Error() == "unexpected EOF" {
		return errShort
	}
	return fmt.Errorf("%.200s", protoPrefix.ReplaceAllString(err.Error(), ""))
}

// wellKnown reports whether Protobuf's JSON has a form of its own for a message, as for a Timestamp.
func wellKnown(d protoreflect.MessageDescriptor) bool {
	return d.FullName().Parent() == "google.protobuf"
}

// appendMessage differs from Protobuf's own JSON in what rules need: a 64-bit number is a number,
// a field has the name that the schema gives it, and a zero is written.
func (s *protoSchema) appendMessage(b []byte, m protoreflect.Message) (_ []byte, err error) {
	d := m.Descriptor()
	switch {
	case len(b) > MaxSize:
		return nil, errTooLarge
	case wellKnown(d) && strings.HasSuffix(string(d.Name()), "Value") && d.Fields().ByName("value") != nil:
		return s.appendSingle(b, d.Fields().Get(0), m.Get(d.Fields().Get(0)))
	case wellKnown(d):
		json, err := protojson.MarshalOptions{UseProtoNames: true, Resolver: s.types}.Marshal(m.Interface())
		if err != nil {
			return nil, plainProtoError(err)
		}
		return append(b, compact(string(json))...), nil
	}
	b = append(b, '{')
	for i := range d.Fields().Len() {
		field := d.Fields().Get(i)
		if field.HasPresence() && !m.Has(field) {
			continue
		}
		b, err = s.appendField(appendKey(b, string(field.Name())), field, m.Get(field))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field.Name(), err)
		}
		b = append(b, ',')
	}
	return closed(b, '}'), nil
}

func (s *protoSchema) appendField(b []byte, field protoreflect.FieldDescriptor, v protoreflect.Value) (_ []byte, err error) {
	switch {
	case field.IsList():
		b = append(b, '[')
		for i := 0; i < v.List().Len() && err == nil; i++ {
			b, err = s.appendSingle(b, field, v.List().Get(i))
			b = append(b, ',')
		}
		return closed(b, ']'), err
	case field.IsMap():
		var keys []protoreflect.MapKey
		for key := range v.Map().Range {
			keys = append(keys, key)
		}
		slices.SortFunc(keys, func(x, y protoreflect.MapKey) int { return cmp.Compare(x.String(), y.String()) })
		b = append(b, '{')
		for i := 0; i < len(keys) && err == nil; i++ {
			b, err = s.appendSingle(appendKey(b, keys[i].String()), field.MapValue(), v.Map().Get(keys[i]))
			b = append(b, ',')
		}
		return closed(b, '}'), err
	}
	return s.appendSingle(b, field, v)
}

func (s *protoSchema) appendSingle(b []byte, field protoreflect.FieldDescriptor, v protoreflect.Value) ([]byte, error) {
	switch {
	case len(b) > MaxSize:
		return nil, errTooLarge
	case field.Message() != nil:
		return s.appendMessage(b, v.Message())
	case field.Kind() == protoreflect.BytesKind:
		return appendBytes(b, v.Bytes()), nil
	case field.Enum() == nil:
		return appendValue(b, v.Interface()), nil
	}
	if named := field.Enum().Values().ByNumber(v.Enum()); named != nil {
		return reading.AppendString(b, string(named.Name())), nil
	}
	return strconv.AppendInt(b, int64(v.Enum()), 10), nil
}

func (s *protoSchema) encode(b []byte, value gjson.Result, strict bool) ([]byte, error) {
	if len(b) > 0 {
		b = s.appendIndexes(b)
	}
	json, err := fitProto(nil, s.message, value, strict, new(0))
	if err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(s.message)
	if err := (protojson.UnmarshalOptions{Resolver: s.types}).Unmarshal(json, m); err != nil {
		return nil, s.blame(s.message, gjson.ParseBytes(json), err)
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(b, m)
}

func protoField(d protoreflect.MessageDescriptor, name string) protoreflect.FieldDescriptor {
	if field := d.Fields().ByName(protoreflect.Name(name)); field != nil {
		return field
	}
	return d.Fields().ByJSONName(name)
}

// blame finds the field that the library has refused, which its error does not always name.
func (s *protoSchema) blame(d protoreflect.MessageDescriptor, v gjson.Result, cause error) error {
	found := misfitf("does not fit the schema: %v", plainProtoError(cause))
	if !v.IsObject() || wellKnown(d) {
		return found
	}
	v.ForEach(func(name, value gjson.Result) bool {
		alone := []byte("{" + name.Raw + ":" + value.Raw + "}")
		err := protojson.UnmarshalOptions{Resolver: s.types, AllowPartial: true}.Unmarshal(alone, dynamicpb.NewMessage(d))
		if err == nil {
			return true
		}
		found = misfitf("does not fit the schema: %v", plainProtoError(err))
		if field := protoField(d, name.Str); field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
			found = s.blame(field.Message(), value, err)
		}
		found = inside("."+name.Str, found)
		return false
	})
	return found
}

// fitProto appends a value without the fields that its message lacks. The library's own option
// for that would also leave out an enum's value that it does not know.
func fitProto(b []byte, d protoreflect.MessageDescriptor, v gjson.Result, strict bool, values *int) (_ []byte, err error) {
	*values++
	switch {
	case *values > maxValues:
		return nil, errTooMany
	case d == nil || wellKnown(d) || !v.IsObject():
		return append(b, v.Raw...), nil
	}
	b = append(b, '{')
	v.ForEach(func(name, value gjson.Result) bool {
		field := protoField(d, name.Str)
		if field != nil {
			b, err = fitProtoField(append(append(b, name.Raw...), ':'), field, value, strict, values)
			b = append(b, ',')
		} else if strict {
			err = misfitf(notInSchema)
		}
		if err != nil {
			err = inside("."+name.Str, err)
		}
		return err == nil
	})
	return closed(b, '}'), err
}

// protoInfinities has Protobuf's spelling of what a reading calls +Inf and -Inf.
var protoInfinities = map[string]string{"+Inf": `"Infinity"`, "-Inf": `"-Infinity"`}

func fitProtoField(b []byte, field protoreflect.FieldDescriptor, v gjson.Result, strict bool, values *int) (_ []byte, err error) {
	brackets, item := "", field
	switch {
	case field.IsMap() && v.IsObject():
		brackets, item = "{}", field.MapValue()
	case field.IsList() && v.IsArray():
		brackets = "[]"
	}
	one := func(v gjson.Result) {
		isFloat := item.Kind() == protoreflect.DoubleKind || item.Kind() == protoreflect.FloatKind
		if infinity, ok := protoInfinities[v.Str]; ok && isFloat {
			v.Raw = infinity
		}
		b, err = fitProto(b, item.Message(), v, strict, values)
	}
	if brackets == "" {
		one(v)
		return b, err
	}
	b = append(b, brackets[0])
	v.ForEach(func(key, value gjson.Result) bool {
		if field.IsMap() {
			b = append(append(b, key.Raw...), ':')
		}
		one(value)
		b = append(b, ',')
		return err == nil
	})
	return closed(b, brackets[1]), err
}
