package zeromq

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/internal/wire/zmtp"
	"sluice/tests/harness"
)

// The last message before the ping is one that no route takes, so it has no commit to wait for.
func TestAPingIsAnsweredOnlyOnceAllBeforeItIsOnDisk(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	site := ingresstest.New(t, buffer.Config{SyncInterval: 500 * time.Millisecond}, broker.Config{})
	s, err := Listen(Config{Socket: "pull", Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}}, site.Input)
	must(err)
	site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
	conn, err := (&zmtp.Peer{Address: s.Addr().String()}).Dial(t.Context(), "push", 1<<10)
	must(err)
	defer conn.Close()

	site.Publish(message.Message{Topic: "$queue/starts-the-interval"})
	for i, topic := range []string{"up/a", "unrouted"} {
		conn.Send([]byte(topic), []byte("x"))
		must(conn.Flush())
		harness.Eventually(t, topic+" is submitted", func() bool { return site.Input.Stats().Accepted == uint64(i+2) })
	}
	must(conn.Ping())
	answer, err := conn.Receive()
	must(err)
	site.CutPower()
	if stored := site.DrainPayloads(); answer.Command != zmtp.Pong || !slices.Equal(stored, []string{"x"}) {
		t.Errorf("after a %q, the disk has %q", answer.Command, stored)
	}
}

var opening = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48) +
	"\x04\x1a\x05READY\x0bSocket-Type\x00\x00\x00\x04PUSH"

// stall has a peer send these bytes, and then nothing.
func stall(t *testing.T, said string) (*ingresstest.Site, net.Conn) {
	t.Helper()
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	s, err := Listen(Config{Socket: "pull", Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}}, site.Input)
	if err != nil {
		t.Fatal(err)
	}
	site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
	conn, err := net.Dial("tcp", s.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, said); err != nil {
		t.Fatal(err)
	}
	return site, conn
}

func TestTheBudgetPaysForAStalledPeerFromItsHandshakeOn(t *testing.T) {
	const sent = 6000
	for name, head := range map[string]string{
		"in a command of the handshake": opening[:64] + "\x06\x00\x00\x00\x00\x00\x00\x1f\xff",
		"in its first frame":            opening + "\x02\x00\x00\x00\x00\x00\x00\xff\xff",
	} {
		t.Run(name, func(t *testing.T) {
			site, conn := stall(t, head+strings.Repeat("x", sent))
			harness.Eventually(t, "its bytes are paid for", func() bool { return site.Input.Budget().Used() >= sent })
			_ = conn.Close()
			harness.Eventually(t, "they are given back", func() bool { return site.Input.Budget().Used() == 0 })
		})
	}
}

func TestWholeMessagesAreNotHeldForAnUnfinishedOne(t *testing.T) {
	for name, unfinished := range map[string]string{
		"half a frame":            "\x00\x04up",
		"half a size":             "\x02\x00\x00",
		"one of two frames":       "\x01\x04up/b",
		"a frame and a heartbeat": "\x01\x04up/b\x04\x07\x04PING\x00\x00",
	} {
		t.Run(name, func(t *testing.T) {
			site, _ := stall(t, opening+"\x01\x04up/a\x00\x01x"+unfinished)
			harness.Eventually(t, "the whole one is submitted", func() bool { return site.Input.Stats().Accepted == 1 })
		})
	}
}

// The frames are given as one text, with a NUL between each two.
func FuzzMessage(f *testing.F) {
	for _, headers := range []string{
		`{"content-type":"text/plain","Reply-To":"a/b","correlation-id":"7","sluice-key":"base64:AP8=","\u00e9":"\ud800"}`,
		`{"sluice-site":"elsewhere","sluice-via":"a,b","Sluice-Id":"1"}`, `{"reply-to":"a/#"}`, `["a"]`, "{\"a\":\"\xff\"}",
		`{"n":1e308,"v":1.10,"t":true,"z":null,"o":{"a":[1]}}`, `{"long":"` + strings.Repeat("x", 300) + `"}`,
	} {
		f.Add([]byte("up/a\x00" + headers + "\x00payload"))
	}
	for _, frames := range []string{"payload", "up/a\x00payload", "up/+\x00payload", "up/a\x00{}\x00payload\x00more"} {
		f.Add([]byte(frames))
	}
	s := socket{cfg: Config{Topic: "up/default"}, input: ingresstest.New(f, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{}).Input}
	f.Fuzz(func(t *testing.T, text []byte) {
		frames, p := bytes.Split(text, []byte{0}), s.input.Publisher("")
		defer p.Discard()
		taken := s.add(p, frames) == nil
		p.Stage(func(b *buffer.Batch) {
			if !taken && b.Size() > 0 {
				t.Fatalf("%d bytes of a refused message are staged", b.Size())
			}
		})
		if taken && (len(frames) > 3 || len(frames) > 1 && message.CheckTopic(string(frames[0])) != nil) {
			t.Fatalf("%q was taken", frames)
		}
		var m message.Message
		if !taken || len(frames) < 3 {
			return
		}
		if err := readHeaders(frames[1], &m); err != nil || !json.Valid(frames[1]) || bytes.TrimSpace(frames[1])[0] != '{' {
			t.Fatalf("%q was taken for headers: %v", frames[1], err)
		}
		if !m.ID.IsZero() || m.Site != "" || m.Via != nil || m.ReplyTo != "" && message.CheckTopic(m.ReplyTo) != nil {
			t.Fatalf("the sender has set a history, or a reply address that is no topic: %+v", m)
		}
		room := len(frames[1]) - len(m.Key)
		for name, value := range m.AllHeaders() {
			if room -= len(name) + len(value); room < 0 || !utf8.ValidString(name) || !utf8.ValidString(value) {
				t.Fatalf("the header %q is %q, which is not UTF-8, or more than was sent", name, value)
			}
		}
	})
}
