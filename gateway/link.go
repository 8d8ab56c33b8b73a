package gateway

import (
	linkout "sluice/egress/link"
	linkin "sluice/ingress/link"
	"sluice/internal/config"
	"sluice/internal/link"
)

// hubConfig is an ingress of type link, which is also the destination of commands.
type hubConfig struct {
	linkin.Config
	Queue linkout.QueueConfig `yaml:"queue"`
}

// Check records what is wrong with either half.
func (c *hubConfig) Check(f config.Faults) {
	c.Config.Check(f)
	c.Queue.Check(f.At("queue"))
}

func (c *Config) hasHub(name string) bool {
	_, hub := c.Ingress[name].Settings.(*hubConfig)
	return hub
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

func openHub(c hubConfig, p *part) error {
	outbox := linkout.NewOutbox(c.Queue, p.name, p.gateway.buffer, p.log)
	server, err := linkin.Listen(c.Config, p.coreInput(), outbox)
	if err != nil {
		_ = outbox.Close()
		return err
	}
	p.server, p.destination = server, outbox
	return nil
}

// openUplink opens an egress of type link, which is also the source of commands.
func openUplink(c linkout.Config, p *part) error {
	g := p.gateway
	inbox, err := linkin.NewInbox(p.coreInput())
	if err != nil {
		return err
	}
	uplink, err := linkout.New(c, linkout.Options{
		Name: p.name, Site: g.site, Release: g.opts.Version, Run: g.buffer.Run(), Now: g.buffer.Now,
		Backlog: func() uint64 { return p.loop.Status().Backlog }, Commands: inbox, Log: p.log,
	})
	if err != nil {
		return err
	}
	p.destination, p.details = uplink, func() any { return uplink.Status() }
	return nil
}

// sites returns the edges of a part that is a hub, or nil.
func (p *part) sites() map[string]link.Site {
	if hub, ok := p.server.(*linkin.Server); ok {
		return hub.Sites()
	}
	return nil
}
