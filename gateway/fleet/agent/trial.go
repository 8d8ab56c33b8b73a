package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"sluice/gateway/fleet"
	"sluice/gateway/status"
	"sluice/internal/backoff"
	"sluice/internal/link"
)

// A site takes a config in these steps, and a crash at any of them leaves the last good one:
//
//  1. Fetch it, and check it in a scratch folder.
//  2. Count the attempt on disk, and tell the hub, which then knows what a silence means.
//  3. Write its files and reload.
//  4. Watch it: for the soak, and until a hub has answered under it.
//  5. Commit it as the last good one; or note the failure and reload that one.

const (
	maxAttempts = 3
	// faultLasts is how long a new fault must last to count, since a destination may stumble as it opens.
	faultLasts = 2 * time.Second
)

// configure takes one target after another.
func (a *Agent) configure(ctx context.Context) {
	var pause backoff.Timer
	for ctx.Err() == nil {
		s := a.current()
		held := fleet.Held{Rollout: s.Good.Rollout}
		for _, f := range s.Failures {
			held.Failed = append(held.Failed, f.Rollout)
		}
		conn, target := a.awaitWork(ctx, held)
		if conn == nil {
			continue
		}
		if err := a.take(ctx, conn, target); err != nil && ctx.Err() == nil {
			a.opts.Log.Warn("cannot take the hub's config yet, and will try again", "rollout", target.Number, "cause", err)
			pause.Wait(ctx)
		}
	}
}

// awaitWork is awaitTarget, but tries now and then to start a last good config that does not run.
func (a *Agent) awaitWork(ctx context.Context, held fleet.Held) (*link.Conn, fleet.Target) {
	if a.Status().Unusable == "" {
		return a.awaitTarget(ctx, held)
	}
	if _, err := a.lastGood(); err != nil {
		held.Rollout = max(0, held.Rollout-1) // The hub has a copy.
	}
	waiting, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, target := a.awaitTarget(waiting, held)
	if conn == nil && ctx.Err() == nil {
		_ = a.restore() // Its cause is a finding.
	}
	return conn, target
}

// awaitTarget returns the next target and the link that brought it, or no link once ctx has ended.
func (a *Agent) awaitTarget(ctx context.Context, held fleet.Held) (*link.Conn, fleet.Target) {
	for conn := a.link(ctx, nil); conn != nil; conn = a.link(ctx, conn) {
		target, err := link.Call[fleet.Target](ctx, conn, fleet.RequestTarget, held)
		if err == nil {
			return conn, target
		}
	}
	return nil, fleet.Target{}
}

// take returns an error only if the target is still to be decided on.
func (a *Agent) take(ctx context.Context, conn *link.Conn, target fleet.Target) error {
	packed, err := a.fetch(ctx, conn, target.Config)
	if err != nil {
		return err
	}
	s := a.current()
	if target.Config == s.Good.Config && maps.Equal(target.Variables, s.Good.Variables) && a.Status().Unusable == "" {
		return a.accept(ctx, conn, target, nil)
	}
	if refusal := a.check(packed, target).Refusal; refusal != "" {
		return a.reject(ctx, conn, target, errors.New(refusal))
	}
	if s.Trying != target.Rollout {
		s.Trying, s.Attempts = target.Rollout, 0
	}
	if s.Attempts == maxAttempts {
		return a.reject(ctx, conn, target, fmt.Errorf("Sluice stopped %d times while it tried this config", maxAttempts)) //nolint:staticcheck // a name
	}

	defer a.update(func() { a.trial = nil })
	a.update(func() {
		a.trial = &status.Trial{Rollout: target.Rollout, Number: target.Number, Limit: a.opts.Config.Patience()}
	})
	if err := a.report(ctx, conn, nil); err != nil {
		return err
	}
	s.Attempts++
	if err := a.save(ctx, s, nil); err != nil {
		return err
	}
	a.opts.Audit.Info("fleet config tried", "hub", conn.Hub, "rollout", target.Number, "config", fleet.Short(target.Config), "by", target.By)
	cause := a.try(ctx, packed, target)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case cause == nil:
		return a.accept(ctx, conn, target, packed)
	}
	if a.restore() != nil {
		_ = a.opts.Site.Install(fleet.Overlay{}) // If even that fails, the link is still the same.
	}
	if errors.Is(cause, errReplaced) {
		return nil
	}
	return a.reject(ctx, conn, target, cause)
}

func (a *Agent) accept(ctx context.Context, conn *link.Conn, target fleet.Target, packed []byte) error {
	// A later rollout that failed stays on record, or the hub would offer it again.
	later := slices.DeleteFunc(slices.Clone(a.current().Failures), func(f status.Failure) bool { return f.Rollout < target.Rollout })
	if err := a.save(ctx, state{Good: target, Failures: later}, packed); err != nil {
		return err
	}
	a.update(func() { a.unusable, a.fetched = nil, nil })
	a.opts.Audit.Info("fleet config applied", "hub", conn.Hub, "rollout", target.Number, "config", fleet.Short(target.Config), "by", target.By)
	a.opts.Log.Info("the hub's config is good", "rollout", target.Number, "config", fleet.Short(target.Config))
	return nil
}

func (a *Agent) reject(ctx context.Context, conn *link.Conn, target fleet.Target, cause error) error {
	s := a.current()
	failures := append(slices.Clone(s.Failures), status.Failure{Rollout: target.Rollout, Number: target.Number, Cause: status.Clip(cause.Error())})
	if err := a.save(ctx, state{Good: s.Good, Failures: failures[max(0, len(failures)-status.MaxFailures):]}, nil); err != nil {
		return err
	}
	a.opts.Audit.Info("fleet config failed", "hub", conn.Hub, "rollout", target.Number, "config", fleet.Short(target.Config), "cause", cause.Error(), "by", target.By)
	a.opts.Log.Error("the hub's config has failed, and the last good one runs", "rollout", target.Number, "cause", cause)
	return nil
}

// restore puts the last good config in force.
func (a *Agent) restore() error {
	bundle, err := a.lastGood()
	if err == nil {
		err = a.install(bundle, a.current().Good)
	}
	a.update(func() { a.unusable = err })
	return err
}

var errReplaced = errors.New("a later rollout has come")

// try runs a config, and returns why it is not good.
func (a *Agent) try(ctx context.Context, packed []byte, target fleet.Target) error {
	bundle, err := fleet.Unpack(packed)
	if err != nil {
		return err
	}
	w := watch{before: a.opts.Site.Status(), since: map[part]time.Time{}}
	if err := a.install(bundle, target); err != nil {
		return err
	}
	flow := newFlow(w.before, a.opts.Site.Status())
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		if conn, _ := a.awaitTarget(ctx, fleet.Held{Rollout: target.Rollout}); conn != nil {
			end(errReplaced)
		}
	}()

	soak, patience := min(target.Soak, fleet.MaxSoak), a.opts.Config.Patience()
	began := time.Now()
	for heard := began; sleep(ctx, min(max(time.Since(began)/10, 20*time.Millisecond), time.Second)); {
		s := a.opts.Site.Status()
		w.look(s)
		soaked, conn := time.Since(began) >= soak, a.live()
		undecided := len(w.since) > 0 || w.connecting
		if w.fault != nil {
			return w.fault
		}
		if soak >= settling { // With less, an operator may discard on purpose.
			doubt, err := flow.look(s, time.Since(began))
			if err != nil {
				return fmt.Errorf("under the new config, %w", err)
			}
			undecided = undecided || doubt
		}
		switch {
		case conn == nil || w.linkFault != "":
		case !soaked || undecided && time.Since(began) < soak+patience:
			heard = time.Now()
		case a.confirm(ctx, conn, heard.Add(patience)):
			return nil
		}
		if time.Since(heard) >= patience && ctx.Err() == nil {
			return fmt.Errorf("no hub answered for %v under the new config%s", patience, w.linkFault)
		}
	}
	return context.Cause(ctx)
}

// confirm reports whether a hub answers in time. A link that has gone silent seems to be up for a while.
func (a *Agent) confirm(ctx context.Context, conn *link.Conn, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return a.report(ctx, conn, nil) == nil
}

// A part is what a finding is about.
type part struct{ kind, name string }

// A watch compares a site under a new config with how it was before.
type watch struct {
	before *status.Status
	since  map[part]time.Time // of each new fault

	fault      error  // one that has lasted
	linkFault  string // the link's, which may only be a change of hub
	connecting bool   // a new egress has neither connected nor failed
}

func (w *watch) look(s *status.Status) {
	since := map[part]time.Time{}
	w.linkFault, w.connecting = "", false
	for _, f := range s.Attention {
		at := part{f.Part, f.Name}
		had := slices.ContainsFunc(w.before.Attention, func(old status.Finding) bool { return old.Level == f.Level && part{old.Part, old.Name} == at })
		switch {
		case f.Level != status.Fault && f.Part != status.PartStranded || had || f.Part == "egress" && s.Egress[f.Name].Paused:
		case at == part{"egress", fleet.Link}:
			w.linkFault = ": " + f.Cause
		case w.since[at].IsZero():
			since[at] = time.Now()
		default:
			since[at] = w.since[at]
			if time.Since(since[at]) >= faultLasts {
				w.fault = fmt.Errorf("under the new config, %s: %s", f.What, f.Cause)
			}
		}
	}
	w.since = since
	for name, e := range s.Egress {
		w.connecting = w.connecting || name != fleet.Link && !e.Connected && !e.Paused && e.Cause == "" && s.Ingress[name].Cause == ""
	}
}
