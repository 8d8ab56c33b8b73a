package link

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"sluice/internal/message"
)

// A frame is a kind (one byte), the length of its body (a uvarint) and the body.
// PROTOCOL.md describes each kind. The frames hello, welcome and close are the
// same in every version, so that any two versions can tell each other what is wrong.
type kind byte

const (
	kindHello kind = iota + 1
	kindWelcome
	kindClose
	kindJoin
	kindResume
	kindBatch
	kindStored
	kindDelivered
	kindPing
	kindPong
	kindRequest // this kind and those below are new in version 2
	kindReply
	kindCancel
	kindWant
	kindWindow
	kindHanded
	kinds
)

// maxControl bounds the body of every frame but a batch, a request, a reply and a resume.
const maxControl = 4 << 10

// maxResume leaves room for a cursor's gaps.
const maxResume = 64 << 10

// A span is the protocol versions that one end speaks.
type span struct {
	Min int `json:"min"`
	Max int `json:"max"`
}

var spoken = span{Min: 1, Max: 2}

// agree returns the highest version in both spans.
func agree(edge, hub span) (int, error) {
	version := min(edge.Max, hub.Max)
	if version < max(edge.Min, hub.Min) {
		return 0, fmt.Errorf("no protocol version in common: the edge speaks %d to %d and the hub %d to %d; upgrade the older one",
			edge.Min, edge.Max, hub.Min, hub.Max)
	}
	return version, nil
}

// A Hello is what an edge says of itself.
type Hello struct {
	Site      string `json:"site"`
	Egress    string `json:"egress"`              // the name of the egress that dials
	Run       uint64 `json:"run,string"`          // tells a reconnection from another process
	Release   string `json:"release"`             // of Sluice
	TimeoutMS int64  `json:"timeout_ms"`          // how long a silent line takes to be noticed
	Bandwidth int64  `json:"bandwidth,omitempty"` // the most bytes a second, each way
	Delivered bool   `json:"delivered,omitempty"` // asks to be told what the hub has passed on
	Visit     bool   `json:"visit,omitempty"`     // it only collects commands, and sends to another hub

	// The rest is read from version 2 on.

	// Keeps says that the edge keeps each message until it is told that the hub has passed
	// it on, and keeps what the hub sets aside. With Delivered as well, it also waits for
	// the hub's windows and delays.
	Keeps bool `json:"keeps,omitempty"`
	// Term rises each time that the edge begins to keep its messages after it has not.
	Term uint64 `json:"term,omitempty"`
	// Roams says that the edge has other hubs, and so must hear often from one that lives.
	Roams bool `json:"roams,omitempty"`
}

// The bounds of a Hello's settings.
const (
	MinTimeout   = time.Second
	MaxTimeout   = 30 * time.Minute
	MinBandwidth = 256
)

func (h *Hello) timeout() time.Duration {
	return time.Duration(min(max(h.TimeoutMS, MinTimeout.Milliseconds()), MaxTimeout.Milliseconds())) * time.Millisecond
}

type hello struct {
	Versions span `json:"versions"`
	Hello
}

type welcome struct {
	Version int    `json:"version"`
	Site    string `json:"site"`
	Token   string `json:"token"` // joins the other lanes' streams to this one
}

// CheckSite reports why a name cannot be that of a site on a link.
func CheckSite(name string) error {
	odd := func(r rune) bool { return r == '/' || r == ',' || !unicode.IsPrint(r) }
	if name == "" || len(name) > 64 || !utf8.ValidString(name) || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%.80q is not a site's name; use 1 to 64 bytes of printable text with no slash or comma", name)
	}
	return nil
}

// A goodbye is the reason that the other end gave for closing the link.
type goodbye string

func (g goodbye) Error() string { return "the other end closed the link: " + string(g) }

// printable makes the other end's words safe to log.
func printable(body []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return utf8.RuneError
	}, string(body))
}

// A violation is input that the protocol does not allow.
type violation string

func (v violation) Error() string { return "link protocol violated: " + string(v) }

func frame(k kind, body []byte) []byte {
	return message.AppendField(append(make([]byte, 0, len(body)+6), byte(k)), body)
}

func closeFrame(reason error) []byte {
	text := reason.Error()
	return frame(kindClose, []byte(text[:min(len(text), maxControl)]))
}

func jsonFrame(k kind, v any) []byte {
	body, _ := json.Marshal(v) // cannot fail: it holds only strings and numbers
	return frame(k, body)
}

// A frameReader has no buffer of its own: QUIC and TLS already hold what has
// arrived, and an idle stream should cost nothing more.
type frameReader struct {
	io.Reader
	one [1]byte
}

func (r *frameReader) ReadByte() (byte, error) {
	_, err := io.ReadFull(r.Reader, r.one[:])
	return r.one[0], err
}

// next reads a frame, or returns a close frame as a goodbye. A batch may take
// batchLimit bytes. Memory is taken as bytes arrive, not as they are announced.
func (r *frameReader) next(batchLimit int) (kind, []byte, error) {
	first, err := r.ReadByte()
	if err != nil {
		return 0, nil, err
	}
	k, limit := kind(first), maxControl
	switch {
	case k == 0 || k >= kinds:
		return 0, nil, violation(fmt.Sprintf("no frame is of kind %d", k))
	case k == kindBatch:
		limit = batchLimit
	case k == kindResume:
		limit = maxResume
	case k == kindRequest || k == kindReply:
		limit = min(batchLimit, maxRequestFrame)
	}
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return 0, nil, err
	}
	if size > uint64(limit) {
		return 0, nil, violation(fmt.Sprintf("a frame of %d bytes is over the limit of %d", size, limit))
	}
	body := bytes.NewBuffer(make([]byte, 0, min(size, 64<<10)+bytes.MinRead))
	if _, err := io.CopyN(body, r.Reader, int64(size)); err != nil {
		return 0, nil, err
	}
	if k == kindClose {
		return 0, nil, goodbye(printable(body.Bytes()))
	}
	return k, body.Bytes(), nil
}

// expect reads the one frame that may come next in a handshake.
func expect(r io.Reader, want kind) ([]byte, error) {
	k, body, err := (&frameReader{Reader: r}).next(0)
	if err == nil && k != want {
		err = violation(fmt.Sprintf("a frame of kind %d came in place of kind %d", k, want))
	}
	return body, err
}

func joinFrame(lane message.Lane, token string) []byte {
	return frame(kindJoin, append([]byte{byte(lane)}, token...))
}
