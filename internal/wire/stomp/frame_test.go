package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

// readAll describes each frame of a stream, and returns the fault that ended it.
func readAll(v Version, src io.Reader) ([]string, error) {
	r := Reader{Version: v, MaxBody: 100_000}
	var frames []string
	for f := new(Frame); ; {
		switch ok, err := r.Next(f); {
		case err != nil:
			return frames, err
		case ok:
			frames = append(frames, fmt.Sprintf("%s %q %q", f.Command, f.Headers, f.Body))
		case errors.Is(r.Fill(src), io.EOF):
			return frames, nil
		}
	}
}

var readable = []struct {
	name    string
	version Version
	stream  string
	want    string
}{
	{"body up to NUL", V12, "SEND\na:b\n\nhi\x00", `SEND [{"a" "b"}] "hi"`},
	{"binary body", V12, "SEND\ncontent-length:3\n\na\x00b\x00", `SEND [{"content-length" "3"}] "a\x00b"`},
	{"first length counts", V12, "SEND\ncontent-length:1\ncontent-length:9\n\na\x00", `SEND [{"content-length" "1"} {"content-length" "9"}] "a"`},
	{"CRLF and heart-beats", V12, "\r\n\nBEGIN\r\na:b\r\n\r\n\x00\r\nABORT\n\n\x00\n", `BEGIN [{"a" "b"}] ""|ABORT [] ""`},
	{"escapes", V12, "SEND\na\\cb:\\n\\r\\\\\\c\n\n\x00", `SEND [{"a:b" "\n\r\\:"}] ""`},
	{"bare colon in a value", V12, "SEND\na:os::1\n\n\x00", `SEND [{"a" "os::1"}] ""`},
	{"1.2 keeps padding", V12, "SEND\na: b \ne:\n\n\x00", `SEND [{"a" " b "} {"e" ""}] ""`},
	{"1.0 trims and has no escapes", V10, "SEND\na: b\\t\\n \n\n\x00", `SEND [{"a" "b\\t\\n"}] ""`},
	{"CONNECT is literal", V10, "CONNECT\npasscode: a\\c\n\n\x00", `CONNECT [{"passcode" " a\\c"}] ""`},
	{"STOMP is unescaped where it can be", V10, "STOMP\nendpoint-id:os\\c\\c1\nlogin:dom\\u\n\n\x00", `STOMP [{"endpoint-id" "os::1"} {"login" "dom\\u"}] ""`},
}

func TestFramesReadTheSameHoweverTheyArrive(t *testing.T) {
	for _, c := range readable {
		for _, src := range []io.Reader{strings.NewReader(c.stream), iotest.OneByteReader(strings.NewReader(c.stream))} {
			if frames, err := readAll(c.version, src); err != nil || strings.Join(frames, "|") != c.want {
				t.Errorf("%s: got %s, %v; want %s", c.name, frames, err, c.want)
			}
		}
	}
}

func TestFaultsAreNamedWithoutWaitingForMore(t *testing.T) {
	for stream, want := range map[string]string{
		"GET / HTTP/1.1\r\n":                                 `"GET / HTTP/1.1" is not a STOMP command`,
		"SEND\na:b\n\x00":                                    "NUL byte came before",
		"SEND\nab\n\n\x00":                                   "not name:value",
		"SEND\na:\\t\n\n\x00":                                "undefined escape",
		"SEND\na:\xff\n\n\x00":                               "not UTF-8",
		"SEND\ncontent-length:-1\n":                          "not a number",
		"SEND\ncontent-length:1\n\né\x00":                    "count bytes",
		"SEND\ncontent-length:100001\n\n":                    "limit of 100000",
		"SEND\ncontent-length:99999999999999999999\n\n":      "limit of 100000",
		"SEND\n\n" + strings.Repeat("x", 100_001):            "limit of 100000",
		"SEND\n" + strings.Repeat("a:b\n", maxHeaders+1):     "more than 128 headers",
		"SEND\na:" + strings.Repeat("x", maxHeadSize) + "\n": "headers are larger",
	} {
		if _, err := readAll(V12, strings.NewReader(stream)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", stream, err, want)
		}
	}
}

func TestBufferReturnsToItsIdleSize(t *testing.T) {
	r, f := Reader{MaxBody: 1 << 20}, new(Frame)
	src := bytes.NewReader(AppendBody(AppendCommand(nil, Send), make([]byte, 1<<20)))
	for ok := false; !ok; ok, _ = r.Next(f) {
		if err := r.Fill(src); err != nil {
			t.Fatal(err)
		}
	}
	for range 8 {
		if err := r.Fill(strings.NewReader("\n")); err != nil {
			t.Fatal(err)
		}
		if ok, err := r.Next(f); ok || err != nil {
			t.Fatal(ok, err)
		}
	}
	if r.Buffer.Cap() != 512 {
		t.Errorf("the buffer is %d bytes", r.Buffer.Cap())
	}
}

func TestTheStartOfAFrameDoesNotKeepALargeBuffer(t *testing.T) {
	r, f := Reader{MaxBody: 1 << 20}, new(Frame)
	src := bytes.NewReader(append(AppendBody(AppendCommand(nil, Send), make([]byte, 1<<20)), 'S'))
	for ok := false; !ok; ok, _ = r.Next(f) {
		if err := r.Fill(src); err != nil {
			t.Fatal(err)
		}
	}
	if err := r.Fill(bytes.NewReader([]byte("END\n\nhi\x00"))); err != nil || r.Buffer.Cap() > 64<<10 {
		t.Fatalf("the buffer is %d bytes: %v", r.Buffer.Cap(), err)
	}
	if ok, err := r.Next(f); !ok || string(f.Body) != "hi" {
		t.Errorf("got %q, %v", f.Body, err)
	}
}

func TestNegotiate(t *testing.T) {
	for offered, want := range map[string]string{"": "1.0 true", "1.2, 1.0": "1.2 true", "1.0,1.1,2.0": "1.1 true", "2.0": "1.0 false"} {
		if got := fmt.Sprint(Negotiate(offered)); got != want {
			t.Errorf("%q: got %s, want %s", offered, got, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, c := range readable {
		f.Add(byte(c.version), []byte(c.stream))
	}
	f.Fuzz(func(t *testing.T, version byte, stream []byte) {
		v := Version(version % 3)
		whole, wholeErr := readAll(v, bytes.NewReader(stream))
		split, splitErr := readAll(v, iotest.OneByteReader(bytes.NewReader(stream)))
		if !slices.Equal(whole, split) || (wholeErr == nil) != (splitErr == nil) {
			t.Fatalf("at once: %s, %v; a byte at a time: %s, %v", whole, wholeErr, split, splitErr)
		}
	})
}

func FuzzHeaderStaysInItsLine(f *testing.F) {
	for v := range byte(3) {
		f.Add(v, "a:\n", "b\\:\r\nreceipt:1\n\n", []byte("\x00"))
		f.Add(v, "a", "\x00", []byte(nil))
	}
	f.Fuzz(func(t *testing.T, version byte, name, value string, body []byte) {
		if !utf8.ValidString(name) || !utf8.ValidString(value) || len(name)+len(value)+len(body) > 500 {
			t.Skip()
		}
		name = "x" + name
		r, got := Reader{Version: Version(version % 3), MaxBody: len(body)}, new(Frame)
		for src := bytes.NewReader(AppendBody(r.Version.AppendHeader(AppendCommand(nil, Message), name, value), body)); src.Len() > 0; {
			if err := r.Fill(src); err != nil {
				t.Fatal(err)
			}
		}
		if ok, err := r.Next(got); !ok || len(got.Headers) != 2 || !bytes.Equal(got.Body, body) {
			t.Fatalf("got %q, %v", got, err)
		}
		if r.Version == V12 && !strings.Contains(name+value, "\x00") && got.Get(name) != value {
			t.Fatalf("got %q", got.Headers)
		}
	})
}
