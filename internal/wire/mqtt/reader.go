package mqtt

import (
	"errors"
	"io"
	"math/bits"
	"sync"
	"syscall"

	"sluice/internal/wire/socket"
)

const (
	idleSize = 512      // the buffer that waits on a stream which cannot be polled
	busySize = 16 << 10 // the most that it grows to after a burst, which is a TLS record
	readSize = 64 << 10 // the most that one read takes, unless a larger packet is arriving
)

// buffers holds, at index n, spare buffers of 1<<n bytes.
var buffers [30]sync.Pool

// A Reader cuts a stream into packets. It refuses a packet above its limit on
// seeing the length, and its memory follows the bytes that have arrived, never
// the length declared. While it waits on a TCP connection it holds no buffer.
// It is one goroutine's.
type Reader struct {
	src   io.Reader
	limit int

	buf        *[]byte
	start, end int  // the bytes of buf that have not been returned
	need       int  // the size of the packet at start, if known
	burst      int  // the bytes read since the stream was last idle
	filled     bool // the last read took all the room that it was given

	raw     syscall.RawConn
	tryRead func(fd uintptr) bool // r.readNow, made once
	rawErr  error
}

// NewReader returns a reader of packets of up to limit bytes.
func NewReader(src io.Reader, limit int) *Reader {
	r := &Reader{src: src, limit: limit, raw: socket.Raw(src)}
	if r.raw != nil {
		r.tryRead = r.readNow
	}
	return r
}

// Cut returns the first packet in b and its size. If b ends too soon, the frame
// is not ok, and the size is zero unless the packet has declared it.
func Cut(b []byte, limit int) (f Frame, size int, ok bool, err error) {
	for i, length := 1, 0; i < len(b); i++ {
		length |= int(b[i]&0x7F) << (7 * (i - 1))
		switch size = i + 1 + length; {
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

// Next returns the next packet, if all of it has arrived. A frame is good until
// the next Fill or Read.
func (r *Reader) Next() (f Frame, ok bool, err error) {
	r.need = 0
	if r.start == r.end {
		return f, false, nil
	}
	f, r.need, ok, err = Cut((*r.buf)[r.start:r.end], r.limit)
	if ok {
		r.start += r.need
	}
	return f, ok, err
}

// Pending returns the size of the packet that Next has found incomplete, or zero
// if it has not declared one yet.
func (r *Reader) Pending() int { return r.need }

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

// Fill waits for more bytes, with one read. Call it when Next has no more.
func (r *Reader) Fill() error {
	err := r.fill()
	if errors.Is(err, io.EOF) && r.start < r.end {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *Reader) fill() error {
	if r.raw != nil {
		if err := r.raw.Read(r.tryRead); err != nil {
			return err
		}
		return r.rawErr
	}
	size := r.wanted()
	if r.start == r.end && !r.filled {
		// Room for a burst like the last, so that it is one batch and not two.
		size, r.burst = min(max(idleSize, r.burst+1), busySize), 0
	}
	room := r.room(size)
	n, err := r.src.Read(room)
	r.end, r.burst = r.end+n, min(r.burst+n, busySize)
	r.filled = n == len(room)
	if n > 0 {
		return nil // a stream gives its error again
	}
	return err
}

// readNow reads what the socket has. If that is nothing, it gives back the
// memory that it does not need before the runtime parks the goroutine.
func (r *Reader) readNow(fd uintptr) (done bool) {
	n, err := socket.Read(fd, r.room(r.wanted()))
	if errors.Is(err, socket.ErrWouldBlock) {
		if held := r.end - r.start; held < len(*r.buf)/4 {
			r.resize(held)
		}
		return false
	}
	r.end, r.rawErr = r.end+n, err
	return true
}

// wanted returns how many bytes to hold after the next read.
func (r *Reader) wanted() int {
	held := r.end - r.start
	return max(readSize, held+1, min(2*held, r.need))
}

// room returns where to read so as to hold about size bytes.
func (r *Reader) room(size int) []byte {
	if r.buf == nil || len(*r.buf) < size || len(*r.buf)/2 >= size {
		r.resize(size)
	} else if r.start > 0 {
		r.start, r.end = 0, copy(*r.buf, (*r.buf)[r.start:r.end])
	}
	return (*r.buf)[r.end:]
}

// resize moves the bytes held to the smallest buffer that has size bytes.
func (r *Reader) resize(size int) {
	old, held := r.buf, 0
	r.buf = nil
	if size > 0 {
		class := bits.Len(uint(max(size, idleSize) - 1))
		if r.buf, _ = buffers[class].Get().(*[]byte); r.buf == nil {
			r.buf = new(make([]byte, 1<<class))
		}
	}
	if r.start < r.end {
		held = copy(*r.buf, (*old)[r.start:r.end])
	}
	if old != nil {
		buffers[bits.Len(uint(len(*old)-1))].Put(old)
	}
	r.start, r.end = 0, held
}
