package kafka

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"sluice/egress"
	"sluice/internal/message"
)

func TestALargeMessageGetsALongerTimeoutOnlyWhileItIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(Config{}, Options{})
		usual, l := d.cfg.timeout(), &d.lanes[0]
		open := func() *session {
			return &session{Destination: d, lane: l, close: func() {}, timeout: max(usual, l.line.patience)}
		}
		large := []egress.Item{{Message: &message.Message{Payload: make([]byte, 1<<20)}}}
		send := func(s *session, takes time.Duration) error {
			return s.overLine(t.Context(), large, false, func(ctx context.Context) error {
				select {
				case <-time.After(takes):
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		}
		if err := send(open(), time.Minute); err == nil {
			t.Fatal("the first attempt had more than the usual time")
		}
		patient := open()
		for _, takes := range []time.Duration{time.Minute, 0, time.Minute} {
			if err := send(patient, takes); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(patienceLife + time.Second)
		if err := send(patient, 0); err != nil {
			t.Fatal(err)
		}
		if send(patient, 0) == nil || open().timeout != usual {
			t.Error("the long timeout was kept on a quick line")
		}
	})
}
