package gateway

import (
	"slices"

	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/routing/rehearsal"
)

// Tap samples the messages that come in on matching topics, until done is called.
func (g *Gateway) Tap(filter string) (tap *ingress.Tap, done func(), err error) {
	return g.gate.Tap(filter)
}

// Rehearsal returns what trying the routes in force needs.
func (g *Gateway) Rehearsal() *rehearsal.Site {
	site := g.Config().Rehearsal()
	site.Name, site.Codecs = g.site, g.codecs()
	return site
}

// Connections yields the clients of every ingress.
func (g *Gateway) Connections(yield func(status.Connection) bool) {
	for _, p := range g.current().parts {
		if p.input == nil {
			continue
		}
		for _, c := range p.input.Clients() {
			if !yield(status.Connection{Ingress: p.section.Name, Type: p.section.Type.Name, Client: c}) {
				return
			}
		}
	}
}

// Disconnect ends a client's connection, and reports whether it had one.
func (g *Gateway) Disconnect(id uint64) bool {
	return slices.ContainsFunc(g.current().parts, func(p *part) bool { return p.input != nil && p.input.Disconnect(id) })
}

// Subscribers returns the broker of the local subscribers.
func (g *Gateway) Subscribers() *broker.Broker { return g.broker }

// ConsoleURL returns where a browser on this machine finds the console.
func (g *Gateway) ConsoleURL() string { return g.admin.ConsoleURL() }
