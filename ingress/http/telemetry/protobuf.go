package telemetry

import (
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

var errNotProtobuf = errors.New("the body is not the protobuf message that this path takes")

// fields walks a protobuf message in place. After next has returned false, err says whether that was its end.
type fields struct {
	rest []byte
	err  error

	number protowire.Number
	kind   protowire.Type
	scalar uint64
	data   []byte
}

func (f *fields) next() bool {
	if len(f.rest) == 0 || f.err != nil {
		return false
	}
	number, kind, n := protowire.ConsumeTag(f.rest)
	if n < 0 {
		f.err = errNotProtobuf
		return false
	}
	f.number, f.kind, f.rest = number, kind, f.rest[n:]
	return f.consume()
}

// consume reads one value of the kind in hand.
func (f *fields) consume() bool {
	n := -1
	f.scalar, f.data = 0, nil
	switch f.kind {
	case protowire.VarintType:
		f.scalar, n = protowire.ConsumeVarint(f.rest)
	case protowire.Fixed64Type:
		f.scalar, n = protowire.ConsumeFixed64(f.rest)
	case protowire.Fixed32Type:
		_, n = protowire.ConsumeFixed32(f.rest)
	case protowire.BytesType:
		f.data, n = protowire.ConsumeBytes(f.rest)
	default: // a group, which none of these protocols has
	}
	if n < 0 {
		f.err = errNotProtobuf
		return false
	}
	f.rest = f.rest[n:]
	return true
}

// A field of the wrong kind ends the walk, since it would otherwise be read as zero.
func (f *fields) expect(kind protowire.Type) {
	if f.kind != kind {
		f.err = errNotProtobuf
	}
}

func (f *fields) bytes() []byte  { f.expect(protowire.BytesType); return f.data }
func (f *fields) varint() uint64 { f.expect(protowire.VarintType); return f.scalar }
func (f *fields) double() float64 {
	f.expect(protowire.Fixed64Type)
	return math.Float64frombits(f.scalar)
}

// repeated appends the values of a field that may be packed, up to maxBuckets in all.
func (f *fields) repeated(to []uint64, kind protowire.Type) []uint64 {
	if f.kind == kind {
		to = append(to, f.scalar)
	} else {
		packed := fields{rest: f.bytes(), kind: kind}
		for len(packed.rest) > 0 && len(to) <= maxBuckets && packed.consume() {
			to = append(to, packed.scalar)
		}
		f.err = errors.Join(f.err, packed.err)
	}
	if len(to) > maxBuckets {
		f.err = errTooManyBuckets
	}
	return to
}
