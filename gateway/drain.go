package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"sluice/gateway/link/hub"
	"sluice/gateway/status"
)

const drainPoll = 100 * time.Millisecond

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
			_ = g.shutGate(false) // which fails only once the gateway is stopping
			g.draining.Store(false)
			g.log.Warn("the drain has been given up, and messages are taken again", "cause", err)
		}
	}()
	g.log.Warn("draining: no message is taken, and the gateway stops once it is empty")
	if err := g.shutGate(true); err != nil {
		return err
	}
	// A message that is on its way from one backlog to another can be missed once.
	for wasEmpty := false; ; {
		if err := g.buffer.Latest().Wait(ctx); err != nil {
			return err
		}
		left := g.leftToDrain(ignoreSubscribers)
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

func (g *Gateway) shutGate(shut bool) error {
	done, err := g.beginChange()
	if err == nil {
		defer done()
		g.gate.Shut(shut)
	}
	return err
}

// leftToDrain counts what the gateway still owes, and names what does not simply flow out.
func (g *Gateway) leftToDrain(ignoreSubscribers bool) (d status.Drain) {
	block := func(n uint64, format string, args ...any) {
		if n > 0 {
			d.Blockers = append(d.Blockers, fmt.Sprintf(format, append([]any{n}, args...)...))
		}
	}
	now := g.Status()
	for _, name := range slices.Sorted(maps.Keys(now.Egress)) {
		e := now.Egress[name]
		d.Left += e.Backlog + uint64(e.Dead)
		if e.Paused {
			block(e.Backlog, "egress %[2]q is paused, with %[1]d waiting; run `sluice resume %[2]s`", name)
		} else if e.Cause != "" {
			block(e.Backlog, "egress %[2]q cannot deliver, with %[1]d waiting: %[3]s", name, e.Cause)
		}
		block(uint64(e.Dead), "egress %[2]q has dead letters (%[1]d); see `sluice dead list %[2]s`, then retry or drop them", name)
		for _, parked := range e.Parked {
			block(uint64(parked.Messages), "egress %[2]q has %[1]d parked for the topic %[3]q; create it, or correct the route and reload", name, parked.Topic)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now.Routes)) {
		r := now.Routes[name]
		block(r.Held, "route %[2]q has delayed messages or open windows (%[1]d); they pass when they are due", name)
		if r.Cause != "" {
			block(r.Backlog, "route %[2]q cannot apply its rules, with %[1]d waiting: %[3]s", name, r.Cause)
		}
	}
	commands := hub.Queued(g.buffer)
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		d.Left += uint64(commands[name])
		block(uint64(commands[name]), "ingress %[2]q has commands for sites (%[1]d); they pass when the sites connect, or expire", name)
	}
	if owed := uint64(now.Subscribers.Queued + now.Subscribers.InFlight); !ignoreSubscribers {
		d.Left += owed
		block(owed, "local subscribers have yet to take %d; let them connect, or leave those with --ignore-subscribers")
	}
	return d
}
