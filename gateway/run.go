package gateway

import (
	"context"
	"time"

	"sluice/gateway/status"
	"sluice/internal/backoff"
)

// Run starts a gateway and keeps it at work until ctx ends, it is drained, or a part fails.
//
// A write or sync that fails is never tried again, and every part may hold state that was in
// the lost commit. So Run then stops them all, and starts another gateway on the same config,
// which recovers the buffer as after a crash. It calls started with each one.
func Run(ctx context.Context, opts Options, started func(*Gateway)) error {
	g, err := Start(opts)
	if err != nil {
		return err
	}
	var pause backoff.Timer
	for {
		started(g)
		select {
		case <-ctx.Done():
		case <-g.drained:
		case <-g.failed.Done():
		case <-g.buffer.Failed():
		}
		if g.Failure() == nil || ctx.Err() != nil {
			return g.Stop()
		}
		next := g.successor(ctx, &pause)
		if next == nil {
			return g.Stop()
		}
		g = next
	}
}

// successor starts a gateway in place of one whose disk has failed, or returns nil once ctx
// has ended. Until then the old one's admin listener says what is wrong.
func (g *Gateway) successor(ctx context.Context, pause *backoff.Timer) *Gateway {
	g.log.Error("the disk has failed a write, so nothing is acknowledged until the buffer has been opened again", "cause", g.Failure())
	g.stopParts()
	opts, cfg := g.opts, *g.Config()
	level := cfg.Log.Level
	cfg.Log = opts.Config.Log // which made the logger, and so can change its level
	cfg.Log.Level, opts.Config = level, &cfg
	for {
		pause.Wait(ctx)
		if ctx.Err() != nil {
			return nil
		}
		next, err := open(opts, func() { stopWithin(time.Second, &g.observers) })
		if err == nil {
			next.reopened = &status.Reopening{Time: time.Now(), Cause: g.Failure().Error()}
			next.serve()
			return next
		}
		g.log.Error("cannot open the buffer yet, and will try again; check the disk", "cause", err)
	}
}
