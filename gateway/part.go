package gateway

import (
	"context"
	"fmt"
	"log/slog"

	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/ingress"
)

// A part is a section at work. Its settings are those that it was opened with: a reload
// can change its users without it.
type part struct {
	section conf.Section
	opened  adapter.Parts
	log     *slog.Logger

	input   *ingress.Input // nil if it takes nothing in
	offload egress.Offload
	loop    *egress.Loop // nil if it has no destination

	// These belong to whoever holds Gateway.changing.
	serving, delivering taskGroup
	closed              bool
}

// openPart does all for a section that can fail. The part takes no message and sends
// none until it is attached and started; if it never is, it must be discarded.
func (g *Gateway) openPart(cfg *conf.Config, s conf.Section) (_ *part, err error) {
	p := &part{section: s, log: g.log.With(s.Side, s.Name), input: g.gate.CoreInput(s.Name)}
	if s.Type.Devices {
		p.input = g.gate.Input(s.Name)
	}
	p.offload, err = cfg.Offload(s.Name)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", s, err)
	}
	p.opened, err = s.Settings.Open(adapter.Env{
		Name: s.Name, Site: g.site, Version: g.opts.Version, Log: p.log,
		Data: string(cfg.Data), Buffer: g.buffer, BufferConfig: cfg.Buffer,
		Input: p.input, Broker: g.broker, Answers: g.answers(s.Name), Fleet: g.management(s), Transport: g.opts.Transport,
		ServesDevices: cfg.ServesDevices, Paired: cfg.Paired(),
		Backlog: func() uint64 { return p.loop.Status().Backlog }, Egresses: g.loops,
	})
	if err != nil {
		return nil, fmt.Errorf("%v: %w", s, adapter.ExplainBind(err))
	}
	if p.opened.Server == nil && !p.opened.Inbound {
		p.input = nil
	}
	if err := p.guard(s); err != nil {
		p.discard()
		return nil, fmt.Errorf("%v: %w", s, err)
	}
	return p, nil
}

func (g *Gateway) loops() map[string]*egress.Loop {
	all := map[string]*egress.Loop{}
	for _, p := range g.current().parts {
		if p.loop != nil {
			all[p.section.Name] = p.loop
		}
	}
	return all
}

// guard gives a listener's input its `auth`, whatever the adapter.
func (p *part) guard(s conf.Section) error {
	if e := s.Settings.Network().Endpoint; e != nil {
		return p.input.Guard(e)
	}
	return nil
}

// discard undoes openPart.
func (p *part) discard() {
	if p.opened.Server != nil {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.opened.Server.Serve(ended) // to give up its port
	}
	_ = p.close()
}

// close frees the part's destination, once.
func (p *part) close() error {
	if p.closed {
		return nil
	}
	p.closed = true
	if err := p.opened.Close(); err != nil {
		return fmt.Errorf("%v: %w", p.section, err)
	}
	return nil
}

// attach gives a part's destination its loop, which takes over its name's cursors.
func (g *Gateway) attach(p *part, cfg *conf.Config) {
	if p.opened.Destination != nil {
		g.setAbsent(p.section.Name, false)
		p.loop = egress.New(egress.Options{
			Name: p.section.Name, Destination: p.opened.Destination, Buffer: g.buffer, Routes: cfg.Table(), Offload: p.offload, Log: g.log,
			Rivals: cfg.Rivals(p.section.Name), Stories: g.stories, Codecs: g.codecs(), Spell: p.section.Settings.TopicName,
		})
	}
}

func (g *Gateway) startPart(p *part) {
	if p.loop != nil {
		p.delivering.start(p.loop.Run)
	}
	if p.opened.Server != nil {
		g.run(&p.serving, p.section.Side+" "+p.section.Name, p.opened.Server.Serve)
	}
	if addr := p.opened.Addr(); addr != "" {
		p.log.Info("listening", "type", p.section.Type.Name, "address", addr)
	}
}
