package http

import (
	"bufio"
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

func TestAnEventKeepsBytesThatAreNotText(t *testing.T) {
	sent := message.Message{Topic: "a", Key: []byte{0, 0, 0, 0xfe}, Headers: []message.Header{{Name: "h", Value: "\xff"}}}
	var line bytes.Buffer
	encodeLine(&line, newEvent(&sent, false))
	if want := `{"topic":"a","payload":"","key":"base64:AAAA/g==","headers":{"h":"base64:/w=="}}` + "\n"; line.String() != want {
		t.Errorf("got  %swant %s", &line, want)
	}
	var again message.Message
	if err := readEnvelope(gjson.Parse(line.String()), &again, 1, false); err != nil || !bytes.Equal(again.Key, sent.Key) {
		t.Errorf("published again, it has the key %q: %v", again.Key, err)
	}
}

// FuzzEnvelope reads text as a WebSocket operation, and as a line of a request with this
// query and these headers.
func FuzzEnvelope(f *testing.F) {
	for _, seed := range [][3]string{
		{"", "", `{"topic":"a","payload":{"v":1},"headers":{"a":"\n"},"correlation_id":"base64:AP8=","retain":true,"expire":"1s"}`},
		{"", "", `{"op":"publish","id":"\u00e9","topic":"a","payload_base64":"AP8=","key":"k","reply_to":"b","content_type":"c"}`},
		{"key=%ff&retain=1&expire=1d2h&client=c", "Content-Type: a/b\nReply-To: b\nCorrelation-Id: base64:AP8=", `{"id":-1.5e3}`},
		{"key=", "Header-A: 1\nheader-a: 2\nTraceparent: 00\nAuthorization: secret\nHeader-: 3", `{"headers":{"TraceParent":"01"}}`},
		{"expire=-1s", "", `{"id":[1]}`},
		{"client=" + strings.Repeat("c", maxName+1), "", `{"id":"` + strings.Repeat("i", maxName) + `"}`},
		{"", "Reply-To: a/#", `[{"id":1}]`},
		{"", "Header-A: \xff", `{"id":1`},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, query, headers, text string) {
		if object, id, err := readOperation([]byte(text)); err == nil {
			checkAnswer(t, text, id)
			var m message.Message
			if readEnvelope(object, &m, 1<<20, true) == nil {
				checkEvent(t, &m)
			}
		}
		var p publication
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\nHost: h\n" + headers + "\n\n")))
		if err != nil {
			return
		}
		if r.URL.RawQuery = query; p.readMetadata(r, nil) != nil {
			return
		}
		if len(p.client) > maxName || p.query.Has("expire") != (p.shared.TTL > 0) || p.query.Has("key") != (p.shared.Key != nil) {
			t.Fatalf("the client %q publishes %+v", p.client, p.shared)
		}
		marked := map[string]bool{}
		for name := range r.Header {
			if own, ok := strings.CutPrefix(strings.ToLower(name), "header-"); ok {
				marked[own] = own != ""
			}
		}
		for _, h := range p.shared.Headers {
			if !marked[h.Name] && !p.query.Has(h.Name) && !strings.HasPrefix(h.Name, "ce-") && !message.IsTrace(h.Name) || !utf8.ValidString(h.Value) {
				t.Fatalf("subscribers would get the header %q", h)
			}
		}
		checkEvent(t, &p.shared)
		var m message.Message
		if p.readLine([]byte(text), &m, 1<<20) == nil {
			checkEvent(t, &m)
		}
	})
}

// checkAnswer fails unless an operation that has an id gets it back.
func checkAnswer(t *testing.T, operation, id string) {
	var asked, answered map[string]json.RawMessage
	_ = json.Unmarshal([]byte(operation), &asked) // it need not be an object
	var line bytes.Buffer
	encodeLine(&line, answer{Op: "ack", ID: json.RawMessage(id)})
	must(t, json.Unmarshal(line.Bytes(), &answered))
	if !json.Valid([]byte(operation)) || (asked["id"] != nil) != (id != "") || string(answered["id"]) != id || len(id) > maxName {
		t.Fatalf("%s is answered by %s", operation, &line)
	}
}

// checkEvent fails unless what a subscriber is sent can be published again, and is the
// same message.
func checkEvent(t *testing.T, first *message.Message) {
	var second message.Message
	var sent, again bytes.Buffer
	encodeLine(&sent, newEvent(first, first.Retain))
	must(t, readEnvelope(gjson.Parse(sent.String()), &second, 1<<20, false))
	encodeLine(&again, newEvent(&second, second.Retain))
	if sent.String() != again.String() || !bytes.Equal(first.Payload, second.Payload) || bytes.ContainsAny(sent.Bytes()[:sent.Len()-1], "\r\n") {
		t.Fatalf("sent %sthen %s", &sent, &again)
	}
}
