package http

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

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
