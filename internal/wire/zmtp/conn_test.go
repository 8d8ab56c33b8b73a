package zmtp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
)

// A script is a peer that says these bytes, whatever it is told.
type script struct {
	net.Conn
	said io.Reader
	told io.Writer
}

func (s script) Read(b []byte) (int, error)  { return s.said.Read(b) }
func (s script) Write(b []byte) (int, error) { return s.told.Write(b) }
func (script) Close() error                  { return nil }

var opening = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48) + "\x04\x1a\x05READY\x0bSocket-Type\x00\x00\x00\x04PUSH"

const limit = 10

func accept(t *testing.T, said string) (*Conn, error) {
	return Accept(t.Context(), script{said: strings.NewReader(said), told: io.Discard}, "pull", limit, func(_, _ string) error { return nil })
}

func TestAMessagePastTheLimitsIsPassedOver(t *testing.T) {
	for name, frames := range map[string]string{
		"one frame":   "\x00\x0b12345678901",
		"together":    "\x01\x06123456\x01\x06123456\x00\x011",
		"many frames": strings.Repeat("\x01\x00", 1000) + "\x00\x00",
	} {
		c, err := accept(t, opening+frames+"\x01\x01a\x04\x07\x04PING\x00\x00\x00\x01b")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := c.Receive(); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
		if m, err := c.Receive(); err != nil || string(bytes.Join(m.Frames, []byte(" "))) != "a b" {
			t.Errorf("%s: then %q, %v", name, m, err)
		}
	}
}

// hear returns all that a connection receives, with a zero Message for one passed over.
func hear(t *testing.T, c *Conn) (heard []Message) {
	for {
		m, err := c.Receive()
		if err != nil && !errors.Is(err, ErrTooLarge) {
			return heard
		}
		if err == nil && (len(m.Frames) == 0 || len(m.Frames) > maxFrames || m.Command == "" && len(bytes.Join(m.Frames, nil)) > limit) {
			t.Fatalf("got %q", m)
		}
		heard = append(heard, m)
	}
}

// The peer says the same to an end that listens and to one that dials. Under CURVE it
// boxes its frames, and then someone with no key adds what is forged.
func FuzzNoPeerGetsMoreThanTheLimitHeld(f *testing.F) {
	greeting, ready := opening[:64], opening[64:]
	plain, curve := strings.Replace(greeting, "NULL\x00", "PLAIN", 1), strings.Replace(greeting, "NULL\x00", "CURVE", 1)
	const welcome = "\x04\x08\x07WELCOME"
	for _, seed := range [][2]string{
		{opening + "\x02\x7f\xff\xff\xff\xff\xff\xff\xff"},
		{opening + "\x06\x00\x00\x00\x01\x00\x00\x00\x00"},
		{opening + "\x01\x01a\x04\x07\x04PING\x00\x00\x00\x01b\x04\x05\x04PONG", "\x00\x01c"},
		{opening + "\x01\x06123456\x00\x06123456\x00\x01a", "\x00\x22\x07MESSAGE" + strings.Repeat("\x01", 26)},
		{strings.Replace(opening, "PUSH", "PULL", 1), "\x00\x09\x07MESSAGE\x01"},
		{greeting + "\x04\x0a\x05ERROR\x03400"},
		{plain + "\x04\x08\x05HELLO\xffu"},
		{plain + "\x04\x0a\x05HELLO\x01u\x01p\x04\x1d\x08INITIATE" + ready[8:] + "\x00\x01a"},
		{plain + welcome + ready + "\x00\x01a"},
		{curve, welcome},
		{curve, "\x04\xa8\x07WELCOME" + strings.Repeat("w", 160)},
		{curve + welcome, ready},
		{curve + welcome + ready + "\x00\x01a", "\x00\x01b"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, said, forged string) {
		if c, err := accept(t, said); err == nil {
			hear(t, c)
		}
		if len(said) < len(greeting) {
			return
		}
		mechanism, frames := strings.TrimRight(said[12:32], "\x00"), shortFrames(said[len(greeting):])
		for name, peer := range map[string]Peer{"NULL": {}, "PLAIN": {Username: "u", Password: "opensesame"}} {
			var told strings.Builder
			c, err := peer.open(t.Context(), script{said: strings.NewReader(said), told: &told}, "pull", limit)
			if name != mechanism && (err == nil || told.Len() > len(greeting)) {
				t.Fatalf("a peer that logs in by %q was told %q, and then: %v", mechanism, &told, err)
			} else if err == nil && !strings.Contains(said, "\x00\x00\x00\x04PUSH") {
				t.Fatal("the peer is no PUSH")
			} else if err == nil {
				hear(t, c)
			}
		}

		// The handshake's arithmetic is slow, so other inputs start with a tunnel.
		var c *Conn
		if mechanism == "CURVE" {
			var err error
			if c, err = dialCurve(t, said[:len(greeting)], frames, forged); err != nil {
				if strings.HasPrefix(said, curve+welcome+ready) {
					t.Fatal(err)
				}
				return
			} else if len(frames) < 2 {
				t.Fatal("a forged handshake was taken")
			}
			frames = frames[2:]
		} else {
			c = reading(boxes(frames, new([32]byte)) + forged)
			c.curve = new(tunnel)
		}
		if got, want := hear(t, c), hear(t, reading(strings.Join(frames, ""))); !reflect.DeepEqual(got, want) {
			t.Fatalf("boxed, the frames give %q, and in the clear %q", got, want)
		}
	})
}
