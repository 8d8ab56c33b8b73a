package http

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
)

// take reads these payloads from the queue and no more. It returns the last one's id, and
// the stream, which is still open.
func (s *site) take(payloads string, headers ...string) (id string, stream io.Closer) {
	s.t.Helper()
	r := s.open("GET /v1/subscribe/$queue/q", nil, headers...)
	defer time.AfterFunc(time.Minute, func() { _ = r.Body.Close() }).Stop()
	lines := bufio.NewScanner(r.Body)
	for want := range strings.FieldsSeq(payloads) {
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "data: ") {
			if text, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
				id = text
			}
		}
		if got := gjson.Get(strings.TrimPrefix(lines.Text(), "data: "), "payload").Str; got != want {
			s.t.Fatalf("got %q (%s), want %q", got, r.Status, want)
		}
	}
	return id, r.Body
}

func (s *site) enqueue(payloads string) {
	for payload := range strings.FieldsSeq(payloads) {
		s.Publish(message.Message{Topic: "$queue/q", Payload: []byte(payload), QoS: 1})
	}
}

func TestAConsumerGoesOnAfterItsLastEvent(t *testing.T) {
	for name, interrupt := range map[string]func(s *site, stream io.Closer){
		"it closes":          func(_ *site, stream io.Closer) { _ = stream.Close(); time.Sleep(3 * time.Second) },
		"it is long away":    func(_ *site, stream io.Closer) { _ = stream.Close(); time.Sleep(time.Hour) },
		"its line goes dead": func(*site, io.Closer) {},
		"the power is cut":   func(s *site, _ io.Closer) { s.cutPower() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Config{}, func(_ *testing.T, s *site) {
				s.enqueue("a b c d e")
				id, first := s.take("a b")
				defer first.Close()
				interrupt(s, first)
				id, second := s.take("c d", "Last-Event-ID: "+id)
				defer second.Close()
				interrupt(s, second)
				s.enqueue("f")
				_, third := s.take("e f", "Last-Event-ID: "+id)
				defer third.Close()
			})
		})
	}
}

func TestWhatMayNotHaveBeenReadGoesToTheNextConsumer(t *testing.T) {
	for _, c := range []struct {
		header string
		stays  time.Duration
		next   string
	}{
		{"Accept: */*", 0, "a b c"},
		{"Via: 1.1 proxy", 5 * time.Second, "a b c"},
		{"Accept: */*", 5 * time.Second, "c"}, // it read all that came, and closed cleanly
	} {
		t.Run(fmt.Sprint(c.stays, c.next), func(t *testing.T) {
			simulate(t, Config{}, func(_ *testing.T, s *site) {
				s.enqueue("a b")
				_, first := s.take("a b", c.header)
				time.Sleep(c.stays)
				_ = first.Close()
				time.Sleep(time.Minute)
				s.enqueue("c")
				_, second := s.take(c.next)
				defer second.Close()
			})
		})
	}
}

func TestAConsumerThatComesBackBeforeItIsMissedKeepsTheOrder(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		s.enqueue("a b")
		_, first := s.take("a")
		time.AfterFunc(100*time.Millisecond, func() { _ = first.Close(); s.enqueue("c") })
		_, second := s.take("a b c")
		defer second.Close()
	})
}

func TestAConsumerThatStaysNeitherFillsTheBufferNorMissesAnything(t *testing.T) {
	if testing.Short() {
		t.Skip("it sends 50 MB")
	}
	const size, total = 250_000, 100
	// The small buffer has the stream ended for its room. In the large one, old events count as read.
	for space, wantsEnding := range map[config.Size]bool{8 << 20: true, 512 << 20: false} {
		synctest.Test(t, func(t *testing.T) {
			s := &site{Site: ingresstest.New(t, buffer.Config{MaxSize: space}, broker.Config{}), t: t}
			s.serve()
			go func() {
				for n := range total {
					s.Publish(message.Message{Topic: "$queue/q", Key: fmt.Append(nil, n), Payload: bytes.Repeat([]byte{'x'}, size), QoS: 1})
				}
			}()
			id, next, streams := "", 0, 0
			for ; next < total; streams++ {
				r := s.open("GET /v1/subscribe/$queue/q", nil, "Last-Event-ID: "+id)
				lines := bufio.NewScanner(r.Body)
				lines.Buffer(nil, 2*size)
				for next < total && lines.Scan() {
					name, value, _ := strings.Cut(lines.Text(), ": ")
					switch name {
					case "id":
						id = value
					case "data":
						if got := gjson.Get(value, "key").Int(); got != int64(next) {
							t.Fatalf("%d came where %d was due", got, next)
						}
						next++
					}
				}
				_ = r.Body.Close()
			}
			if streams > 1 != wantsEnding {
				t.Errorf("a buffer of %v took %d streams", space, streams)
			}
			time.Sleep(time.Minute)
			for queue := range s.Broker.Sessions {
				if queue.Messages*size > 18<<20 {
					t.Errorf("%d messages are kept", queue.Messages)
				}
			}
		})
	}
}
