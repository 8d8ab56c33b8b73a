package gateway

import (
	"context"
	"errors"
	"net/http"

	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/gateway/fleet/agent"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
	"sluice/internal/link"
	"sluice/tls"
)

// A fleetRole is a gateway's part in a fleet. A regional hub may have both ends, and most gateways neither.
type fleetRole struct {
	hub   *control.Hub
	agent *agent.Agent
	tasks taskGroup
}

// openFleet returns the config to start on, which at a managed site has its last good one from a hub.
func (g *Gateway) openFleet(cfg *conf.Config) (_ *conf.Config, err error) {
	if cfg.Fleet.IsHub() {
		opts := control.Options{
			Name: g.site, Config: cfg.Fleet, Buffer: g.buffer, Log: g.log, Audit: g.audit, HasLinked: g.hasLinked,
			TLS: func() *tls.Config { return g.Config().HubTLS() },
		}
		if cfg.FleetCluster() != nil {
			opts.Connect = func(ctx context.Context) (control.Topic, error) {
				return control.ConnectKafka(ctx, g.Config().FleetCluster())
			}
		}
		g.fleet.hub, err = control.Open(opts)
	}
	if err != nil || !cfg.Fleet.Managed {
		return cfg, err
	}
	var overlay fleet.Overlay
	g.fleet.agent, overlay, err = agent.Open(agent.Options{
		Name: g.site, Site: managed{g}, Config: cfg.Fleet, Folder: fleet.FolderIn(string(cfg.Data)),
		Buffer: g.buffer, Log: g.log, Audit: g.audit, Unusable: g.opts.unusable,
	})
	if err != nil {
		return nil, err
	}
	return cfg.With(overlay)
}

// mayStartBare reports whether a start that failed is worth trying without the hub's config. A
// site that stayed down for a port in use, or a variable that is gone, could not be sent another.
func (g *Gateway) mayStartBare() bool {
	return g.fleet.agent != nil && g.fleet.agent.HasConfig() && g.opts.unusable == nil && g.Failure() == nil
}

func (g *Gateway) serveFleet() {
	if hub := g.fleet.hub; hub != nil {
		g.fleet.tasks.start(hub.Run)
	}
	if site := g.fleet.agent; site != nil {
		g.fleet.tasks.start(func(context.Context) { site.Run(g.life) }) // A stop is no verdict on a config.
	}
}

// management returns what the fleet needs of a section's links, or nil.
func (g *Gateway) management(s conf.Section) *link.Management {
	switch {
	case g.fleet.hub != nil && s.Type.ToSites:
		return g.fleet.hub.Management()
	case g.fleet.agent != nil && s.Side == "egress" && s.Name == fleet.Link:
		return g.fleet.agent.Management()
	}
	return nil
}

func (g *Gateway) hasLinked(site string) bool {
	for _, p := range g.current().parts {
		if p.opened.Sites != nil && !p.opened.Sites()[site].LastSeen.IsZero() {
			return true
		}
	}
	return false
}

func (g *Gateway) describeFleet(s *status.Status) {
	if hub := g.fleet.hub; hub != nil {
		s.AddFleet(hub.Status(), hub.Forgotten)
	}
	if site := g.fleet.agent; site != nil {
		s.Managed = site.Status()
	}
}

// Fleet returns the hub's end of its fleet, or nil if sites cannot join here.
func (g *Gateway) Fleet() *control.Hub { return g.fleet.hub }

// loadOwn reads the gateway's file again, and keeps what a hub has added to it.
func (g *Gateway) loadOwn() (*conf.Config, error) {
	next, err := g.opts.Load()
	if err != nil {
		return nil, err
	}
	if (next.FleetCluster() == nil) != (g.Config().FleetCluster() == nil) && len(next.Fleet.Addresses) == len(g.Config().Fleet.Addresses) {
		return nil, errors.New("a hub cannot begin or cease to share its fleet through Kafka while Sluice runs; restart it")
	}
	if g.fleet.agent == nil {
		return next, nil
	}
	return next.With(g.Config().Overlay())
}

// managed keeps the methods of agent.Site out of Gateway's.
type managed struct{ g *Gateway }

func (m managed) Config() *conf.Config   { return m.g.Config() }
func (m managed) Status() *status.Status { return m.g.Status() }

func (m managed) API(caller admin.Caller) http.Handler { return m.g.admin.ForHub(caller) }

func (m managed) Install(overlay fleet.Overlay) error {
	done, err := m.g.beginChange()
	if err != nil {
		return err
	}
	defer done()
	var outcome status.Reload
	if err := m.g.reload(&outcome, func() (*conf.Config, error) { return m.g.Config().With(overlay) }); err != nil {
		return err
	}
	for _, warning := range outcome.Warnings {
		m.g.log.Warn(warning)
	}
	m.g.log.Info("reloaded, with a config from the hub", "changes", outcome.Changes)
	return nil
}
