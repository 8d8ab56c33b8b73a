package opcua

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress/source/writes"
	"sluice/internal/reading"
)

// toReading returns a value with its time and quality, and no name.
func toReading(v *ua.DataValue) reading.Reading {
	r := reading.Reading{Time: v.SourceTimestamp}
	if r.Time.IsZero() {
		r.Time = v.ServerTimestamp
	}
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if isBad(v.Status) {
		r.Quality, r.Error = reading.Bad, statusName(v.Status)
		return r
	}
	if v.Status&ua.StatusUncertain != 0 {
		r.Quality, r.Error = reading.Uncertain, statusName(v.Status)
	}
	value, err := plain(v.Value.Value())
	if err != nil {
		r.Quality, r.Error = reading.Bad, err.Error()
		return r
	}
	r.Value = value
	if v.Value.Type() == ua.TypeIDByteString {
		r.Tags = []reading.Tag{{Name: "encoding", Value: "hex"}}
	}
	return r
}

// overflowed reports whether the server says that it dropped changes before this one.
func overflowed(v *ua.DataValue) bool { return v.Status&0x0c80 == 0x0480 }

// plain turns a value of the library's into one that a reading can hold.
func plain(value any) (any, error) {
	switch v := value.(type) {
	case nil, bool, string, float32, float64, int64, uint64:
		return v, nil
	case time.Time:
		return v.Format(time.RFC3339Nano), nil
	case []byte:
		return hex.EncodeToString(v), nil
	case ua.StatusCode:
		return statusName(v), nil
	case ua.XMLElement:
		return string(v), nil
	case *ua.LocalizedText:
		return v.Text, nil
	case *ua.QualifiedName:
		return v.Name, nil
	case *ua.Variant:
		return plain(v.Value())
	case *ua.DataValue:
		return plain(v.Value.Value())
	case fmt.Stringer: // ids of all kinds
		return v.String(), nil
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint():
		return v.Uint(), nil
	case v.Kind() == reflect.Slice:
		list := []byte{'['}
		for i := range v.Len() {
			item, err := plain(v.Index(i).Interface())
			if err != nil {
				return nil, err
			}
			if i > 0 {
				list = append(list, ',')
			}
			list, err = reading.AppendValue(list, item)
			if err != nil {
				return nil, err
			}
		}
		return json.RawMessage(append(list, ']')), nil
	}
	return nil, errors.New("the value is a structure; subscribe to its members")
}

// writableTypes are the Go types of the values that a command can set.
var writableTypes = map[ua.TypeID]reflect.Type{
	ua.TypeIDBoolean: reflect.TypeFor[bool](), ua.TypeIDString: reflect.TypeFor[string](), ua.TypeIDDateTime: reflect.TypeFor[time.Time](),
	ua.TypeIDSByte: reflect.TypeFor[int8](), ua.TypeIDInt16: reflect.TypeFor[int16](), ua.TypeIDInt32: reflect.TypeFor[int32](), ua.TypeIDInt64: reflect.TypeFor[int64](),
	ua.TypeIDByte: reflect.TypeFor[uint8](), ua.TypeIDUint16: reflect.TypeFor[uint16](), ua.TypeIDUint32: reflect.TypeFor[uint32](), ua.TypeIDUint64: reflect.TypeFor[uint64](),
	ua.TypeIDFloat: reflect.TypeFor[float32](), ua.TypeIDDouble: reflect.TypeFor[float64](),
}

// toVariant gives a command's value exactly the node's type, since servers convert nothing.
func toVariant(value writes.Value, kind ua.TypeID, isArray bool) (*ua.Variant, error) {
	goType := writableTypes[kind]
	if goType == nil {
		return nil, writes.Refusef("only booleans, numbers, strings, times and lists of them can be written")
	}
	into := reflect.New(goType).Elem()
	if !isArray {
		if err := set(into, value); err != nil {
			return nil, err
		}
		return ua.NewVariant(into.Interface())
	}
	items, err := value.List()
	if err != nil {
		return nil, err
	}
	into = reflect.MakeSlice(reflect.SliceOf(goType), len(items), len(items))
	for i, item := range items {
		if err := set(into.Index(i), item); err != nil {
			return nil, err
		}
	}
	if kind == ua.TypeIDByte {
		return ua.NewVariant(ua.ByteArray(into.Bytes()))
	}
	return ua.NewVariant(into.Interface())
}

func set(into reflect.Value, value writes.Value) error {
	text, err := value.Text()
	if err != nil {
		return err
	}
	switch target := into.Addr().Interface().(type) {
	case *string:
		*target = text
		return nil
	case *bool:
		*target, err = value.Bool()
		return err
	case *time.Time:
		*target, err = time.Parse(time.RFC3339, text)
		if err != nil {
			return writes.Refusef("the node takes a time like 2030-05-06T07:08:09Z, not %.80q", text)
		}
		return nil
	}
	number, err := value.Number()
	if err != nil {
		return err
	}
	raw, fits := writes.Integer(number, into.Type().Bits(), into.CanInt())
	switch {
	case into.CanInt():
		into.SetInt(int64(raw))
	case into.CanUint():
		into.SetUint(raw)
	default:
		var float float64
		float, fits = writes.Float(number, into.Type().Bits())
		into.SetFloat(float)
	}
	if !fits {
		return writes.Refusef("the node has the type %v, which cannot hold %.80s", into.Type(), text)
	}
	return nil
}
