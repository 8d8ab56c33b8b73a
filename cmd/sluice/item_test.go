package main

import (
	"encoding/json"
	"strings"
	"testing"

	"sluice/egress"
	"sluice/internal/message"
)

func printItem(t *testing.T, format string, terminal bool, item egress.Item) string {
	t.Helper()
	var out strings.Builder
	p, err := newItemPrinter(&out, format)
	if err != nil {
		t.Fatal(err)
	}
	p.terminal = terminal
	if err := p.print(&item); err != nil || p.Flush() != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestJSONCarriesAnyBytes(t *testing.T) {
	m := &message.Message{
		ID: message.ID{Run: 1, Lane: message.Normal, Seq: 2}, Site: "s", Topic: "own", Time: 1500e6, Payload: []byte{0xff, 0},
		Correlation: "\xfe", Headers: []message.Header{{Name: "n", Value: "1"}, {Name: "n", Value: "2"}, {Name: "n", Value: "3"}},
	}
	const want = `{"id":"0000000000000001-n-2","site":"s","topic":"routed","time":"1970-01-01T00:00:01.5Z","key":"",` +
		`"headers":{"correlation-id":"base64:/g==","n":["1","2","3"],"sluice-id":"0000000000000001-n-2","sluice-site":"s","sluice-topic":"own"},` +
		`"payload":"/wA=","payload_encoding":"base64"}` + "\n"
	if got := printItem(t, "JSON", false, egress.Item{Message: m, Topic: "routed", Key: []byte{}}); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if got := printItem(t, "json", false, egress.Item{Message: &message.Message{Tombstone: true}}); !strings.Contains(got, `"payload":null`) {
		t.Errorf("a tombstone is %s", got)
	}
}

func TestOnlyAPipeGetsControlCodesRaw(t *testing.T) {
	const payload = "é\x1b[2J\u009b\u202e\U000e0001\x7f\nforged"
	item := egress.Item{Message: &message.Message{Payload: []byte(payload)}}
	if got := printItem(t, "payload", false, item); got != payload+"\n" {
		t.Errorf("a pipe got %q", got)
	}
	for _, format := range []string{"payload", "json"} {
		got := strings.TrimSuffix(printItem(t, format, true, item), "\n")
		if got != printable(got) || !strings.Contains(got, "é") {
			t.Errorf("a terminal got %q", got)
		}
		var parsed struct{ Payload string }
		if err := json.Unmarshal([]byte(got), &parsed); format == "json" && parsed.Payload != payload {
			t.Errorf("%s holds the payload %q, %v", got, parsed.Payload, err)
		}
	}
}
