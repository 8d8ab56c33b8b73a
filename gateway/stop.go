package gateway

import (
	"context"
	"errors"
	"time"
)

// The steps of Stop are bounded so that together they fit in the 30 seconds that
// Kubernetes allows.
const (
	ackGrace     = 10 * time.Second // for listeners to send the acks that they owe
	catchUpGrace = 2 * time.Second  // for connected egresses to take what is waiting
	loopGrace    = 8 * time.Second  // for the last batches; a loop that is stuck on the disk ends with the buffer
)

var errStopping = errors.New("the gateway is stopping")

// Stop ends the gateway and unlocks its data folder. It may be called again.
func (g *Gateway) Stop() error {
	g.stopParts()
	stopWithin(time.Second, &g.observers)
	g.forgetAdminAddress()
	return g.stopErr
}

// stopParts stops all but the admin listener.
func (g *Gateway) stopParts() {
	g.stopOnce.Do(func() {
		g.log.Info("stopping")
		g.end(errStopping)
		g.hurry()
		g.changing <- struct{}{} // for good; a reload gives up when life ends
		w := g.current()

		// The loops outlast the listeners, since a sync route's ack waits for delivery.
		if !stopWithin(ackGrace, servers(w.parts)...) {
			g.log.Warn("some clients were not sent all their acks; they will send those messages again")
		}
		stopWithin(2*time.Second, &g.fleet.tasks)
		g.catchUp()
		if !stopWithin(loopGrace, append(loops(w.parts), w.staging)...) {
			g.log.Warn("some deliveries were not confirmed; they resume at the next start")
		}
		g.broker.Close()

		var backlog uint64
		for _, e := range g.Status().Egress {
			backlog += e.Backlog
		}
		g.stopErr = errors.Join(context.Cause(g.failed), g.closeStorage())
		g.log.Info("stopped", "backlog", backlog)
	})
}

// hurry lifts sync_interval, which can be longer than a connection waits for its last acks.
func (g *Gateway) hurry() {
	g.buffer.Hurry()
	for _, p := range g.current().parts {
		if d, ok := p.opened.Destination.(interface{ Hurry() }); ok {
			d.Hurry()
		}
	}
}

// catchUp gives the egresses that are working a moment, so that a healthy gateway stops
// with nothing waiting.
func (g *Gateway) catchUp() {
	var working []string
	for name, e := range g.Status().Egress {
		if e.Cause == "" && !e.Paused && e.Backlog > 0 {
			working = append(working, name)
		}
	}
	if len(working) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), catchUpGrace)
		defer cancel()
		_ = g.buffer.Delivered(ctx, g.buffer.Latest(), working...) // what is left waits for the next start
	}
}

func (g *Gateway) closeStorage() error {
	var errs []error
	for _, p := range g.current().parts {
		errs = append(errs, p.close())
	}
	return errors.Join(append(errs, g.buffer.Close())...)
}
