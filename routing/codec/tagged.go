package codec

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/big"
	"time"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"sluice/internal/reading"
)

// CBOR and MessagePack tag each value with its type. Their libraries read the single values, and
// the lists and maps are walked here, to keep the order of keys and to know the offset of a fault.

var cborFormat = &format{name: "cbor", decoder: func(*Decoding, Setup) *Decoder {
	return &Decoder{Binary: true, decode: single(func(data []byte) ([]byte, error) {
		return transcode(&cborSource{rest: data}, len(data))
	})}
}}

var messagePackFormat = &format{name: "msgpack", decoder: func(*Decoding, Setup) *Decoder {
	return &Decoder{Binary: true, decode: single(func(data []byte) ([]byte, error) {
		r := bytes.NewReader(data)
		return transcode(&messagePackSource{r, msgpack.NewDecoder(r)}, len(data))
	})}
}}

func appendBytes(b, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"')
}

// appendValue is for the values that can always be written: numbers, text, bytes and truth values.
func appendValue(b []byte, v any) []byte {
	b, _ = reading.AppendValue(b, v)
	return b
}

// A tagged is a source of values.
type tagged interface {
	// next returns a single value, or the start of a container.
	next() (any, error)
	// ends reports whether a container of no stated length ends here, and reads that.
	ends() bool
	left() int
}

type container struct {
	isMap bool
	items int64 // or pairs; negative if that is not stated
}

func transcode(from tagged, size int) ([]byte, error) {
	b, err := appendTagged(nil, from, size, 0)
	if err == nil && from.left() > 0 {
		err = at(size-from.left(), errors.New("more follows the value"))
	}
	return b, err
}

func appendTagged(b []byte, from tagged, size, depth int) ([]byte, error) {
	offset := size - from.left()
	v, err := from.next()
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		err = errShort
	case depth > MaxDepth:
		err = errTooDeep
	case len(b) > MaxSize:
		err = errTooLarge
	}
	if text, ok := v.(string); ok && !utf8.ValidString(text) {
		err = errors.New("the text is not UTF-8")
	}
	c, isContainer := v.(container)
	if err == nil && !isContainer {
		b, err = reading.AppendValue(b, v)
	}
	if err != nil {
		return nil, at(offset, err)
	}
	if !isContainer {
		return b, nil
	}
	var keys map[string]bool
	brackets := "[]"
	if c.isMap {
		brackets, keys = "{}", map[string]bool{}
	}
	b = append(b, brackets[0])
	for n := c.items; n > 0 || n < 0 && !from.ends(); n-- {
		if c.isMap {
			b, err = appendTaggedKey(b, keys, from, size, depth+1)
		}
		if err == nil {
			b, err = appendTagged(b, from, size, depth+1)
		}
		if err != nil {
			return nil, err
		}
		b = append(b, ',')
	}
	return closed(b, brackets[1]), nil
}

// appendTaggedKey makes text of a key that is a number, as SenML's are.
func appendTaggedKey(b []byte, seen map[string]bool, from tagged, size, depth int) ([]byte, error) {
	offset := size - from.left()
	key, err := appendTagged(nil, from, size, depth)
	switch {
	case err != nil:
		return nil, err
	case key[0] == '[' || key[0] == '{':
		return nil, at(offset, errors.New("a list or a map is used as a key"))
	case key[0] != '"':
		key = reading.AppendString(nil, string(key))
	}
	if seen[string(key)] {
		return nil, at(offset, fmt.Errorf("the key %.60s is there twice", key))
	}
	seen[string(key)] = true
	return append(append(b, key...), ':'), nil
}

type cborSource struct{ rest []byte }

// CBOR's major types, and the tags that have a meaning in JSON.
const (
	cborArray, cborMap, cborTag = 4, 5, 6
	lastKnownTag                = 3 // times and big numbers
)

func (s *cborSource) left() int { return len(s.rest) }

func (s *cborSource) ends() (ok bool) {
	s.rest, ok = bytes.CutPrefix(s.rest, []byte{0xff})
	return ok
}

// head reads the start of an array, a map or a tag.
func (s *cborSource) head() (argument int64, size int, err error) {
	switch info := int(s.rest[0] & 0x1f); {
	case info < 24:
		return int64(info), 1, nil
	case info == 31 && s.rest[0]>>5 != cborTag:
		return -1, 1, nil
	case info > 27:
		return 0, 0, fmt.Errorf("no value starts with the byte %02x", s.rest[0])
	default:
		size = 1 + 1<<(info-24)
	}
	if size > len(s.rest) {
		return 0, 0, errShort
	}
	for _, c := range s.rest[1:size] {
		argument = min(argument<<8|int64(c), 1<<40) // no payload has that many items
	}
	return argument, size, nil
}

func (s *cborSource) next() (v any, err error) {
	for len(s.rest) > 0 && s.rest[0]>>5 >= cborArray && s.rest[0]>>5 <= cborTag {
		major := s.rest[0] >> 5
		argument, size, err := s.head()
		if err != nil {
			return nil, err
		}
		if major == cborTag && argument <= lastKnownTag {
			break
		}
		s.rest = s.rest[size:]
		if major != cborTag { // any other tag is passed over, for the value that it marks
			return container{major == cborMap, argument}, nil
		}
	}
	isFloat32 := bytes.HasPrefix(s.rest, []byte{0xfa})
	s.rest, err = cbor.UnmarshalFirst(s.rest, &v)
	switch value := v.(type) {
	case float64:
		if isFloat32 { // so that 21.3 is not written as 21.299999237060547
			return float32(value), err
		}
	case big.Int:
		if value.BitLen() > 256 {
			return nil, errors.New("the number has more than 256 bits")
		}
		return &value, err
	case time.Time:
		return value.UTC(), err
	}
	return v, err
}

type messagePackSource struct {
	bytes   *bytes.Reader
	decoder *msgpack.Decoder
}

func (s *messagePackSource) left() int { return s.bytes.Len() }
func (*messagePackSource) ends() bool  { return true }

func (s *messagePackSource) next() (any, error) {
	code, err := s.decoder.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		n, err := s.decoder.DecodeMapLen()
		return container{true, int64(uint32(n))}, err
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		n, err := s.decoder.DecodeArrayLen()
		return container{false, int64(uint32(n))}, err
	case msgpcode.IsBin(code) || msgpcode.IsString(code):
		// The library would allocate whatever length the payload declares.
		data, err := s.take(s.decoder.DecodeBytesLen())
		if msgpcode.IsString(code) {
			return string(data), err
		}
		return data, err
	case msgpcode.IsExt(code):
		return s.extension()
	}
	return s.decoder.DecodeInterface()
}

func (s *messagePackSource) take(n int, err error) ([]byte, error) {
	if err != nil || n < 0 || n > s.left() {
		return nil, errShort
	}
	data := make([]byte, n)
	return data, s.decoder.ReadFull(data)
}

// extension returns a time, or the bytes of any other extension.
func (s *messagePackSource) extension() (any, error) {
	const timestamp = -1
	start := s.bytes.Size() - int64(s.left())
	kind, n, err := s.decoder.DecodeExtHeader()
	if err != nil || kind != timestamp || n > 12 {
		return s.take(n, err)
	}
	_, _ = s.bytes.Seek(start, io.SeekStart) // which is within the payload
	when, err := s.decoder.DecodeTime()
	return when.UTC(), err
}
