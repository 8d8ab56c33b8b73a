package gateway

import (
	"sluice/gateway/link/edge"
	"sluice/gateway/link/hub"
	"sluice/internal/config"
	"sluice/internal/link"
)

func (c *Config) hasHub(name string) bool {
	_, ok := c.Ingress[name].Settings.(*hub.Config)
	return ok
}

// checkCommandRoutes requires a site of just those destinations that are a hub's.
func (c *Config) checkCommandRoutes(f config.Faults) {
	for i, route := range c.Routes {
		for j, to := range route.To {
			switch {
			case c.hasHub(to.Egress) && to.Site == "":
				f.At(i, "to", j).Addf(`%q is a link ingress, so this needs the site to send to, such as site: "{target}"`, to.Egress)
			case to.Site != "" && c.Egress[to.Egress].Settings != nil:
				f.At(i, "to", j, "site").Addf("only a link ingress can send to a site, and %q is an egress; remove this key", to.Egress)
			}
		}
	}
}

// openHub opens an ingress of type link, which is also the destination of commands.
func openHub(c hub.Config, p *part) error {
	server, err := hub.Open(c, hub.Options{Input: p.coreInput(), Buffer: p.gateway.buffer})
	if err != nil {
		return err
	}
	p.server, p.destination = server, server.Outbox()
	return nil
}

// openUplink opens an egress of type link, which is also the source of commands.
func openUplink(c edge.Config, p *part) error {
	g := p.gateway
	uplink, err := edge.New(c, edge.Options{
		Name: p.name, Site: g.site, Release: g.opts.Version, Run: g.buffer.Run(), Now: g.buffer.Now,
		Backlog: func() uint64 { return p.loop.Status().Backlog }, Input: p.coreInput(), Log: p.log,
	})
	if err != nil {
		return err
	}
	p.destination, p.details = uplink, func() any { return uplink.Status() }
	return nil
}

// sites returns the edges of a part that is a hub, or nil.
func (p *part) sites() map[string]link.Site {
	if server, ok := p.server.(*hub.Server); ok {
		return server.Sites()
	}
	return nil
}
