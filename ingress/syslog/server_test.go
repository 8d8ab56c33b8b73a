package syslog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

func framesOf(stream io.Reader) (all []string, err error) {
	for frame, err := range frames(stream, nil) {
		if err != nil {
			return all, err
		}
		if frame.truncated {
			frame.line = fmt.Appendf(nil, "%.6s, cut at %d", frame.line, len(frame.line))
		}
		all = append(all, string(frame.line))
	}
	return all, nil
}

func TestAllFramingsMayShareAStream(t *testing.T) {
	got, err := framesOf(iotest.OneByteReader(strings.NewReader("6 <1>a\nb<2>c\r\n2026 was\n<4>d\x00<5>e\n9 <3>cut")))
	if want := []string{"<1>a\nb", "<2>c", "2026 was", "<4>d", "<5>e", "<3>cut, cut at 6"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := framesOf(strings.NewReader("99999999999 <1>")); !errors.Is(err, errCount) {
		t.Errorf("a huge count gave %v", err)
	}
}

func TestAMessageEndsWhereItsSenderEndsIt(t *testing.T) {
	long := strings.Repeat("x", 3*maxLine)
	for stream, want := range map[string][]string{
		"<1>failed\nTraceback\n  line 2\x00<2>b\x00":    {"<1>failed\nTraceback\n  line 2", "<2>b"},
		"<1>a\x00b\n<2>c\nbare\n":                       {"<1>a\x00b", "<2>c", "bare"},
		"<1>" + long + "\n<2>b\n":                       {"<1>xxx, cut at 65536", "<2>b"},
		fmt.Sprint(len(long)+3, " <1>", long, "4 <2>b"): {"<1>xxx, cut at 65536", "<2>b"},
	} {
		got, err := framesOf(strings.NewReader(stream))
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%.40q gives %.40q, %v", stream, got, err)
		}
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
	p := parser{time.UTC, true}
	f.Fuzz(func(t *testing.T, stream string) {
		all, _ := framesOf(strings.NewReader(stream))
		for _, line := range all {
			if e, ok := p.parse([]byte(line), "::1", time.Now()); ok {
				if _, err := json.Marshal(e); err != nil || message.CheckTopic(e.topic()) != nil || strings.Count(e.topic(), "/") != 2 {
					t.Fatalf("%q gives topic %q, %v", line, e.topic(), err)
				}
			}
		}
	})
}
