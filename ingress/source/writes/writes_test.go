package writes

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
)

type fakeDevice struct {
	writes int
	delay  time.Duration // of Ready
	answer error
}

func (d *fakeDevice) Close() {}

func (d *fakeDevice) Serve(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (d *fakeDevice) Ready(context.Context, string, Value) (Write, error) {
	time.Sleep(d.delay)
	return func(_ context.Context, expired func() bool) error {
		if expired() {
			return ErrExpired
		}
		d.writes++
		return d.answer
	}, nil
}

// offer does what the delivery loop does with one command, and lets the results be published.
func offer(t *testing.T, site *ingresstest.Site, device *fakeDevice, replyTo string) {
	parts := Add(adapter.Parts{Server: device}, device, map[string]bool{"speed": true}, site.Input)
	site.Go(func(ctx context.Context) { _ = parts.Server.Serve(ctx) })
	command := &message.Message{Payload: []byte("1"), ReplyTo: replyTo, Correlation: "c1", Received: site.Input.Now()}
	item := egress.Item{Message: command, Topic: "set/speed", TTL: time.Minute, Mark: message.Mark{Run: 1, Place: 1}}
	session, err := parts.Destination.Open(t.Context(), message.Normal)
	if err == nil && !session.Terms().Cursor.Covers(item.Mark) {
		wait, _ := session.Send(t.Context(), &egress.Batch{Items: []egress.Item{item}, Cursor: message.Cursor{}.With(item.Mark)})
		_ = wait(t.Context()) // it fails at a power cut
	}
	time.Sleep(time.Second)
}

func TestAPowerCutAnywhereLeavesOneWriteAtMostAndOneTrueResult(t *testing.T) {
	doubts := 0
	for cut := 1; cut <= 16; cut++ {
		synctest.Test(t, func(t *testing.T) {
			site, device := ingresstest.New(t, buffer.Config{}, broker.Config{}), new(fakeDevice)
			site.CutPowerAt(cut)
			offer(t, site, device, "up/answers")
			site.CutPower()
			offer(t, site, device, "up/answers")
			results := site.Drain()
			if len(results) != 1 || results[0].Correlation != "c1" {
				t.Fatalf("cut %d: the results are %v", cut, results)
			}
			inDoubt := strings.Contains(string(results[0].Payload), `"result":"in_doubt"`)
			if device.writes > 1 || device.writes == 0 && !inDoubt {
				t.Errorf("cut %d: %d writes, and the result %s", cut, device.writes, results[0].Payload)
			}
			if inDoubt {
				doubts++
			}
		})
	}
	if doubts == 0 || doubts == 16 {
		t.Errorf("%d of the cuts left the write in doubt", doubts)
	}
}

func TestEachOutcomeHasItsResult(t *testing.T) {
	for want, device := range map[string]*fakeDevice{
		"written": {}, "expired": {delay: time.Hour}, "refused": {answer: Refusef("no")}, "in_doubt": {answer: errors.New("silence")},
	} {
		synctest.Test(t, func(t *testing.T) {
			site := ingresstest.New(t, buffer.Config{}, broker.Config{})
			offer(t, site, device, "up/answers")
			got := site.DrainPayloads()
			if len(got) != 1 || !strings.Contains(got[0], `"name":"speed","result":"`+want) || (device.writes == 0) != (want == "expired") {
				t.Errorf("got %v after %d writes, want %s", got, device.writes, want)
			}
		})
	}
}

func TestADoubtIsReportedWithoutAReplyAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := ingresstest.New(t, buffer.Config{}, broker.Config{})
		offer(t, site, &fakeDevice{answer: errors.New("silence")}, "")
		site.WantLog("result=in_doubt cause=silence")
		site.WantLog("topic=devices/results/speed")
	})
}

func FuzzValue(f *testing.F) {
	for _, seed := range []string{`{"value":[1,"2"]}`, "\ufeff 21.5\r\n", "on", "1e-999999999", `{"value":null}`, `{"result":"written"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		value, err := ParseValue(payload)
		if err != nil {
			return
		}
		_, notBool := value.Bool()
		_, notList := value.List()
		n, notNumber := value.Number()
		if notList == nil && (notBool == nil || notNumber == nil) {
			t.Errorf("%q is both a list and one value", payload)
		}
		if notNumber != nil {
			return
		}
		float, _ := n.Float64()
		if raw, fits := Integer(n, 16, true); fits && (float-float64(int16(raw)) > 0.001 || float64(int16(raw))-float > 0.001) {
			t.Errorf("%q becomes %d", payload, int16(raw))
		}
	})
}
