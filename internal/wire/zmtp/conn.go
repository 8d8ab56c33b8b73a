// Package zmtp speaks ZeroMQ's protocol, versions 3.0 and 3.1, on one connection. It has
// no queue, and never holds more of a peer's message than its limit, whatever sizes the
// peer declares. One goroutine may read a Conn while others write.
package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"sluice/internal/budget"
)

// A frame is a byte of these flags, a size of one or eight bytes, and a body.
const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4

	maxFrames  = 16
	maxCommand = 8 << 10
	bufferSize = 32 << 10
)

// The commands that may follow a handshake.
const (
	Ping      = "PING"
	Pong      = "PONG"
	Subscribe = "SUBSCRIBE"
	Cancel    = "CANCEL"
)

// ErrTooLarge is for a message that was passed over. The connection is still good.
var ErrTooLarge = errors.New("the message is too large, or has too many frames")

var errMalformed = errors.New("the peer sent a malformed ZeroMQ command")

// A Conn is a connection to one peer.
type Conn struct {
	net.Conn
	// Heartbeats says that the peer speaks 3.1, and so answers a Ping.
	Heartbeats bool
	// Memory pays for what is received, once it has been given a budget. The goroutine that
	// reads must then call Release when it is done.
	Memory budget.Reservation

	socket string // this end's type
	limit  int
	in     budget.Buffer
	held   int // the part of Memory that is for the frames of the last message
	curve  *tunnel

	mu  sync.Mutex // guards out, and the tunnel's sending half
	out *bufio.Writer
}

// A Message is frames, or else a command and its one frame.
type Message struct {
	Command string
	Frames  [][]byte
}

// Buffered reports whether all of another message or command has arrived, so that Receive
// will not wait for the peer. Under CURVE, which hides where a message ends, it goes by frames.
func (c *Conn) Buffered() bool {
	begun := false
	for rest := c.in.Bytes(); len(rest) >= 2; {
		flags, size, head := rest[0], uint64(rest[1]), 2
		if flags&flagLong != 0 {
			head = 9
			if len(rest) < head {
				return false
			}
			size = binary.BigEndian.Uint64(rest[1:])
		}
		if size > uint64(len(rest)-head) {
			return false
		}
		command := flags&flagCommand != 0
		if command && !begun || !command && flags&flagMore == 0 {
			return true
		}
		begun, rest = true, rest[head+int(size):]
	}
	return false
}

// Release gives back Memory.
func (c *Conn) Release() {
	c.in.Release()
	c.Memory.Release()
	c.held = 0
}

// take waits for the next n bytes, which are good until the next take.
func (c *Conn) take(n int) ([]byte, error) {
	for len(c.in.Bytes()) < n {
		err := c.in.Fill(c.Conn, n)
		if errors.Is(err, io.EOF) && len(c.in.Bytes()) > 0 {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	b := c.in.Bytes()[:n]
	c.in.Take(n)
	return b, nil
}

// skip passes over n bytes without holding them.
func (c *Conn) skip(n uint64) error {
	for n > 0 {
		part, err := c.take(int(min(n, uint64(max(1, len(c.in.Bytes()))))))
		if err != nil {
			return err
		}
		n -= uint64(len(part))
	}
	return nil
}

// readFrame passes over the body of a frame that is larger than room. The body that it
// returns is good until the next take.
func (c *Conn) readFrame(room int) (flags byte, body []byte, err error) {
	head, err := c.take(2)
	if err != nil {
		return 0, nil, err
	}
	flags, size := head[0], uint64(head[1])
	if flags&flagLong != 0 {
		rest, err := c.take(7)
		if err != nil {
			return 0, nil, err
		}
		for _, b := range rest {
			size = size<<8 | uint64(b)
		}
	}
	if c.curve != nil { // only the flags inside the box count
		room = max(room, maxCommand) + curveOverhead
	} else if flags&flagCommand != 0 {
		room = maxCommand
	}
	switch {
	case size > uint64(room) && (c.curve != nil || flags&flagCommand != 0 || size > 1<<40):
		return 0, nil, fmt.Errorf("the peer declared a frame of %d bytes, which is too large", size)
	case size > uint64(room):
		if err := c.skip(size); err != nil {
			return 0, nil, err
		}
		return flags, nil, ErrTooLarge
	}
	body, err = c.take(int(size))
	if err != nil {
		return 0, nil, err
	}
	if c.curve != nil {
		return c.curve.open(body)
	}
	return flags, body, nil
}

// Receive returns the next message or command.
func (c *Conn) Receive() (m Message, err error) {
	_ = c.Memory.Grow(-c.held) // to shrink cannot fail
	c.held = 0
	var refused error
	for room := c.limit; ; {
		flags, body, err := c.readFrame(max(room, 0))
		room -= len(body)
		switch {
		case err != nil && !errors.Is(err, ErrTooLarge):
			return m, err
		case flags&flagCommand != 0:
			name, rest, ok := cutShort(body)
			if !ok || len(name) == 0 {
				return m, errMalformed
			}
			if len(m.Frames) == 0 && refused == nil {
				return Message{string(name), [][]byte{bytes.Clone(rest)}}, nil
			}
			// libzmq's heartbeat can fall between the frames of a message.
			room += len(body)
			if string(name) == Ping {
				if err := c.Answer(rest); err != nil {
					return m, err
				}
			}
			continue
		case err != nil || room < 0 || len(m.Frames) == maxFrames:
			m.Frames, room, refused = nil, 0, ErrTooLarge
		case refused == nil:
			if err := c.Memory.Grow(len(body)); err != nil {
				return m, err
			}
			c.held += len(body)
			m.Frames = append(m.Frames, bytes.Clone(body))
		}
		if flags&flagMore == 0 {
			return m, refused
		}
	}
}

// cutShort splits off a field that has a byte of length before it.
func cutShort(b []byte) (field, rest []byte, ok bool) {
	if len(b) == 0 || len(b) <= int(b[0]) {
		return nil, nil, false
	}
	return b[1 : 1+int(b[0])], b[1+int(b[0]):], true
}

func appendShort(b []byte, field string) []byte { return append(append(b, byte(len(field))), field...) }

// writeFrame leaves its error in the writer, for Flush.
func (c *Conn) writeFrame(flags byte, body []byte) {
	if c.curve != nil {
		flags, body = 0, c.curve.seal(flags, body)
	}
	head := append(c.out.AvailableBuffer(), flags, byte(len(body)))
	if len(body) > 255 {
		head = binary.BigEndian.AppendUint64(append(head[:0], flags|flagLong), uint64(len(body)))
	}
	_, _ = c.out.Write(head)
	_, _ = c.out.Write(body)
}

// Send buffers a message, and blocks while the peer does not read. Flush tells how it went.
func (c *Conn) Send(frames ...[]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := len(frames) - 1
	for _, frame := range frames[:last] {
		c.writeFrame(flagMore, frame)
	}
	c.writeFrame(0, frames[last])
}

// Flush writes what is buffered.
func (c *Conn) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Flush()
}

// Command sends a command behind what is buffered, and flushes.
func (c *Conn) Command(name string, body []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeFrame(flagCommand, append(appendShort(nil, name), body...))
	return c.out.Flush()
}

// Ping asks for a Pong, which the peer sends once it has read all that came before.
func (c *Conn) Ping() error { return c.Command(Ping, []byte{0, 0}) }

// Answer sends the Pong for a Ping's frame.
func (c *Conn) Answer(ping []byte) error { return c.Command(Pong, ping[min(2, len(ping)):]) }

// SubscribeTo asks a publisher for the messages whose first frame has the prefix.
func (c *Conn) SubscribeTo(prefix string) error {
	if c.Heartbeats {
		return c.Command(Subscribe, []byte(prefix))
	}
	c.Send(append([]byte{1}, prefix...))
	return c.Flush()
}
