package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/gateway/backlog"
	"sluice/gateway/status"
)

const (
	drainPoll     = 100 * time.Millisecond
	namedBlockers = 10 // of each kind
)

// Drained is closed when a Drain has emptied the gateway, which should then be stopped.
func (g *Gateway) Drained() <-chan struct{} { return g.drained }

// Drain pushes every publisher back, and waits until nothing that was acknowledged is
// left, telling as it goes what is. If ctx ends first, it takes messages again.
func (g *Gateway) Drain(ctx context.Context, ignoreSubscribers bool, tell func(status.Drain)) (err error) {
	if !g.draining.CompareAndSwap(false, true) {
		return errors.New("the gateway is already being drained; watch it with `sluice status`")
	}
	defer func() {
		if err != nil {
			g.gate.Shut(false)
			g.draining.Store(false)
			g.log.Warn("the drain has been given up, and messages are taken again", "cause", err)
		}
	}()
	g.log.Warn("draining: no message is taken, and the gateway stops once it is empty")
	g.gate.Shut(true)
	// A message that is on its way from one backlog to another can be missed once.
	for wasEmpty := false; ; {
		left, err := g.leftToDrain(ctx, ignoreSubscribers)
		if err != nil {
			return err
		}
		left.Done, wasEmpty = left.Left == 0 && wasEmpty, left.Left == 0
		tell(left)
		if left.Done {
			g.log.Info("drained")
			close(g.drained)
			return nil
		}
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return ctx.Err()
		case <-g.life.Done():
			return errStopping
		}
	}
}

// leftToDrain counts what the gateway still owes, and names what does not simply flow out.
func (g *Gateway) leftToDrain(ctx context.Context, ignoreSubscribers bool) (d status.Drain, err error) {
	d.Left = uint64(g.gate.Passing())
	if err := g.buffer.Latest().Wait(ctx); err != nil {
		return d, err
	}
	all, err := backlog.In(g.buffer)
	if !ignoreSubscribers {
		all = append(all, backlog.Sessions(g.broker)...)
	}
	cfg, now := g.Config(), g.Status()
	for _, stranded := range now.Stranded {
		d.Blockers = append(d.Blockers, stranded.String())
	}
	named, unnamed := map[status.Kind]int{}, 0
	for _, b := range all {
		w := b.Waiting()
		d.Left += w.Backlog
		blocker := b.Blocker(now)
		switch {
		case w.Backlog == 0 || blocker == "" || b.Stranded(cfg) || slices.Contains(d.Blockers, blocker):
		case named[w.Kind] < namedBlockers:
			named[w.Kind]++
			d.Blockers = append(d.Blockers, blocker)
		default:
			unnamed++
		}
	}
	if unnamed > 0 {
		d.Blockers = append(d.Blockers, fmt.Sprintf("%d more backlogs like these are not shown", unnamed))
	}
	return d, err
}
