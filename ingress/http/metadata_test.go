package http

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"slices"
	"testing"

	"sluice/internal/message"
)

// raw sends a request as it is written, and returns the answer's status.
func (s *site) raw(request string) int {
	s.t.Helper()
	conn, err := s.client.Transport.(*http.Transport).DialContext(s.t.Context(), "", "")
	must(s.t, err)
	defer conn.Close()
	go io.WriteString(conn, request) //nolint:errcheck // the server may hang up
	r, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(s.t, err)
	defer r.Body.Close()
	_, _ = io.Copy(io.Discard, r.Body)
	return r.StatusCode
}

func TestABodyThatWouldNotBeReadIsRefused(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		const post = "POST /v1/publish/up HTTP/1.1\r\nHost: h\r\n"
		for request, want := range map[string]int{
			post + "\r\n{\"v\":1}":                          411,
			"POST /v1/publish/up HTTP/1.0\r\n\r\n{\"v\":1}": 411,
			"POST /v1/publish/up HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n": 411,
			post + "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nHeader-A: 1\r\n\r\n":           400,
			post + "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n":                         202,
			"GET /v1/subscribe/a HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n\r\nx":                 400,
		} {
			if got := s.raw(request); got != want {
				t.Errorf("%q got %d, want %d", request, got, want)
			}
		}
		s.expectStored("ok")
	})
}

func TestTheQueryBecomesHeaders(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		s.do("POST /v1/publish/up?event=join&key=k&client=c&n=1&n=2", "x", "Ce-Type: t").expect(202, "")
		m := s.Drain()[0]
		want := []message.Header{{Name: "ce-type", Value: "t"}, {Name: "event", Value: "join"}, {Name: "n", Value: "1"}, {Name: "n", Value: "2"}}
		if !slices.Equal(m.Headers, want) || string(m.Key) != "k" {
			t.Errorf("stored %+v", m)
		}
	})
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		sum := sha256.Sum256([]byte("ok"))
		checksum := "Content-Digest: sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"
		for _, c := range []struct {
			line, body, cause string
			headers           []string
		}{
			{"POST /v1/publish/up?key=a&key=b", "x", "key 2 times", nil},
			{"POST /v1/publish/up?Retain=true", "x", "lower case", nil},
			{"POST /v1/publish/$queue/q?retain=true", "x", "retain is for a topic", nil},
			{"POST /v1/publish/up?sluice-id=1", "x", "sluice-id", nil},
			{"POST /v1/publish/up", "x", "Content-Range", []string{"Content-Range: bytes 0-0/2"}},
			{"POST /v1/publish/up", "x", "Idempotency-Key has 2", []string{"Idempotency-Key: a", "Idempotency-Key: b"}},
			{"POST /v1/publish/up", "x", "Content-Digest", []string{checksum}},
			{"POST /v1/publish/up", compress(t, "deflate", "x") + "more", "follow its end", []string{"Content-Encoding: deflate"}},
			{"POST /v1/publish", `{"topic":"up","topic":"b"}`, "a second time", nil},
			{"POST /v1/publish", `{"topic":"up","id":1}`, "is for /v1/ws", nil},
			{"GET /v1/subscribe/a?durable=true", "", "durable", nil},
			{"GET /v1/subscribe/a", "", "Last-Event-ID", []string{"Last-Event-ID: 1"}},
			{"GET /v1/subscribe/$queue/q", "", "not the id", []string{"Last-Event-ID: 1"}},
		} {
			s.do(c.line, c.body, c.headers...).expect(400, c.cause)
		}
		s.do("POST /v1/publish/up", "ok", checksum).expect(202, "")
		s.expectStored("ok")
	})
}
