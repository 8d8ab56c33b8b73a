package message

import "encoding/binary"

// AppendField appends s with its length before it, for Fields to read.
func AppendField[S string | []byte](b []byte, s S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// Fields reads the parts of one of Sluice's own binary records in turn. A read
// past the end gives zero and sets Short, so that a caller checks once, last.
// What it returns points into the record.
type Fields struct {
	Rest  []byte
	Short bool
}

func (f *Fields) take(n uint64) []byte {
	if n > uint64(len(f.Rest)) {
		f.Rest, f.Short = nil, true
		return nil
	}
	b := f.Rest[:n:n]
	f.Rest = f.Rest[n:]
	return b
}

// Uvarint reads what binary.AppendUvarint wrote.
func (f *Fields) Uvarint() uint64 {
	v, n := binary.Uvarint(f.Rest)
	if n <= 0 {
		f.Rest, f.Short = nil, true
		return 0
	}
	f.Rest = f.Rest[n:]
	return v
}

// Varint reads what binary.AppendVarint wrote.
func (f *Fields) Varint() int64 {
	v := f.Uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// Uint64 reads eight little-endian bytes.
func (f *Fields) Uint64() uint64 {
	if b := f.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Count reads the length of a list, which cannot exceed the bytes that are left.
func (f *Fields) Count() int {
	n := f.Uvarint()
	if n > uint64(len(f.Rest)) {
		f.Rest, f.Short = nil, true
		return 0
	}
	return int(n)
}

// Bytes reads what AppendField wrote.
func (f *Fields) Bytes() []byte { return f.take(f.Uvarint()) }

// Text reads what AppendField wrote, as a borrowed string.
func (f *Fields) Text() string { return Borrow(f.Bytes()) }
