package stomp

import (
	"bytes"
	"context"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

type site struct {
	*ingresstest.Site
	t   *testing.T
	cfg Config
}

// simulate runs a test on simulated time. Syncs are a second apart, so whatever
// is acknowledged too early is not on disk.
func simulate(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := ingresstest.New(t, buffer.Config{MaxSize: 4 << 20, SyncInterval: time.Second}, broker.Config{MaxQueued: 50})
		s.Publish(message.Message{Topic: "$queue/first-sync"})
		test(t, &site{Site: s, t: t})
	})
}

// A client does nothing by itself but read frames.
type client struct {
	net.Conn
	t         testing.TB
	frames    chan *wire.Frame
	connected *wire.Frame
}

func newClient(t testing.TB, conn net.Conn) *client {
	c := &client{Conn: conn, t: t, frames: make(chan *wire.Frame, 10_000)}
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		defer close(c.frames)
		for r := (wire.Reader{MaxBody: largestMessage}); ; {
			f := new(wire.Frame)
			ok, err := r.Next(f)
			if err != nil || !ok && r.Fill(conn) != nil {
				return
			}
			if ok {
				f.Command, f.Body = strings.Clone(f.Command), bytes.Clone(f.Body)
				for i, h := range f.Headers {
					f.Headers[i] = message.Header{Name: strings.Clone(h.Name), Value: strings.Clone(h.Value)}
				}
				if f.Command == wire.Connected {
					r.Version, _ = wire.Negotiate(f.Get("version"))
				}
				c.frames <- f
			}
		}
	}()
	return c
}

func (s *site) pipe() net.Conn {
	near, far := net.Pipe()
	server := New(s.cfg, s.Input, s.Broker)
	s.Go(func(ctx context.Context) { server.ServeConn(ctx, far) })
	return near
}

// connect sends CONNECT with these headers, or else asks for 1.2.
func (s *site) connect(headers ...string) *client {
	s.t.Helper()
	if headers == nil {
		headers = []string{"accept-version:1.2"}
	}
	c := newClient(s.t, s.pipe())
	c.write(frame("CONNECT "+strings.Join(headers, " "), ""))
	c.connected = c.expect("CONNECTED")
	return c
}

// frame spells a frame from its command and headers, with spaces between them.
func frame(head, body string) string {
	return strings.Join(strings.Fields(head), "\n") + "\n\n" + body + "\x00"
}

func (c *client) write(frames ...string) {
	c.t.Helper()
	if _, err := c.Write([]byte(strings.Join(frames, ""))); err != nil {
		c.t.Fatal(err)
	}
}

// do sends a frame and waits for its receipt, which must be the next frame.
func (c *client) do(head, body string) {
	c.t.Helper()
	c.write(frame(head+" receipt:done", body))
	c.expect("RECEIPT receipt-id:done")
}

// expect requires that the next frame has this command and these headers.
func (c *client) expect(head string) *wire.Frame {
	c.t.Helper()
	select {
	case f, open := <-c.frames:
		if !open {
			c.t.Fatalf("the connection ended; want %s", head)
		}
		want := strings.Fields(head)
		ok := f.Command == want[0]
		for _, header := range want[1:] {
			name, value, _ := strings.Cut(header, ":")
			ok = ok && f.Get(name) == value
		}
		if !ok {
			c.t.Fatalf("got %s %q %.80q; want %s", f.Command, f.Headers, f.Body, head)
		}
		return f
	case <-time.After(time.Hour / 2):
		c.t.Fatalf("nothing came; want %s", head)
		return nil
	}
}

// expectError requires an ERROR that names the cause, and then the end.
func (c *client) expectError(cause string) *wire.Frame {
	c.t.Helper()
	f := c.expect("ERROR")
	if !strings.Contains(f.Get("message"), cause) {
		c.t.Errorf("got the error %q, want %q", f.Get("message"), cause)
	}
	if extra, open := <-c.frames; open {
		c.t.Errorf("%s came after ERROR", extra.Command)
	}
	return f
}

// arrived returns the frames that come before the server has nothing more to do.
func (c *client) arrived() (frames []*wire.Frame) {
	time.Sleep(3 * time.Second) // simulated, and past the next sync
	synctest.Wait()
	for len(c.frames) > 0 {
		frames = append(frames, <-c.frames)
	}
	return frames
}

// expectBodies requires that just these messages arrive.
func (c *client) expectBodies(want string) []*wire.Frame {
	c.t.Helper()
	frames := c.arrived()
	var got []string
	for _, f := range frames {
		got = append(got, string(f.Body))
		if f.Command != wire.Message {
			c.t.Fatalf("got %s %q; want messages", f.Command, f.Headers)
		}
	}
	if strings.Join(got, " ") != want {
		c.t.Fatalf("got the messages %q, want %q", got, want)
	}
	return frames
}

func (s *site) expectStored(want string) {
	s.t.Helper()
	if got := strings.Join(s.DrainPayloads(), " "); got != want {
		s.t.Fatalf("stored %.200q, want %.200q", got, want)
	}
}
