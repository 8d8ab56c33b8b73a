//go:build !small

package http

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"

	"sluice/internal/message"
)

// push returns an answer as "STATUS BODY". Such a route's errors are no problem documents.
func (s *site) push(path, body string, headers ...string) string {
	s.t.Helper()
	r := s.open("POST "+path, strings.NewReader(body), headers...)
	defer r.Body.Close()
	text, err := io.ReadAll(r.Body)
	must(s.t, err)
	if r.StatusCode == http.StatusServiceUnavailable && r.Header.Get("Retry-After") == "" {
		s.t.Errorf("%s does not say when to try again", path)
	}
	return fmt.Sprint(r.StatusCode, " ", string(bytes.TrimSpace(text)))
}

// serveRouted serves as an ingress whose name begins the topics that the site routes.
func (s *site) serveRouted() {
	s.Input = s.Gate.Input("up")
	s.serve()
}

const (
	inJSON     = "Content-Type: application/json"
	inProtobuf = "Content-Type: application/x-protobuf"
	vesEvent   = `{"commonEventHeader":{"sourceName":"du-1","domain":"fault"}}`
	// oneSample is the series up with a sample of zero.
	oneSample = "\x0a\x12\x0a\x0e\x0a\x08__name__\x12\x02up\x12\x00"
)

func snapped(text string) string { return string(snappy.Encode(nil, []byte(text))) }

var pushes = []struct{ path, body, header, answer, topic, whenFull string }{
	{"/api/v2/write?bucket=b", "air temp=1", "Authorization: Token any", "204 ", "up/air/temp", `503 {"code":"unavailable"`},
	{"/api/v1/write", snapped(oneSample), "Content-Encoding: snappy", "204 ", "up/unknown/up", "503 the buffer is full"},
	{"/eventListener/v7", `{"event":` + vesEvent + `}`, inJSON, "202 ", "up/du-1/events/fault", `503 {"requestError":{"serviceException":{"messageId":"SVC1000"`},
	{"/eventListener/v7/eventBatch", `{"eventList":[` + vesEvent + `]}`, inJSON, "202 ", "up/du-1/events/fault", `503 {"requestError"`},
	{"/v1/logs", `{"resourceLogs":[{"scopeLogs":[{"logRecords":[{}]}]}]}`, inJSON, "200 {}", "up/unknown/logs/unspecified", `503 {"code":14`},
	{"/v1/metrics", "\x0a\x0b\x12\x09\x12\x07\x0a\x01m\x2a\x02\x0a\x00", inProtobuf, "200 ", "up/unknown/m", "503 \x08\x0e\x12"},
}

func TestACollectorIsAnsweredOnlyOnceItsPushIsOnDisk(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		var drained []message.ID // a cut may take the egress's cursor back
		for _, c := range pushes {
			s.serveRouted()
			if got := s.push(c.path, c.body, c.header); got != c.answer {
				t.Errorf("%s gave %q", c.path, got)
			}
			s.cutPower()
			got := slices.DeleteFunc(s.Drain(), func(m *message.Message) bool { return slices.Contains(drained, m.ID) })
			if len(got) != 1 || got[0].Topic != c.topic || got[0].ContentType != "application/json" {
				t.Fatalf("%s stored %+v", c.path, got)
			}
			drained = append(drained, got[0].ID)
			if strings.Contains(c.path, "bucket") && (len(got[0].Headers) != 1 || got[0].Headers[0] != message.Header{Name: "bucket", Value: "b"}) {
				t.Errorf("the headers are %v", got[0].Headers)
			}
		}
	})
}

func TestACollectorIsToldToComeBackWhenTheBufferIsFull(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		s.serveRouted()
		for size := 1 << 20; size > 0; size /= 4 {
			for strings.HasPrefix(s.push("/v1/publish/up", strings.Repeat("x", size)), "202") {
			}
		}
		for _, c := range pushes {
			if got := s.push(c.path, c.body, c.header); !strings.HasPrefix(got, c.whenFull) {
				t.Errorf("%s gave %q", c.path, got)
			}
		}
	})
}

func TestABadPushIsRefusedWholeAndInItsOwnTerms(t *testing.T) {
	simulate(t, Config{MaxBatch: 16 << 10, MaxMessage: 4 << 10}, func(t *testing.T, s *site) {
		s.serveRouted()
		manyFields := "air,site=" + strings.Repeat("x", 1000) + " f=1" + strings.Repeat(",f=1", 100)
		for _, c := range []struct{ path, body, header, answer string }{
			{"/api/v2/write", "air temp=1\nair temp=", inJSON, `400 {"code":"invalid","message":"nothing was stored: at line 2`},
			{"/api/v2/write?precision=h", "air temp=1", inJSON, `400 {"code":"invalid","message":"nothing was stored: the precision`},
			{"/api/v2/write", manyFields, inJSON, `413 {"code":"request too large","message":"nothing was stored: as messages`},
			{"/api/v2/write", `air note="` + strings.Repeat("x", 5000) + `"`, inJSON, `413 {"code":"request too large"`},
			{"/api/v1/write", snapped(oneSample + "\x0a\x02\x12\x00"), inProtobuf, "400 nothing was stored: a series has no label __name__"},
			{"/api/v1/write", "\x05not snappy", inProtobuf, "400 the body is cut short"},
			{"/api/v1/write", "\xff\xff\xff\x7f", inProtobuf, "413 the body is larger"},
			{"/api/v1/write", snapped(""), inProtobuf + ";proto=io.prometheus.write.v2.Request", "415 this takes remote write 1.0"},
			{"/eventListener/v7/eventBatch", `{"eventList":[` + vesEvent + `,{}]}`, inJSON, `400 {"requestError":{"serviceException":{"messageId":"SVC0002","text":"nothing was stored: eventList[1]`},
			{"/eventListener/v7", strings.Repeat(" ", 20<<10), inJSON, `413 {"requestError":{"policyException":{"messageId":"POL9003"`},
			{"/v1/metrics", `{"resourceMetrics":7}`, inJSON, `400 {"code":3,"message":"nothing was stored: the body is not an OTLP request`},
			{"/v1/metrics", "\x0a\x7f", inProtobuf, "400 \x08\x03\x12"},
			{"/v1/logs", "", "Content-Type: text/plain", "415 \x08\x0c\x12"},
			{"/opentelemetry.proto.collector.logs.v1.LogsService/Export", "", inProtobuf, `415 {"title"`},
		} {
			if got := s.push(c.path, c.body, c.header); !strings.HasPrefix(got, c.answer) {
				t.Errorf("%s with %.30q gave %q", c.path, c.body, got)
			}
		}
		s.expectStored("")
	})
}
