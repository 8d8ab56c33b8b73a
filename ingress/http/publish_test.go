package http

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
)

const ndjson = "Content-Type: application/x-ndjson"

func TestAcceptedMeansOnDiskWithAllThatWasSent(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		s.do("POST /v1/publish/up//a%20b/..?key=k&expire=1m&retain=true&client=pump", "\x00\xff",
			"Content-Type: image/png", "Reply-To: back/1", "Correlation-Id: base64:AP8=", "Header-Unit: C", "Header-Unit: F",
			"Header-Sluice-Id: forged", "Traceparent: 00-1", "Authorization: secret", "X-Api-Key: secret",
		).expect(202, `{"accepted":1}`)
		s.cutPower()
		got := s.Drain()[0]
		want := &message.Message{
			ID: got.ID, Time: got.Time, Received: got.Received, Site: "here", Ingress: "devices", Client: "pump", QoS: 1, Offer: message.Offered,
			Topic: "up//a b/..", Key: []byte("k"), TTL: time.Minute, Retain: true, Payload: []byte("\x00\xff"),
			ContentType: "image/png", ReplyTo: "back/1", Correlation: "\x00\xff",
			Headers: []message.Header{{Name: "unit", Value: "C"}, {Name: "unit", Value: "F"}, {Name: "traceparent", Value: "00-1"}},
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}

func TestBatchReadsAsPeopleSaveIt(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		for _, body := range []string{
			"{\"id\":9007199254740993}\n[2]\n", "\uFEFF{\"id\":9007199254740993}\r\n\r\n  \r\n[2]", "\n{\"id\":9007199254740993} \n\uFEFF[2]\n\n",
		} {
			s.do("POST /v1/publish/up", body, "Content-Type: Application/X-NDJSON; charset=utf-8").expect(202, `{"accepted":2}`)
			s.expectStored(`{"id":9007199254740993} [2]`)
		}
	})
}

func TestEnvelopesNameTheirOwnTopics(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		s.do("POST /v1/publish?key=all", `{"topic":"up/a","payload":{"id":9007199254740993},"headers":{"n":"1"},"key":"own"}
{"topic":"up/b","payload":"a\nb","reply_to":"r","content_type":"text/plain"}
{"topic":"up/c","payload_base64":"AP8=","correlation_id":null}`, "Header-Batch: 7").expect(202, `{"accepted":3}`)
		var got []string
		for _, m := range s.Drain() {
			got = append(got, fmt.Sprintf("%s %q %s %v %s%s", m.Topic, m.Payload, m.Key, m.Headers, m.ReplyTo, m.ContentType))
		}
		want := []string{
			`up/a "{\"id\":9007199254740993}" own [{batch 7} {n 1}] `, `up/b "a\nb" all [{batch 7}] rtext/plain`, `up/c "\x00\xff" all [{batch 7}] `,
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestRefusalsNameTheCauseAndStoreNothing(t *testing.T) {
	const good = `{"topic":"up","payload":1}` + "\n\n"
	simulate(t, Config{MaxMessage: 50_000, MaxBatch: 300_000}, func(_ *testing.T, s *site) {
		for _, c := range []struct {
			line, body, header string
			status             int
			cause              string
		}{
			{"POST /v1/publish/", "", "", 400, "topic is empty"},
			{"POST /v1/publish/up/%23", "", "", 400, "only a filter"},
			{"POST /v1/publish/up?expire=5", "", "", 400, "such as 500ms"},
			{"POST /v1/publish/up?retain=maybe", "", "", 400, "true or false"},
			{"POST /v1/publish/up?a=%zz", "", "", 400, "query"},
			{"POST /v1/publish/up", "", "Reply-To: a/+", 400, "reply address"},
			{"POST /v1/publish/up", "", "Header-A: \xff", 400, "not UTF-8"},
			{"POST /v1/publish/up", "", "Content-Type: \xff", 400, "not UTF-8"},
			{"POST /v1/publish/up", "", "Idempotency-Key: " + strings.Repeat("k", 256), 400, "1 to 255"},
			{"POST /v1/publish/up", strings.Repeat("x", 50_001), "", 413, "max_message"},
			{"POST /v1/publish/up", "x", "Content-Encoding: br", 415, "gzip, deflate and zstd"},
			{"POST /v1/publish/up", "not compressed", "Content-Encoding: gzip", 400, "Content-Encoding"},
			{"POST /v1/publish/up", "not compressed", "Content-Encoding: zstd", 400, "Content-Encoding"},
			{"POST /v1/publish/up", "\n", ndjson, 400, "no lines"},
			{"POST /v1/publish/up", good + `{"v":NaN}`, ndjson, 400, "line 3: not one JSON value"},
			{"POST /v1/publish/up", good + "\"caf\xe9\"", ndjson, 400, "line 3: not UTF-8"},
			{"POST /v1/publish/up", good + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000), ndjson, 400, "max depth"},
			{"POST /v1/publish/up", good + strings.Repeat("1", 50_001), ndjson, 413, `"line":3`},
			{"POST /v1/publish/up?key=" + strings.Repeat("k", 10_000), strings.Repeat("1\n", 100), ndjson, 413, "twice max_batch"},
			{"POST /v1/publish/up", strings.Repeat("\n", 300_001), ndjson, 413, "max_batch"},
			{"POST /v1/publish", good + `[1]`, "", 400, "line 3: not an object"},
			{"POST /v1/publish", good + `{"payload":1}`, "", 400, "line 3: the topic is empty"},
			{"POST /v1/publish", good + `{"topic":"up","paylod":1}`, "", 400, `did you mean "payload"`},
			{"POST /v1/publish", good + `{"topic":7}`, "", 400, `"topic" must be a string`},
			{"POST /v1/publish", good + `{"topic":"up","headers":{"a":1}}`, "", 400, "values are strings"},
			{"POST /v1/publish", good + `{"topic":"up","payload_base64":"!"}`, "", 400, "base64"},
			{"POST /v1/publish", good + `{"topic":"up","headers":{` + strings.Repeat(`"a":"b",`, maxHeaders) + `"a":"b"}}`, "", 400, "128 headers"},
			{"POST /v1/request/up?timeout=1h", "", "", 400, "5m0s or less"},
			{"POST /v1/request/up", "", "Reply-To: a", 400, "do not apply"},
			{"GET /v1/subscribe/a%23", "", "", 400, "whole level"},
			{"GET /v1/publish/up", "", "", 405, "only POST"},
			{"GET /mqtt", "", "", 426, "WebSocket"},
			{"GET /", "", "", 404, "/v1/publish/TOPIC"},
		} {
			s.do(c.line, c.body, strings.FieldsFunc(c.header, func(r rune) bool { return r == '\n' })...).expect(c.status, c.cause)
		}
		s.expectStored("")
	})
}

func compress(t *testing.T, coding, text string) string {
	var b bytes.Buffer
	var w io.WriteCloser
	switch strings.ToLower(coding) {
	case "gzip":
		w = gzip.NewWriter(&b)
	case "deflate":
		w = zlib.NewWriter(&b)
	default:
		w, _ = zstd.NewWriter(&b, zstd.WithEncoderConcurrency(1))
	}
	_, err := io.WriteString(w, text)
	must(t, err)
	must(t, w.Close())
	return b.String()
}

func TestCompressedBodiesAreBounded(t *testing.T) {
	simulate(t, Config{MaxMessage: 10_000}, func(t *testing.T, s *site) {
		for _, coding := range []string{"GZip", "deflate", "zstd"} {
			header, fits := "Content-Encoding: "+coding, strings.Repeat("x", 10_000)
			whole := compress(t, coding, fits)
			s.do("POST /v1/publish/up", whole, header).expect(202, "")
			s.do("POST /v1/publish/up", whole[:len(whole)-2], header).expect(400, "cut short")
			s.do("POST /v1/publish/up", compress(t, coding, strings.Repeat("x", 2<<20)), header).expect(413, "10000 bytes")
			s.expectStored(fits)
		}
	})
}

func TestFullBufferSaysComeBack(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		post := func(n int) response {
			return s.do("POST /v1/publish/up", strings.Repeat("x", 500_000), fmt.Sprint("Idempotency-Key: ", n))
		}
		accepted := 0
		for accepted < 100 && post(accepted).StatusCode == http.StatusAccepted {
			accepted++
		}
		if r := post(accepted).expect(503, "full"); r.Header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		s.do("POST /v1/publish/local", "unrouted").expect(202, "")
		if stored := len(s.Drain()); stored != accepted {
			t.Errorf("stored %d of %d", stored, accepted)
		}
		time.Sleep(time.Minute)
		if post(accepted).expect(202, ""); len(s.Drain()) != 1 {
			t.Error("the refused request used up its key")
		}
	})
}

func TestBatchThatNoEmptyBufferCouldHoldIsRefused(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		line := `"` + strings.Repeat("x", 500_000) + "\"\n"
		s.do("POST /v1/publish/up", strings.Repeat(line, 30), ndjson).expect(413, "raise buffer.max_size")
		if stored := len(s.Drain()); stored > 0 {
			t.Errorf("stored %d", stored)
		}
	})
}

func TestBatchHasABoundOnItsMessages(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		s.do("POST /v1/publish/up", strings.Repeat("1\n", maxBatchMessages+1), ndjson).expect(413, "more than 100000 messages")
		s.expectStored("")
	})
}

func TestFullQueueSaysComeBack(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		s.do("POST /v1/publish/$queue/q", strings.Repeat("1\n", 50), ndjson).expect(202, "")
		synctest.Wait()
		s.do("POST /v1/publish/$queue/q", "1").expect(503, "limit")
	})
}

func TestFailedSyncIsNotAccepted(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		s.Disk.Inject(func(string, string) simdisk.Fault { return simdisk.IOError })
		for range 2 {
			s.do("POST /v1/publish/up", "x", "Idempotency-Key: a").expect(503, "")
		}
	})
}

func TestBodyThatNeverEndsTimesOut(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		body, w := io.Pipe()
		defer w.Close()
		go io.WriteString(w, "half") //nolint:errcheck // the answer is what counts
		r := s.open("POST /v1/publish/up", body)
		defer r.Body.Close()
		if r.StatusCode != http.StatusRequestTimeout {
			t.Errorf("got %s", r.Status)
		}
		s.expectStored("")
	})
}

func BenchmarkBatchLine(b *testing.B) {
	s := ingresstest.New(b, buffer.Config{MaxSize: 64 << 20, Lanes: buffer.LanesConfig{Normal: buffer.LaneConfig{WhenFull: buffer.DropOldest}}}, broker.Config{})
	server, err := newServer(Config{}, s.Input, s.Broker, Tunnels{})
	must(b, err)
	const run = 1000
	body := strings.Repeat(`{"device":"pump-7","seq":123456,"temperature":21.5,"state":"running","note":"nothing to report"}`+"\n", run)
	b.ReportAllocs()
	for i := 0; i < b.N; i += run {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/publish/up/device/data", strings.NewReader(body))
		r.Header.Set("Content-Type", "application/x-ndjson")
		if server.handle(w, r); w.Code != http.StatusAccepted {
			b.Fatal(w.Body)
		}
	}
}
