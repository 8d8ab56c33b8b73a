package http

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

func TestEventsKeepTheirFramingThroughQuietHours(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		r := s.open("GET /v1/subscribe/a/%23", nil)
		defer r.Body.Close()
		events := make(chan string, 10)
		comments := 0
		go func() {
			defer close(events)
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				if line := lines.Text(); strings.HasPrefix(line, ":") {
					comments++
				} else if line != "" {
					events <- line
				}
			}
		}()
		time.Sleep(time.Hour)
		s.Publish(message.Message{Topic: "a/\nevent: x", Payload: []byte("<1>\r\n\ndata: forged"), Headers: []message.Header{{Name: "h", Value: "1"}, {Name: "h", Value: "2"}}})
		s.Publish(message.Message{Topic: "a", Payload: []byte{0xff}, Correlation: "\x00"})
		s.Publish(message.Message{Topic: "a"})
		for _, want := range []string{
			`data: {"topic":"a/\nevent: x","payload":"<1>\r\n\ndata: forged","headers":{"h":"1, 2"}}`,
			`data: {"topic":"a","payload_base64":"/w==","correlation_id":"base64:AA=="}`,
			`data: {"topic":"a","payload":""}`,
		} {
			if got := <-events; got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		}
		began := time.Now()
		s.Stop()
		if _, open := <-events; open || time.Since(began) >= stopGrace || comments < 200 {
			t.Errorf("the stream ended after %v, with %d comments", time.Since(began), comments)
		}
	})
}

func TestStreamThatIsNotReadGivesItsQueueBack(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		stuck := s.open("GET /v1/subscribe/$queue/q", nil)
		defer stuck.Body.Close()
		s.Publish(message.Message{Topic: "$queue/q", Payload: make([]byte, 100_000)})
		time.Sleep(time.Minute)
		next := s.open("GET /v1/subscribe/$queue/q", nil)
		defer next.Body.Close()
		time.Sleep(3 * writeTimeout)
		if text, _ := io.ReadAll(io.LimitReader(next.Body, 200)); !strings.Contains(string(text), "data: ") {
			t.Errorf("got %q", text)
		}
	})
}

func TestRequestGetsItsReplyOrTimesOut(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		began := time.Now()
		s.do("POST /v1/request/up/nobody?timeout=3s", "").expect(504, "within 3s")
		if took, m := time.Since(began), s.Drain()[0]; took != 3*time.Second || m.TTL != took {
			t.Errorf("it took %v, and the message expires in %v", took, m.TTL)
		}

		feed, err := s.Broker.Follow(t.Context(), nil, "pump", 0)
		must(t, err)
		go func() {
			requests, err := feed.Next(t.Context())
			if err != nil {
				return
			}
			time.Sleep(requestTimeout + time.Minute) // which bounds the request's arrival, not the wait
			m := requests[0].Message
			s.Publish(message.Message{
				Topic: m.ReplyTo, Correlation: m.Correlation, Payload: append([]byte("re: "), m.Payload...), ContentType: "text/html",
				Headers: []message.Header{{Name: "unit", Value: "C"}, {Name: "bad", Value: "a\r\nSet-Cookie: b"}},
			})
		}()
		h := s.do("POST /v1/request/pump?timeout=5m", "status", "Correlation-Id: 7").expect(200, "re: status").Header
		for name, want := range map[string]string{
			"Content-Type": "text/html", "Correlation-Id": "7", "Header-Unit": "C", "Header-Bad": "", "Set-Cookie": "", "Content-Security-Policy": "sandbox",
		} {
			if h.Get(name) != want {
				t.Errorf("%s is %q, want %q", name, h.Get(name), want)
			}
		}
	})
}
