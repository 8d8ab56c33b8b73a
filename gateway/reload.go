package gateway

import (
	"context"
	"errors"
	"time"

	"sluice/gateway/conf"
	"sluice/gateway/status"
)

// A reloadTally is what status says of reloads.
type reloadTally struct {
	last            *status.Reload
	total, failures uint64
}

// Reload reads the config's file again and applies it: all of it, or after an error none.
// The outcome is logged, and kept for Status.
func (g *Gateway) Reload() (status.Reload, error) {
	done, err := g.beginChange()
	if err != nil {
		return status.Reload{}, err
	}
	defer done()

	var outcome status.Reload
	if err = g.reload(&outcome, g.loadOwn); err != nil {
		outcome = status.Reload{Cause: err.Error()}
		g.log.Error("the config was not reloaded, and the last one stays in force", "cause", err)
	} else {
		for _, warning := range outcome.Warnings {
			g.log.Warn(warning)
		}
		g.log.Info("reloaded", "changes", outcome.Changes)
	}
	outcome.Time, outcome.OK = time.Now(), err == nil
	tally := *g.reloads.Load()
	tally.last, tally.total = &outcome, tally.total+1
	if err != nil {
		tally.failures++
	}
	g.reloads.Store(&tally)
	return outcome, err
}

// beginChange waits until nothing else is changing the wiring.
func (g *Gateway) beginChange() (done func(), err error) {
	select {
	case g.changing <- struct{}{}:
		return func() { <-g.changing }, nil
	case <-g.life.Done():
		return nil, errStopping
	}
}

func (g *Gateway) reload(outcome *status.Reload, load func() (*conf.Config, error)) error {
	last := g.current()
	if err := errors.Join(context.Cause(g.life), context.Cause(g.failed), g.Failure()); err != nil {
		return err
	}
	next, err := load()
	if err != nil {
		return err
	}
	next, adoption, err := g.adopt(next)
	if err != nil {
		return err
	}
	changes, err := conf.Compare(last.config, next, g.site)
	if err != nil {
		return err
	}
	s := &swap{
		g: g, changes: changes, adoption: adoption, last: last, next: &wiring{config: next},
		kept: last.partsOf(changes.Kept), leaving: last.partsOf(changes.Leaving),
	}
	if err := s.prepare(); err != nil {
		return errors.Join(err, s.undo())
	}
	outcome.Changes = changes.Summary
	for _, w := range next.Warnings {
		outcome.Warnings = append(outcome.Warnings, w.String())
	}
	outcome.Warnings = append(outcome.Warnings, s.commit()...)
	return nil
}
