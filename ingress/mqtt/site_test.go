package mqtt

import (
	"bytes"
	"context"
	"net"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// A site makes servers in front of an ingresstest.Site.
type site struct {
	*ingresstest.Site
	t   testing.TB
	cfg Config
}

const smallBuffer = 16 << 20

// simulate runs a test on simulated time. Syncs are a second apart, so whatever
// is acknowledged too early is not on disk.
func simulate(t *testing.T, cfg Config, test func(t *testing.T, s *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, newSite(t, cfg, buffer.Config{MaxSize: smallBuffer, SyncInterval: time.Second}))
	})
}

func newSite(t testing.TB, cfg Config, space buffer.Config) *site {
	return &site{ingresstest.New(t, space, broker.Config{MaxQueues: 1}), t, cfg}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen serves real sockets, and returns their address.
func (s *site) listen() string {
	s.cfg.Listen = "127.0.0.1:0"
	server, err := Listen(s.cfg, s.Input, s.Broker)
	must(s.t, err)
	s.Go(func(ctx context.Context) { _ = server.Serve(ctx) })
	return server.Addr().String()
}

// A client speaks packets, and does nothing by itself but read them.
type client struct {
	net.Conn
	t       testing.TB
	version mqtt.Version
	frames  chan mqtt.Frame
	connack mqtt.Connack
}

func newClient(t testing.TB, nc net.Conn, v mqtt.Version) *client {
	c := &client{Conn: nc, t: t, version: v, frames: make(chan mqtt.Frame, 4096)}
	t.Cleanup(func() { _ = nc.Close() })
	go func() {
		defer close(c.frames)
		for r := mqtt.NewReader(nc, mqtt.MaxPacket); ; {
			f, err := r.Read()
			if err != nil {
				return
			}
			c.frames <- mqtt.Frame{Header: f.Header, Body: bytes.Clone(f.Body)}
		}
	}()
	return c
}

func (s *site) dial(v mqtt.Version) *client {
	near, far := net.Pipe()
	server := New(s.cfg, s.Input, s.Broker)
	s.Go(func(ctx context.Context) { server.ServeConn(ctx, far) })
	return newClient(s.t, near, v)
}

func (s *site) connect(p mqtt.Connect) *client {
	s.t.Helper()
	return s.dial(p.Version).connect(p)
}

func (c *client) connect(p mqtt.Connect) *client {
	c.t.Helper()
	c.write(p.Append(nil))
	must(c.t, c.connack.Decode(c.next(mqtt.CONNACK), c.version))
	return c
}

func (c *client) write(b []byte) {
	c.t.Helper()
	_, err := c.Write(b)
	must(c.t, err)
}

type packet interface {
	Append([]byte, mqtt.Version) []byte
}

// send writes the packets in one write.
func (c *client) send(packets ...packet) {
	c.t.Helper()
	var b []byte
	for _, p := range packets {
		b = p.Append(b, c.version)
	}
	c.write(b)
}

func publish(id uint16, qos byte, topic, payload string) *mqtt.Publish {
	return &mqtt.Publish{ID: id, Message: message.Message{QoS: qos, Topic: topic, Payload: []byte(payload)}}
}

func (c *client) next(want mqtt.Type) mqtt.Frame {
	c.t.Helper()
	select {
	case f, open := <-c.frames:
		if !open || f.Type() != want {
			c.t.Fatalf("got %v %q (open: %v), want %v", f.Type(), f.Body, open, want)
		}
		return f
	case <-time.After(2 * time.Minute):
		c.t.Fatalf("no %v came", want)
		panic("unreachable")
	}
}

func (c *client) wantAck(t mqtt.Type, id uint16) {
	c.t.Helper()
	var ack mqtt.Ack
	if must(c.t, ack.Decode(c.next(t), c.version)); ack.ID != id {
		c.t.Fatalf("got %v %d, want %d", t, ack.ID, id)
	}
}

func (c *client) wantMessage(payload string) *mqtt.Publish {
	c.t.Helper()
	p := new(mqtt.Publish)
	if must(c.t, p.Decode(c.next(mqtt.PUBLISH), c.version)); string(p.Message.Payload) != payload {
		c.t.Fatalf("got %.40q, want %.40q", p.Message.Payload, payload)
	}
	return p
}

// wantQuiet needs simulated time.
func (c *client) wantQuiet(d time.Duration) {
	c.t.Helper()
	select {
	case f, open := <-c.frames:
		c.t.Fatalf("got %v %q (open: %v), want nothing", f.Type(), f.Body, open)
	case <-time.After(d):
	}
}

// wantEnd requires the connection to end, and in version 5 with this reason.
func (c *client) wantEnd(reason mqtt.Reason) {
	c.t.Helper()
	if c.version == mqtt.V5 && reason != mqtt.Success {
		var d mqtt.Disconnect
		if must(c.t, d.Decode(c.next(mqtt.DISCONNECT), c.version)); d.Reason != reason {
			c.t.Fatalf("ended with %v: %s; want %v", d.Reason, d.Cause, reason)
		}
	}
	if f, open := <-c.frames; open {
		c.t.Fatalf("got %v, want the end", f.Type())
	}
}

func (c *client) subscribe(id uint32, subs ...mqtt.Subscription) []mqtt.Reason {
	c.t.Helper()
	c.send(&mqtt.Subscribe{ID: 1, SubscriptionID: id, Subscriptions: subs})
	var ack mqtt.Suback
	must(c.t, ack.Decode(c.next(mqtt.SUBACK), c.version))
	return ack.Reasons
}

func want[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
