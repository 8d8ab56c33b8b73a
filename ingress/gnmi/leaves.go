package gnmi

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	pb "github.com/openconfig/gnmi/proto/gnmi"

	"sluice/internal/reading"
)

// maxName is the size of the longest name of a point.
const maxName = 1024

func timeOf(n *pb.Notification) time.Time {
	if n.GetTimestamp() <= 0 {
		return time.Now()
	}
	return time.Unix(0, n.GetTimestamp())
}

// leaves yields a reading, with its name, for each leaf that a notification updates.
func leaves(n *pb.Notification) iter.Seq[reading.Reading] {
	return func(yield func(reading.Reading) bool) {
		at := timeOf(n)
		for _, update := range n.GetUpdate() {
			r := reading.Reading{Name: formatName(join(n.GetPrefix(), update.GetPath())), Time: at}
			value, err := plain(update.GetVal())
			if err != nil {
				r.Quality, r.Error = reading.Bad, err.Error()
			} else if update.GetVal().GetBytesVal() != nil {
				r.Tags = []reading.Tag{{Name: "encoding", Value: "hex"}}
			}
			if !flatten(r, value, yield) {
				return
			}
		}
	}
}

// flatten takes a JSON object apart. A list stays whole, since only its model knows its keys.
func flatten(r reading.Reading, value any, yield func(reading.Reading) bool) bool {
	members, isObject := value.(map[string]any)
	if !isObject || len(r.Name) > maxName {
		r.Value = value
		return yield(r)
	}
	parent := r.Name
	if parent != "" {
		parent += "/"
	}
	for _, member := range slices.Sorted(maps.Keys(members)) {
		r.Name = parent + nameEscaper.Replace(unqualified(member))
		if !flatten(r, members[member], yield) {
			return false
		}
	}
	return true
}

//nolint:staticcheck // targets still send the float and the decimal
func plain(value *pb.TypedValue) (any, error) {
	switch v := value.GetValue().(type) {
	case *pb.TypedValue_StringVal:
		return v.StringVal, nil
	case *pb.TypedValue_AsciiVal:
		return v.AsciiVal, nil
	case *pb.TypedValue_IntVal:
		return v.IntVal, nil
	case *pb.TypedValue_UintVal:
		return v.UintVal, nil
	case *pb.TypedValue_BoolVal:
		return v.BoolVal, nil
	case *pb.TypedValue_DoubleVal:
		return v.DoubleVal, nil
	case *pb.TypedValue_FloatVal:
		return v.FloatVal, nil
	case *pb.TypedValue_BytesVal:
		return hex.EncodeToString(v.BytesVal), nil
	case *pb.TypedValue_DecimalVal:
		return json.Number(fmt.Sprintf("%de-%d", v.DecimalVal.GetDigits(), v.DecimalVal.GetPrecision())).Float64()
	case *pb.TypedValue_JsonVal:
		return parseJSON(v.JsonVal)
	case *pb.TypedValue_JsonIetfVal:
		return parseJSON(v.JsonIetfVal)
	case *pb.TypedValue_LeaflistVal:
		return leafList(v.LeaflistVal.GetElement())
	}
	return nil, errors.New("the value is missing, or is in a vendor's own encoding; try another encoding")
}

func leafList(elements []*pb.TypedValue) (any, error) {
	list := make([]json.RawMessage, len(elements))
	for i, element := range elements {
		if element.GetLeaflistVal() != nil {
			return nil, errors.New("the value is a list of lists")
		}
		item, err := plain(element)
		if err != nil {
			return nil, err
		}
		list[i], err = reading.AppendValue(nil, item)
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

func parseJSON(data []byte) (value any, err error) {
	if !json.Valid(data) {
		return nil, errors.New("the value is not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // a counter keeps all its digits
	err = decoder.Decode(&value)
	return value, err
}
