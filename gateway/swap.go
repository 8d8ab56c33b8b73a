package gateway

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/backlog"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	// settleLimit is how long publishers may be held while a backlog that a reload would
	// orphan is delivered.
	settleLimit = 3 * time.Second
	settlePoll  = 5 * time.Millisecond
)

// A swap is one reload at work. prepare does all that can fail, the harmless first; undo
// takes back as much as it did; and commit cannot fail.
type swap struct {
	g             *Gateway
	changes       *conf.Changes
	last, next    *wiring
	kept, leaving []*part // of last

	opened []*part // and not yet started
	held   bool    // publishers are held at the gate
	halted bool    // the stages and the leaving parts have been told to stop
}

func (s *swap) prepare() (err error) {
	cfg := s.next.config
	if err := s.openEarly(); err != nil {
		return err
	}
	// While the gate is held, a backlog that is found empty stays so.
	narrower := backlog.RefuseOrphans(cfg, s.last.couldWait()) != nil
	if narrower {
		if err := s.refuseLasting(); err != nil {
			return err
		}
		s.held = true
		s.g.gate.Hold()
		if err := s.settle(); err != nil {
			return err
		}
	}

	// The stages and the loops outlast the listeners, since a sync route's ack waits for them.
	s.halted = true
	if err := stopTasks(s.g.life, servers(s.leaving)...); err != nil {
		return errStopping
	}
	if narrower {
		if err := stopTasks(s.g.life, s.last.staging); err != nil {
			return errStopping
		}
		if err := s.settle(); err != nil { // again, for what the stages put out meanwhile
			return err
		}
	}
	if err := s.finishHalt(); err != nil {
		return err
	}
	if narrower {
		if err := s.saveCursors(); err != nil {
			return err
		}
	}
	for _, section := range s.changes.Arriving {
		if find(s.opened, section.Side, section.Name) == nil {
			p, err := s.g.openPart(cfg, section)
			if err != nil {
				return err
			}
			s.opened = append(s.opened, p)
		}
	}
	if s.next.tenants, err = s.last.tenants.Reopen(cfg.Tenants, s.g.buffer); err != nil {
		return err
	}
	cfg.Table().CountOn(s.last.config.Table())
	return s.g.openStages(s.next) // last, as it forgets what removed rules remembered
}

// openEarly opens the arriving parts while nothing has been disturbed. One that replaces
// another is only tried, since it must start from the state that the other leaves.
func (s *swap) openEarly() error {
	for _, section := range s.changes.Arriving {
		p, err := s.g.openPart(s.next.config, section)
		switch {
		case err != nil && !slices.ContainsFunc(s.leaving, func(old *part) bool { return old.keepsOut(section, err) }):
			return err
		case err != nil:
		case slices.ContainsFunc(s.leaving, func(old *part) bool { return old.section.Name == section.Name }):
			p.discard()
		default:
			s.opened = append(s.opened, p)
		}
	}
	return nil
}

// keepsOut reports whether the part has the port or the folder that a section failed to get.
func (p *part) keepsOut(s conf.Section, failure error) bool {
	if errors.Is(failure, adapter.ErrInUse) {
		return slices.Contains([]string{adapter.Port(p.opened.Addr()), adapter.Port(p.section.Settings.Network().Listen)}, adapter.Port(s.Settings.Network().Listen))
	}
	return errors.Is(failure, buffer.ErrLocked) && p.section.SameName(s) && p.section.Type == s.Type
}

// couldWait lists every way in which messages can be waiting under a wiring.
func (w *wiring) couldWait() (all []status.Waiting) {
	for _, p := range w.parts {
		if p.loop != nil {
			all = append(all, status.Waiting{Egress: p.section.Name, Commands: w.config.HasHub(p.section.Name)})
		}
	}
	for _, r := range w.config.Table().Routes() {
		for _, name := range r.Egresses {
			all = append(all, status.Waiting{Egress: name, Route: r.Name})
		}
		for _, step := range r.Steps {
			waiting := status.Waiting{Egress: routing.Stage(r.Name), Route: r.Name}
			if step.Holds() {
				waiting.Route, waiting.Rule = "", step.Name
			}
			all = append(all, waiting)
		}
	}
	return all
}

// refuseLasting refuses the orphans that a moment would not deliver, so that no publisher
// is held in vain.
func (s *swap) refuseLasting() error {
	waiting, err := s.g.Waiting()
	if err != nil {
		return err
	}
	lasting := slices.DeleteFunc(slices.Clone(waiting), func(w status.Waiting) bool {
		if loop := s.g.Egress(w.Egress); loop != nil && w.Route != "" {
			status := loop.Status()
			return status.Cause == "" && !status.Paused
		}
		return w.Route != ""
	})
	if backlog.RefuseOrphans(s.next.config, lasting) == nil {
		return nil
	}
	return s.orphaned(waiting)
}

func (s *swap) orphaned(waiting []status.Waiting) error {
	if err := backlog.RefuseOrphans(s.next.config, waiting); err != nil {
		return fmt.Errorf("%w\nto release a backlog, stop the gateway first", err)
	}
	return nil
}

// settle waits a moment for the backlogs that the next config could not deliver.
func (s *swap) settle() error {
	if err := s.g.buffer.Latest().Wait(s.g.life); err != nil {
		return err
	}
	limit := time.After(settleLimit + 2*s.last.config.Buffer.SyncInterval) // a stage's sync, and an embedded log's
	for {
		waiting, err := s.g.Waiting()
		if err != nil {
			return err
		}
		if err = s.orphaned(waiting); err == nil {
			return nil
		}
		select {
		case <-time.After(settlePoll):
		case <-limit:
			return err
		case <-s.g.life.Done():
			return errStopping
		}
	}
}

// finishHalt stops what is left of the stages and the leaving parts, and waits until
// their successors can read all that they wrote.
func (s *swap) finishHalt() error {
	if err := stopTasks(s.g.life, slices.Concat(servers(s.leaving), loops(s.leaving), []*taskGroup{s.last.staging})...); err != nil {
		return errStopping
	}
	for _, p := range s.leaving {
		if err := p.close(); err != nil {
			s.g.log.Warn("a destination did not close cleanly", "cause", err)
		}
	}
	if len(s.leaving)+len(s.last.stages) == 0 {
		return nil
	}
	return s.g.buffer.Latest().Wait(s.g.life)
}

// saveCursors keeps a crash from bringing back a backlog that the next config has no route for.
func (s *swap) saveCursors() error {
	var batch buffer.Batch
	for _, w := range s.last.couldWait() {
		for lane := range message.Lanes {
			cursor := s.g.buffer.Cursor(w.Egress, lane)
			batch.Advance(cursor, cursor.Position())
		}
	}
	return s.g.buffer.Write(s.g.life, &batch)
}

// commit puts the next wiring in force, and returns warnings.
func (s *swap) commit() (warnings []string) {
	cfg := s.next.config
	for _, p := range s.opened {
		s.g.attach(p, cfg)
	}
	// The loops learn of a route before any message can go by it.
	for _, p := range s.kept {
		if p.loop != nil {
			p.loop.Reroute(cfg.Table(), s.changes.Rerouted[p.section.Name])
		}
	}
	s.next.parts = slices.Concat(s.kept, s.opened)
	s.g.wired.Store(s.next)
	s.g.applyTenants(s.next)
	for _, section := range cfg.Sections() {
		if p := find(s.kept, section.Side, section.Name); p != nil {
			if err := p.guard(section); err != nil { // a file that has changed since it was checked
				warnings = append(warnings, fmt.Sprintf("%s keeps the users that it had: %v; correct that, and reload again", p.section, err))
			}
		}
	}
	s.g.gate.Reroute(cfg.Table())
	s.next.startStages()
	for _, p := range s.opened {
		s.g.startPart(p)
	}
	s.g.opts.Config.Log.SetLevel(cfg.Log.Level)
	if err := egress.ForgetPauses(s.g.life, s.g.buffer, cfg.HasEgress); err != nil {
		warnings = append(warnings, fmt.Sprintf("an egress that was removed may be paused if it is added again: %v", err))
	}
	return warnings
}

// undo puts the last wiring back to work. If even that fails, the gateway has failed.
func (s *swap) undo() error {
	for _, p := range s.opened {
		p.discard()
	}
	if s.held {
		defer s.g.gate.Reroute(s.last.config.Table())
	}
	if !s.halted {
		return nil
	}
	err := s.restore()
	if err == nil || s.g.life.Err() != nil {
		return nil
	}
	err = fmt.Errorf("the last config could not be put back either: %w", err)
	s.g.fail(err)
	return err
}

func (s *swap) restore() error {
	if err := s.finishHalt(); err != nil {
		return err
	}
	w := &wiring{config: s.last.config, parts: slices.Clone(s.kept)}
	var err error
	if w.tenants, err = s.last.tenants.Reopen(w.config.Tenants, s.g.buffer); err != nil { // for their old quotas
		return err
	}
	s.g.applyTenants(w)
	if err := s.g.openStages(w); err != nil {
		return err
	}
	var errs []error
	for _, section := range w.config.Sections() {
		if find(s.kept, section.Side, section.Name) != nil {
			continue
		}
		p, err := s.g.openPart(w.config, section)
		errs = append(errs, err)
		if err == nil {
			s.g.attach(p, w.config)
			s.g.startPart(p)
			w.parts = append(w.parts, p)
		}
	}
	s.g.wired.Store(w)
	w.startStages()
	return errors.Join(errs...)
}
