package load

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"sluice/internal/message"
)

// LeaveSessions gives each of the fleet's devices a persistent session that subscribes
// to its messages and is absent. The one for pump-7 is the client reader-7.
func (f Fleet) LeaveSessions(ctx context.Context) error {
	_, err := f.eachSession(ctx, func(c *Client, i int) error {
		defer c.Close()
		return c.Subscribe(fmt.Sprintf("%s/%s-%d/#", cmp.Or(f.Topic, "telemetry"), cmp.Or(f.Name, "device"), i))
	})
	return err
}

// ResumeSessions connects those that LeaveSessions left. They read nothing yet.
func (f Fleet) ResumeSessions(ctx context.Context) ([]*Client, error) {
	return f.eachSession(ctx, func(*Client, int) error { return nil })
}

func (f Fleet) eachSession(ctx context.Context, do func(c *Client, i int) error) ([]*Client, error) {
	const together = 64 // so that they share syncs
	failed, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	clients := make([]*Client, cmp.Or(f.Devices, 1))
	var workers sync.WaitGroup
	for first := range together {
		workers.Go(func() {
			for i := first; i < len(clients) && failed.Err() == nil; i += together {
				c, err := f.Login.connect(ctx, f.Addr, fmt.Sprint("reader-", i), true)
				if err == nil {
					clients[i], err = c, do(c, i)
				}
				if err != nil {
					fail(err)
				}
			}
		})
	}
	workers.Wait()
	return clients, context.Cause(failed)
}

// Collect has the clients receive until all that the ledger sent has arrived, one of
// them fails or ctx ends. It closes them, and audits what they got.
func (l *Ledger) Collect(ctx context.Context, clients ...*Client) Report {
	ctx, done := context.WithCancel(ctx)
	defer done()
	audit := l.Audit()
	var mu sync.Mutex
	var receiving sync.WaitGroup
	for _, c := range clients {
		receiving.Go(func() {
			defer done()
			_ = c.Receive(func(m *message.Message) { // the report shows what an early end has cost
				mu.Lock()
				defer mu.Unlock()
				audit.Add(m.Payload)
				if r := &audit.found; r.Arrived-r.Duplicated-r.Foreign == l.Sent {
					done()
				}
			})
		})
	}
	<-ctx.Done()
	for _, c := range clients {
		c.Close()
	}
	receiving.Wait()
	return audit.Report()
}
