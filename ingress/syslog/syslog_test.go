package syslog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestLinesBecomeEvents(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	newYear := time.Date(2027, 1, 1, 0, 0, 5, 0, berlin)
	for line, want := range map[string]string{
		"<187>Dec 31 23:59:58 olt-1 pon[7]: LOS\r\n": `syslog/olt-1/err {"source":"::1","host":"olt-1","time":"2026-12-31T23:59:58+01:00",` +
			`"facility":"local7","severity":"err","level":3,"app":"pon","process":"7","message":"LOS"}`,
		"<0>1 2026-07-01T10:00:00Z a/+# - - M [x@1 k=\"v\"] \ufeffhot\x00": `syslog/a___/emerg {"source":"::1","host":"a/+#","time":"2026-07-01T10:00:00Z",` +
			`"facility":"kern","severity":"emerg","level":0,"msgid":"M","data":{"x@1":{"k":"v"}},"message":"hot"}`,
		"link is down": `syslog/::1/unparsed {"source":"::1","unparsed":true,"original":"link is down"}`,
		"\xff\xfe":     `syslog/::1/unparsed {"source":"::1","unparsed":true,"original_base64":"//4="}`,
	} {
		e, _ := newParser(berlin, false).parse([]byte(line), "::1", newYear)
		payload, _ := json.Marshal(e)
		if got := e.topic() + " " + string(payload); got != want {
			t.Errorf("%q\n got %s\nwant %s", line, got, want)
		}
	}
}

func framesOf(stream string) (all []string, err error) {
	for frame, err := range frames(iotest.OneByteReader(strings.NewReader(stream)), nil) {
		if err != nil {
			return all, err
		}
		all = append(all, string(frame))
	}
	return all, nil
}

func TestBothFramingsMayShareAStream(t *testing.T) {
	got, err := framesOf("6 <1>a\nb<2>c\r\n2026 was\n9 <3>cut")
	if want := []string{"<1>a\nb", "<2>c", "2026 was", "9 <3>cut"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := framesOf("99999999999 <1>"); !errors.Is(err, errTooLong) {
		t.Errorf("a huge count gave %v", err)
	}
}

func TestEveryDatagramIsTakenOrCounted(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{}, broker.Config{})
	s, err := Listen(Config{Endpoint: ingress.Endpoint{Listen: harness.Addr(t)}}, site.Input)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("udp", s.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const sent = 400 // of 60 kB, which is more than the socket holds while nobody reads it
	for range sent {
		if _, err := conn.Write(bytes.Repeat([]byte("x"), 60_000)); err != nil {
			harness.Lack(t, "large datagrams on loopback")
		}
	}
	site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
	harness.Eventually(t, "the counts add up", func() bool {
		stats := site.Input.Stats()
		return stats.Accepted > 0 && stats.DroppedByKernel > 0 && stats.Accepted+stats.DroppedByKernel == sent
	})
}

func FuzzStream(f *testing.F) {
	f.Add("<13>Feb 29 01:02:03 h a[1]: m\n30 <13>1 - h a - - [a@1 b=\"c\"] m")
	p := newParser(time.UTC, true)
	f.Fuzz(func(t *testing.T, stream string) {
		all, _ := framesOf(stream)
		for _, line := range all {
			if e, ok := p.parse([]byte(line), "::1", time.Now()); ok {
				if _, err := json.Marshal(e); err != nil || message.CheckTopic(e.topic()) != nil || strings.Count(e.topic(), "/") != 2 {
					t.Fatalf("%q gives topic %q, %v", line, e.topic(), err)
				}
			}
		}
	})
}
