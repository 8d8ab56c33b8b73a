package mqtt

import (
	"errors"
	"io"

	"sluice/internal/budget"
)

// A Reader cuts a stream into packets. It refuses a packet above its limit on
// seeing the length, and its memory follows the bytes that have arrived, never
// the length declared. While it waits on a TCP connection it holds no buffer.
// It is one goroutine's.
type Reader struct {
	// Buffer has no budget until it is charged to one.
	Buffer budget.Buffer

	src   io.Reader
	limit int
	need  int // the size of the unfinished packet, if known
}

// NewReader returns a reader of packets of up to limit bytes.
func NewReader(src io.Reader, limit int) *Reader { return &Reader{src: src, limit: limit} }

// Cut returns the first packet in b and its size. If b ends too soon, the frame
// is not ok, and the size is zero unless the packet has declared it.
func Cut(b []byte, limit int) (f Frame, size int, ok bool, err error) {
	for i, length := 1, 0; i < len(b); i++ {
		length |= int(b[i]&0x7F) << (7 * (i - 1))
		size = i + 1 + length
		switch {
		case b[i] >= 0x80 && i == 4:
			return f, 0, false, Errorf(MalformedPacket, "a packet's length has more than four bytes")
		case b[i] >= 0x80:
		case size > limit:
			return f, 0, false, Errorf(PacketTooLarge, "a %v has %d bytes; the limit is %d", Type(b[0]>>4), size, limit)
		case size > len(b):
			return f, size, false, nil
		default:
			return Frame{b[0], b[i+1 : size : size]}, size, true, nil
		}
	}
	return f, 0, false, nil
}

// Size returns how many bytes the packet takes on the wire.
func (f Frame) Size() int { return 1 + varintSize(len(f.Body)) + len(f.Body) }

// Next returns the next packet, if all of it has arrived. A frame is good until
// the next Fill or Read.
func (r *Reader) Next() (f Frame, ok bool, err error) {
	f, r.need, ok, err = Cut(r.Buffer.Bytes(), r.limit)
	if ok {
		r.Buffer.Take(r.need)
		r.need = 0
	}
	return f, ok, err
}

// SetLimit changes the size of the largest packet.
func (r *Reader) SetLimit(limit int) { r.limit = limit }

// Read waits for the next packet.
func (r *Reader) Read() (Frame, error) {
	for {
		f, ok, err := r.Next()
		if ok || err != nil {
			return f, err
		}
		if err := r.Fill(); err != nil {
			return f, err
		}
	}
}

// Fill waits for the memory and then for more bytes, with one read. Call it when Next
// has no more.
func (r *Reader) Fill() error {
	err := r.Buffer.Fill(r.src, r.need)
	if errors.Is(err, io.EOF) && len(r.Buffer.Bytes()) > 0 {
		return io.ErrUnexpectedEOF
	}
	return err
}

// BeginsWithAckedPublish reports whether the first packet in b is a PUBLISH at QoS 1 or 2.
func BeginsWithAckedPublish(b []byte) bool {
	const qosBits = 0b0110
	return len(b) > 0 && Type(b[0]>>4) == PUBLISH && b[0]&qosBits != 0
}
