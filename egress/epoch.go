package egress

import (
	"context"
	"sync"
	"time"

	"sluice/routing"
)

// An epoch is a stretch of a loop's work. A pause, a resumption or a change to the
// egress's routes ends it, and the next reads on from the cursors.
type epoch struct {
	end   context.CancelFunc
	ended chan struct{} // closed once nothing of it is in flight
}

// Run delivers until ctx ends. It then gives what is in flight a few seconds to
// be confirmed, and returns.
func (l *Loop) Run(ctx context.Context) {
	var unlisting sync.WaitGroup
	defer unlisting.Wait()
	for _, lane := range l.lanes {
		unlisting.Go(func() { lane.unlistRetried(ctx) })
	}
	for ctx.Err() == nil {
		l.work(ctx)
	}
}

func (l *Loop) work(ctx context.Context) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	ended := make(chan struct{})
	defer close(ended)
	l.mu.Lock()
	l.epoch = epoch{end, ended}
	paused, suspended := l.paused, l.suspension != nil
	if paused {
		l.logged = time.Time{}
		for _, lane := range l.lanes {
			lane.open, lane.cause = false, nil
		}
	}
	l.mu.Unlock()

	var running sync.WaitGroup
	for _, lane := range l.lanes {
		if !paused && !suspended {
			running.Go(func() { lane.run(ctx) })
		}
	}
	<-ctx.Done()
	running.Wait()
}

// Reroute has the loop render by another table, and must come before any message that
// was matched by it. With afresh, which a change to one of this egress's routes needs,
// all that waits is rendered again before anything more is sent.
func (l *Loop) Reroute(routes *routing.Table, rivals []string, afresh bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if afresh {
		l.epoch.end() // first, so that a session which sees the table sees this too
	}
	l.rivals.Store(&rivals)
	l.routes.Store(routes)
}

// followRoutes takes up a new table, unless that came with the end of the epoch.
func (d *delivery) followRoutes(stop context.Context) error {
	if routes := d.loop.routes.Load(); routes != d.table {
		if err := stop.Err(); err != nil {
			return err
		}
		d.table = routes
	}
	return nil
}
