package source_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/ingress/source"
	"sluice/internal/broker"
	"sluice/internal/message"
)

// A queue is a broker with no end of messages, which counts what is asked of it.
type queue struct {
	input                    *ingress.Input
	down                     atomic.Bool
	lost                     chan error
	opened, delivered, acked atomic.Int64
}

func serve(site *ingresstest.Site) (*queue, *source.Loop) {
	q := &queue{input: site.Gate.CoreInput("devices"), lost: make(chan error)}
	return q, source.NewLoop(q, q.input)
}

func start(site *ingresstest.Site, loop *source.Loop) {
	site.Go(func(ctx context.Context) { _ = loop.Serve(ctx) })
}

func (q *queue) Open(context.Context) (source.Session, error) {
	if q.down.Load() {
		return nil, errors.New("the broker is down")
	}
	q.opened.Add(1)
	return q, nil
}

func (q *queue) Publisher() *ingress.Publisher { return q.input.Publisher("") }
func (q *queue) Close()                        {}

func (q *queue) Watch(ctx context.Context, up func(error)) error {
	up(nil)
	select {
	case err := <-q.lost:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Read gives messages whose size is all in their headers.
func (q *queue) Read(_ context.Context, batch *source.Batch) error {
	var n int64
	for ; !batch.Full(); n++ {
		m := message.Message{Topic: "up/x", Headers: []message.Header{{Name: "filler", Value: strings.Repeat("x", 4000)}}}
		batch.Admit(&m, nil, "queue")
	}
	q.delivered.Add(n)
	batch.Ack = func() error {
		q.acked.Add(n)
		return nil
	}
	return nil
}

func newSite(t *testing.T) *ingresstest.Site {
	return ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
}

func TestNothingIsTakenWhileTheBufferIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := newSite(t)
		q, loop := serve(site)
		start(site, loop)
		time.Sleep(time.Hour)
		if waiting := q.delivered.Load() - q.acked.Load(); q.opened.Load() != 1 || waiting == 0 || waiting > 40 {
			t.Fatalf("it connected %d times, and has %d messages that it cannot store", q.opened.Load(), waiting)
		}
		acked := q.acked.Load()

		site.CutPower()
		q, loop = serve(site)
		start(site, loop)
		time.Sleep(time.Hour)
		if q.opened.Load() != 0 || !strings.Contains(loop.Cause(), "the buffer is full") {
			t.Fatalf("after a restart it connected %d times, and says %q", q.opened.Load(), loop.Cause())
		}
		if stored := int64(len(site.Drain())); stored != acked {
			t.Errorf("%d messages were acknowledged, and %d stored", acked, stored)
		}
		time.Sleep(time.Minute)
		if q.acked.Load() == 0 || loop.Status() != (source.Status{Connected: true}) {
			t.Errorf("with room again, it has taken %d and says %+v", q.acked.Load(), loop.Status())
		}
	})
}

func TestNothingIsTakenOrAcknowledgedOnceTheDiskHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := newSite(t)
		site.Disk.Inject(func(string, string) simdisk.Fault { return simdisk.PowerCut })
		q, loop := serve(site)
		start(site, loop)
		time.Sleep(time.Hour)
		if q.opened.Load() != 1 || q.acked.Load() != 0 || !strings.Contains(loop.Cause(), "the buffer has stopped") {
			t.Errorf("it connected %d times, acknowledged %d, and says %q", q.opened.Load(), q.acked.Load(), loop.Cause())
		}
	})
}

func TestAnOutageIsReportedEvenWhileABatchWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := newSite(t)
		q, loop := serve(site)
		q.down.Store(true)
		start(site, loop)
		expect := func(want source.Status) {
			t.Helper()
			time.Sleep(time.Minute)
			if got := loop.Status(); got != want {
				t.Fatalf("it says %+v, not %+v", got, want)
			}
		}
		expect(source.Status{Cause: "the broker is down"})
		site.WantLog("cannot read from the broker")
		q.down.Store(false)
		expect(source.Status{Connected: true})
		q.lost <- errors.New("the broker hung up")
		expect(source.Status{Cause: "the broker hung up"})
	})
}
