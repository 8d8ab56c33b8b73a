package gateway

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/admin"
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
	*Gateway
	*plan
	last, next *wiring

	opened []*part // and not yet started
	held   bool    // the gate is
	halted bool    // the stages and the leaving parts have been told to stop
}

func (s *swap) prepare() (err error) {
	cfg := s.next.config
	if err := s.openEarly(); err != nil {
		return err
	}
	// While the gate is held, a backlog that is found empty stays so.
	narrower := cfg.refuseOrphans(s.last.couldWait()) != nil
	if narrower {
		if err := s.refuseLasting(); err != nil {
			return err
		}
		s.held = true
		s.gate.Hold()
		if err := s.settle(); err != nil {
			return err
		}
	}

	// The stages and the loops outlast the listeners, since a sync route's ack waits for them.
	s.halted = true
	if err := dismiss(s.life, servers(s.leaving)...); err != nil {
		return errStopping
	}
	if narrower {
		if err := dismiss(s.life, s.last.staging); err != nil {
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
	for _, section := range s.arriving {
		if find(s.opened, section.side, section.name) == nil {
			p, err := s.openPart(cfg, section)
			if err != nil {
				return err
			}
			s.opened = append(s.opened, p)
		}
	}
	if s.next.tenants, err = s.last.tenants.Reopen(cfg.Tenants, s.buffer); err != nil {
		return err
	}
	cfg.table.CountOn(s.last.config.table)
	return s.openStages(s.next) // last, as it forgets what removed rules remembered
}

// openEarly opens the arriving parts while nothing has been disturbed. One that replaces
// another is only tried, since it must start from the state that the other leaves.
func (s *swap) openEarly() error {
	for _, section := range s.arriving {
		switch p, err := s.openPart(s.next.config, section); {
		case err != nil && !slices.ContainsFunc(s.leaving, func(old *part) bool { return old.keepsOut(section, err) }):
			return err
		case err != nil:
		case slices.ContainsFunc(s.leaving, func(old *part) bool { return old.name == section.name }):
			p.discard()
		default:
			s.opened = append(s.opened, p)
		}
	}
	return nil
}

// keepsOut reports whether the part has the port or the folder that a section failed to get.
func (p *part) keepsOut(s section, failure error) bool {
	if errors.Is(failure, errInUse) {
		return slices.Contains([]string{port(p.addr()), port(p.listen())}, port(s.listen()))
	}
	return errors.Is(failure, buffer.ErrLocked) && p.sameName(s) && p.typ == s.typ
}

// couldWait lists every way in which messages can be waiting under a wiring.
func (w *wiring) couldWait() (all []admin.Waiting) {
	for _, p := range w.parts {
		if p.loop != nil {
			all = append(all, admin.Waiting{Egress: p.name, Commands: w.config.hasHub(p.name)})
		}
	}
	for _, r := range w.config.table.Routes() {
		for _, name := range r.Egresses {
			all = append(all, admin.Waiting{Egress: name, Route: r.Name})
		}
		for _, step := range r.Steps {
			waiting := admin.Waiting{Egress: routing.Stage(r.Name), Route: r.Name}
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
	waiting, err := s.Waiting()
	if err != nil {
		return err
	}
	lasting := slices.DeleteFunc(slices.Clone(waiting), func(w admin.Waiting) bool {
		if loop := s.Egress(w.Egress); loop != nil && w.Route != "" {
			status := loop.Status()
			return status.Cause == "" && !status.Paused
		}
		return w.Route != ""
	})
	if s.next.config.refuseOrphans(lasting) == nil {
		return nil
	}
	return s.orphaned(waiting)
}

func (s *swap) orphaned(waiting []admin.Waiting) error {
	if err := s.next.config.refuseOrphans(waiting); err != nil {
		return fmt.Errorf("%w\nto release a backlog, stop the gateway first", err)
	}
	return nil
}

// settle waits a moment for the backlogs that the next config could not deliver.
func (s *swap) settle() error {
	if err := s.buffer.Latest().Wait(s.life); err != nil {
		return err
	}
	limit := time.After(settleLimit + 2*s.last.config.Buffer.SyncInterval) // a stage's sync, and an embedded log's
	for {
		waiting, err := s.Waiting()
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
		case <-s.life.Done():
			return errStopping
		}
	}
}

// finishHalt stops what is left of the stages and the leaving parts, and waits until
// their successors can read all that they wrote.
func (s *swap) finishHalt() error {
	if err := dismiss(s.life, slices.Concat(servers(s.leaving), loops(s.leaving), []*crew{s.last.staging})...); err != nil {
		return errStopping
	}
	for _, p := range s.leaving {
		if err := p.close(); err != nil {
			s.log.Warn("a destination did not close cleanly", "cause", err)
		}
	}
	if len(s.leaving)+len(s.last.stages) == 0 {
		return nil
	}
	return s.buffer.Latest().Wait(s.life)
}

// saveCursors keeps a crash from bringing back a backlog that the next config has no route for.
func (s *swap) saveCursors() error {
	var batch buffer.Batch
	for _, w := range s.last.couldWait() {
		for lane := range message.Lanes {
			cursor := s.buffer.Cursor(w.Egress, lane)
			batch.Advance(cursor, cursor.Position())
		}
	}
	return s.buffer.Write(s.life, &batch)
}

// commit puts the next wiring in force, and returns warnings.
func (s *swap) commit() (warnings []string) {
	cfg := s.next.config
	for _, p := range s.opened {
		p.enlist(cfg)
	}
	// The loops learn of a route before any message can go by it.
	for _, p := range s.kept {
		if p.loop != nil {
			p.loop.Reroute(cfg.table, s.rerouted[p.name])
		}
	}
	s.next.parts = slices.Concat(s.kept, s.opened)
	s.wired.Store(s.next)
	s.seatTenants(s.next)
	for _, section := range cfg.sections() {
		if p := find(s.kept, section.side, section.name); p != nil {
			if err := p.guard(section); err != nil { // a file that has changed since it was checked
				warnings = append(warnings, fmt.Sprintf("%s keeps the users that it had: %v; correct that, and reload again", p.title(), err))
			}
		}
	}
	s.gate.Reroute(cfg.table)
	s.next.startStages()
	for _, p := range s.opened {
		p.start()
	}
	s.opts.Config.Log.setLevel(cfg.Log.Level)
	if err := egress.ForgetPauses(s.life, s.buffer, cfg.hasEgress); err != nil {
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
		defer s.gate.Reroute(s.last.config.table)
	}
	if !s.halted {
		return nil
	}
	err := s.restore()
	if err == nil || s.life.Err() != nil {
		return nil
	}
	err = fmt.Errorf("the last config could not be put back either: %w", err)
	s.fail(err)
	return err
}

func (s *swap) restore() error {
	if err := s.finishHalt(); err != nil {
		return err
	}
	w := &wiring{config: s.last.config, parts: slices.Clone(s.kept)}
	var err error
	if w.tenants, err = s.last.tenants.Reopen(w.config.Tenants, s.buffer); err != nil { // for their old quotas
		return err
	}
	s.seatTenants(w)
	if err := s.openStages(w); err != nil {
		return err
	}
	var errs []error
	for _, section := range w.config.sections() {
		if find(s.kept, section.side, section.name) != nil {
			continue
		}
		p, err := s.openPart(w.config, section)
		if errs = append(errs, err); err == nil {
			p.enlist(w.config)
			p.start()
			w.parts = append(w.parts, p)
		}
	}
	s.wired.Store(w)
	w.startStages()
	return errors.Join(errs...)
}
