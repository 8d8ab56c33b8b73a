package gateway

import (
	"fmt"

	"sluice/egress"
)

// Pause stops delivery to an egress, or with false lets it go on. A loop reads the choice
// from disk when it is made, so one that a reload has made meanwhile is told too.
func (g *Gateway) Pause(name string, on bool) error {
	for loop := g.Egress(name); loop != nil; {
		// It may wait for the disk, so it must not hold what Stop needs.
		if err := loop.Pause(g.life, on); err != nil {
			return err
		}
		done, err := g.beginChange()
		if err != nil {
			return err
		}
		told := loop
		loop = g.Egress(name)
		switch done(); loop {
		case told:
			return nil
		case nil: // a reload has removed the egress, perhaps before it could see this pause
			return told.Pause(g.life, false)
		}
	}
	return nil
}

// forgetPauses keeps the pause of a removed egress from passing to the next of its name.
// That is all there is to abandon, since the reload has seen that nothing waits for it.
func (s *swap) forgetPauses() (warnings []string) {
	for _, p := range s.leaving {
		if p.loop == nil || !p.loop.Status().Paused || s.next.config.hasEgress(p.name) {
			continue
		}
		if err := egress.Abandon(s.life, s.buffer, p.name); err != nil {
			warnings = append(warnings, fmt.Sprintf("%s may still be paused if it is added again: %v", p.title(), err))
		}
	}
	return warnings
}
