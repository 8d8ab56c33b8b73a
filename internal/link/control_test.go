package link

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

func answering(d *Dialer, l *Listener) {
	d.Handlers = Handlers{
		"echo": func(_ context.Context, _ *Conn, body []byte) ([]byte, error) { return body, nil },
		"fail": func(context.Context, *Conn, []byte) ([]byte, error) { return nil, errors.New("no such key") },
		"wait": func(ctx context.Context, _ *Conn, _ []byte) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() },
	}
	l.Handlers = d.Handlers
}

func TestEitherEndAsksWhileOtherRequestsStayOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0, answering)
		for _, c := range []*Conn{r.edge, r.far} {
			for range 3 * maxOpenRequests {
				go func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
					defer cancel()
					if _, err := c.Request(ctx, "wait", nil); !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("an abandoned request gave %v", err)
					}
				}()
			}
			time.Sleep(time.Hour + time.Second)
			go func() { _, _ = c.Request(t.Context(), "wait", nil) }()
			large := bytes.Repeat([]byte{7}, MaxRequest)
			if got, err := c.Request(t.Context(), "echo", large); err != nil || !bytes.Equal(got, large) {
				t.Errorf("got %d bytes back: %v", len(got), err)
			}
			if _, err := c.Request(t.Context(), "fail", nil); err == nil || err.Error() != "no such key" {
				t.Errorf("a failure came as %v", err)
			}
			if _, err := c.Request(t.Context(), "newer", nil); !errors.Is(err, ErrUnsupported) {
				t.Errorf("an unknown request gave %v", err)
			}
		}
	})
}

func TestFlushesThatWaitTakeNoOtherRequestsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		release := make(chan struct{})
		r := connect(t, 0, answering, func(_ *Dialer, l *Listener) {
			l.Handlers[RequestFlush] = func(context.Context, *Conn, []byte) ([]byte, error) {
				open.Add(1)
				<-release
				return nil, nil
			}
		})
		var asking sync.WaitGroup
		for range 2 * maxOpenFlushes {
			asking.Go(func() {
				if _, err := r.edge.Request(t.Context(), RequestFlush, nil); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(time.Second)
		if _, err := r.edge.Request(t.Context(), "echo", nil); err != nil || open.Load() != maxOpenFlushes {
			t.Errorf("got %v beside %d flushes", err, open.Load())
		}
		close(release)
		asking.Wait()
	})
}

func TestVersion1GetsNoRequestAndNoNewField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0, answering, func(d *Dialer, _ *Listener) { d.versions, d.Hello.Keeps = span{1, 1}, true })
		if _, err := r.far.Request(t.Context(), "echo", nil); !errors.Is(err, ErrUnsupported) || r.edge.Keeps || r.far.Keeps {
			t.Errorf("got %v, and the edge keeps: %v", err, r.far.Keeps)
		}
	})
	plain, newer := readings(1), readings(1)
	newer.Items[0].Message.Hop = message.Hop{Sender: "plant/up", Only: []string{"core"}, First: message.First{Sender: "pump/up", Mark: message.Mark{Run: 1, Place: 2}}}
	if !bytes.Equal(must(plain.pack(1)), must(newer.pack(1))) {
		t.Error("a field of version 2 was sent in version 1")
	}
}

func TestAHubIsHeardOftenOnlyWhileARoamingEdgeHasMessagesWaiting(t *testing.T) {
	for backlog, often := range map[int64]bool{0: false, 5: true} {
		synctest.Test(t, func(t *testing.T) {
			r := connect(t, 0, func(d *Dialer, _ *Listener) {
				d.Hello.Roams, d.Report = true, func() Report { return Report{Backlog: backlog} }
			})
			time.Sleep(Heartbeat)
			var longest time.Duration
			for range 600 {
				time.Sleep(100 * time.Millisecond)
				longest = max(longest, r.edge.Stats().Silence)
			}
			if (longest <= Heartbeat) != often {
				t.Errorf("with a backlog of %d the hub was silent for %v", backlog, longest)
			}
		})
	}
}
