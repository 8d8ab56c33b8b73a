package gateway

import (
	"slices"

	"sluice/gateway/conf"
	"sluice/ingress"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/stage"
)

// A wiring is a config and what runs because of it. It never changes: a reload makes
// another, which shares the parts that it keeps.
type wiring struct {
	config  *conf.Config
	parts   []*part
	stages  map[string]*stage.Stage // by lineage
	staging *taskGroup
	tenants *ingress.Tenants
}

// current returns the wiring in force. Ask once for each answer, and do not keep it.
func (g *Gateway) current() *wiring { return g.wired.Load() }

// Config returns the config in force, which must not be changed.
func (g *Gateway) Config() *conf.Config { return g.current().config }

// find returns the part that has a section's side and name, or nil.
func find(parts []*part, side, name string) *part {
	if i := slices.IndexFunc(parts, func(p *part) bool { return p.section.Side == side && p.section.Name == name }); i >= 0 {
		return parts[i]
	}
	return nil
}

// partsOf returns the parts that run these sections.
func (w *wiring) partsOf(sections []conf.Section) (parts []*part) {
	for _, s := range sections {
		parts = append(parts, find(w.parts, s.Side, s.Name))
	}
	return parts
}

func servers(parts []*part) (groups []*taskGroup) {
	for _, p := range parts {
		groups = append(groups, &p.serving)
	}
	return groups
}

func loops(parts []*part) (groups []*taskGroup) {
	for _, p := range parts {
		groups = append(groups, &p.delivering)
	}
	return groups
}

// openStages loads what the rules remember. No other stage may be running, and what the
// last ones submitted must be on disk.
func (g *Gateway) openStages(w *wiring) (err error) {
	w.staging = new(taskGroup)
	w.stages, err = stage.Open(stage.Options{
		Buffer: g.buffer, Routes: w.config.Table(), Sites: w, Stories: g.stories, Log: g.log, Codecs: g.codecs(), Publish: g.rulesPublisher(),
		Passed: func(r *routing.Route, lane message.Lane) bool { return g.gate.Passed(r, lane) }, // at the start there is no gate yet
	})
	return err
}

func (w *wiring) startStages() {
	for _, s := range w.stages {
		w.staging.start(s.Run)
	}
}

// applyTenants puts a wiring's tenants in force for new logins. An input's guard reviews the old.
func (g *Gateway) applyTenants(w *wiring) {
	g.broker.SetTenants(w.config.SubscriberQuotas())
	g.broker.SetPaired(w.config.Paired())
	g.gate.SetTenants(w.tenants)
}
