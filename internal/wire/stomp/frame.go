// Package stomp reads and writes the frames of STOMP 1.0, 1.1 and 1.2.
//
// Reading takes time in proportion to the bytes read, however they are split,
// and memory in proportion to the bytes that arrived, never to a declared length.
// A frame that has been read points into the Reader's buffer. Writing keeps any
// header inside its own line.
package stomp

import (
	"strconv"
	"strings"

	"sluice/internal/message"
)

// A Version is a revision of the protocol. The zero value is 1.0, which escapes
// nothing, and so is also how CONNECTED is written in every revision.
type Version uint8

// The revisions, oldest first.
const (
	V10 Version = iota
	V11
	V12
)

func (v Version) String() string { return [...]string{"1.0", "1.1", "1.2"}[v] }

// Negotiate returns the newest revision that an accept-version header offers.
func Negotiate(offered string) (v Version, ok bool) {
	for name := range strings.SplitSeq(offered, ",") {
		for known := V10; known <= V12; known++ {
			if strings.TrimSpace(name) == known.String() {
				v, ok = max(v, known), true
			}
		}
	}
	return v, ok || offered == ""
}

// The commands that a client sends.
const (
	Connect     = "CONNECT"
	Stomp       = "STOMP"
	Send        = "SEND"
	Subscribe   = "SUBSCRIBE"
	Unsubscribe = "UNSUBSCRIBE"
	Ack         = "ACK"
	Nack        = "NACK"
	Begin       = "BEGIN"
	Commit      = "COMMIT"
	Abort       = "ABORT"
	Disconnect  = "DISCONNECT"
)

// The commands that a server sends.
const (
	Connected = "CONNECTED"
	Message   = "MESSAGE"
	Receipt   = "RECEIPT"
	Error     = "ERROR"
)

func known(command string) bool {
	switch command {
	case Connect, Stomp, Send, Subscribe, Unsubscribe, Ack, Nack, Begin, Commit, Abort, Disconnect,
		Connected, Message, Receipt, Error:
		return true
	}
	return false
}

// A Frame is a command, its headers without their escapes, and a body.
type Frame struct {
	Command string
	Headers []message.Header
	Body    []byte
}

// Lookup returns the first header with this name, as a repeat does not count.
func (f *Frame) Lookup(name string) (value string, ok bool) {
	for i := range f.Headers {
		if f.Headers[i].Name == name {
			return f.Headers[i].Value, true
		}
	}
	return "", false
}

// Get is Lookup for a header whose absence means the same as an empty value.
func (f *Frame) Get(name string) string {
	value, _ := f.Lookup(name)
	return value
}

// AppendCommand starts a frame, which AppendHeader continues and AppendBody or
// AppendEnd completes.
func AppendCommand(b []byte, command string) []byte { return append(append(b, command...), '\n') }

// AppendHeader appends one header. A byte that this revision has no way to carry
// becomes an underscore in a name and a space in a value.
func (v Version) AppendHeader(b []byte, name, value string) []byte {
	b = append(v.appendEscaped(b, name, '_'), ':')
	return append(v.appendEscaped(b, value, ' '), '\n')
}

var escapes = [256]byte{'\n': 'n', '\r': 'r', ':': 'c', '\\': '\\', 0: '0'}

func (v Version) appendEscaped(b []byte, s string, standIn byte) []byte {
	plain := 0
	for i := range len(s) {
		c := s[i]
		if escapes[c] == 0 || v == V10 && (c == '\\' || c == ':' && standIn == ' ') {
			continue
		}
		b, plain = append(b, s[plain:i]...), i+1
		if c == 0 || v == V10 || v == V11 && c == '\r' {
			b = append(b, standIn)
		} else {
			b = append(b, '\\', escapes[c])
		}
	}
	return append(b, s[plain:]...)
}

// AppendBody completes a frame with a content-length header and a body.
func AppendBody(b, body []byte) []byte {
	b = strconv.AppendInt(append(b, lengthPrefix...), int64(len(body)), 10)
	return append(append(append(b, '\n', '\n'), body...), 0)
}

// AppendEnd completes a frame that has no body.
func AppendEnd(b []byte) []byte { return append(b, '\n', 0) }
