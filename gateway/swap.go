package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/internal/message"
	"sluice/routing/versions"
)

const (
	// retireGrace is how long an egress that a reload removes may go on with its backlog.
	retireGrace = 3 * time.Second
	retirePoll  = 5 * time.Millisecond
)

// A swap is one reload at work. prepare does all that can fail, the harmless first; undo
// takes back as much as it did; and commit cannot fail. No publisher waits for any of it,
// but at a listener that is itself replaced.
type swap struct {
	g          *Gateway
	changes    *conf.Changes
	adoption   *versions.Adoption
	last, next *wiring

	// The parts of last. Those that are retiring are egresses that next lacks.
	kept, leaving, retiring []*part

	opened []*part // and not yet started
	halted bool    // the stages and the leaving parts have been told to stop
}

func (s *swap) prepare() (err error) {
	cfg := s.next.config
	if err := s.openEarly(); err != nil {
		return err
	}
	// The stages and the loops outlast the listeners, since a sync route's ack waits for them.
	s.halted = true
	if err := stopTasks(s.g.life, servers(s.leaving)...); err != nil {
		return errStopping
	}
	if err := s.g.halt(s.leaving, s.last.staging); err != nil {
		return err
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
	s.next.tenants, err = s.last.tenants.Reopen(cfg.Tenants, s.g.buffer)
	if err != nil {
		return err
	}
	cfg.Table().CountOn(s.last.config.Table())
	if err := s.g.openStages(s.next); err != nil {
		return err
	}
	return s.adoption.Save(s.g.life)
}

// openEarly opens the arriving parts while nothing has been disturbed. One that replaces
// another is only tried, since it must start from the state that the other leaves.
func (s *swap) openEarly() error {
	var inTheWay []*part
	for _, section := range s.changes.Arriving {
		p, err := s.g.openPart(s.next.config, section)
		blocker := slices.IndexFunc(s.leaving, func(old *part) bool { return old.keepsOut(section, err) })
		switch {
		case err != nil && blocker < 0:
			return err
		case err != nil:
			inTheWay = append(inTheWay, s.leaving[blocker])
		case slices.ContainsFunc(s.leaving, func(old *part) bool { return old.section.Name == section.Name }):
			p.discard()
		default:
			s.opened = append(s.opened, p)
		}
	}
	s.leaving = slices.DeleteFunc(s.leaving, func(p *part) bool {
		retires := p.loop != nil && p.section.Side == "egress" && !s.next.config.HasEgress(p.section.Name) && !slices.Contains(inTheWay, p)
		if retires {
			s.retiring = append(s.retiring, p)
		}
		return retires
	})
	return nil
}

// keepsOut reports whether the part has the port or the folder that a section failed to get.
func (p *part) keepsOut(s conf.Section, failure error) bool {
	if errors.Is(failure, adapter.ErrInUse) {
		return slices.Contains([]string{adapter.Port(p.opened.Addr()), adapter.Port(p.section.Settings.Network().Listen)}, adapter.Port(s.Settings.Network().Listen))
	}
	return errors.Is(failure, buffer.ErrLocked) && p.section.SameName(s) && p.section.Type == s.Type
}

// commit puts the next wiring in force, and returns warnings.
func (s *swap) commit() (warnings []string) {
	cfg := s.next.config
	for _, p := range s.opened {
		s.g.attach(p, cfg)
	}
	s.next.parts = slices.Concat(s.kept, s.opened)
	s.g.applyTenants(s.next)
	for _, section := range cfg.Sections() {
		if p := find(s.kept, section.Side, section.Name); p != nil {
			if err := p.guard(section); err != nil { // a file that has changed since it was checked
				warnings = append(warnings, fmt.Sprintf("%s keeps the users that it had: %v; correct that, and reload again", p.section, err))
			}
		}
	}
	s.g.reroute(s.last, s.next, slices.Concat(s.kept, s.retiring))
	s.g.opts.Config.Log.SetLevel(cfg.Log.Level)

	// An egress may be a retiring one under a new name, and a peer takes only one of them.
	var later []*part
	for _, p := range s.opened {
		if p.section.Side == "egress" && slices.ContainsFunc(s.retiring, func(old *part) bool { return old.section.Type == p.section.Type }) {
			later = append(later, p)
		} else {
			s.g.startPart(p)
		}
	}
	s.retire()
	s.g.markAbsent(cfg)
	for _, p := range later {
		s.g.startPart(p)
	}

	if err := egress.ForgetPauses(s.g.life, s.g.buffer, cfg.HasEgress); err != nil {
		warnings = append(warnings, fmt.Sprintf("an egress that was removed may be paused if it is added again: %v", err))
	}
	for _, stranded := range s.g.stranded(s.next) {
		warnings = append(warnings, stranded.String())
	}
	return warnings
}

// retire gives the egresses that were removed a moment for what was on its way to them,
// and stops them. A reload under load would otherwise always strand a few messages.
func (s *swap) retire() {
	if len(s.retiring) == 0 {
		return
	}
	// A stage's sync and an embedded log's may each wait for the interval.
	ctx, cancel := context.WithTimeout(s.g.life, retireGrace+2*s.last.config.Buffer.SyncInterval)
	defer cancel()
	for ctx.Err() == nil && slices.ContainsFunc(s.retiring, func(p *part) bool { return s.stillDelivers(ctx, p) }) {
		select {
		case <-time.After(retirePoll):
		case <-ctx.Done():
		}
	}
	if s.g.halt(s.retiring) != nil { // the gateway is stopping, and its wiring no longer has them
		stopWithin(loopGrace, slices.Concat(servers(s.retiring), loops(s.retiring))...)
		for _, p := range s.retiring {
			_ = p.close()
		}
	}
}

// stillDelivers reports whether an egress is working, and has or is about to get messages.
func (s *swap) stillDelivers(ctx context.Context, p *part) bool {
	name := p.section.Name
	if now := p.loop.Status(); now.Cause != "" || now.Paused {
		return false
	}
	if !s.g.gate.Rerouted() || s.g.buffer.Latest().Wait(ctx) != nil {
		return true
	}
	for lineage, stage := range s.next.stages {
		if s.next.config.Table().History(lineage).SendsTo(name) && stage.Status().Backlog > 0 {
			return true
		}
	}
	for lane := range message.Lanes {
		if s.g.buffer.Cursor(name, lane).Backlog() > 0 {
			return true
		}
	}
	return false
}

// undo puts the last wiring back to work. If even that fails, the gateway has failed.
func (s *swap) undo() error {
	for _, p := range s.opened {
		p.discard()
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
	if err := s.g.halt(s.leaving, s.last.staging); err != nil {
		return err
	}
	w := &wiring{config: s.last.config, parts: slices.Concat(s.kept, s.retiring)}
	var err error
	w.tenants, err = s.last.tenants.Reopen(w.config.Tenants, s.g.buffer)
	if err != nil { // for their old quotas
		return err
	}
	s.g.applyTenants(w)
	if err := s.g.openStages(w); err != nil {
		return err
	}
	var errs []error
	for _, section := range w.config.Sections() {
		if find(w.parts, section.Side, section.Name) != nil {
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
