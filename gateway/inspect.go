package gateway

import (
	"slices"
	"time"

	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/story"
	"sluice/routing/rehearsal"
)

// Tap samples the messages that come in on matching topics, until done is called.
func (g *Gateway) Tap(filter, client string) (tap *ingress.Tap, done func(), err error) {
	return g.gate.Tap(filter, client)
}

// Stories returns what is remembered of each client, or nil if nothing is.
func (g *Gateway) Stories() *story.Book { return g.stories }

// Why returns what became of one client's connections and messages.
func (g *Gateway) Why(client string) *status.Story {
	teller := status.Teller{Book: g.stories, Buffer: g.buffer, Status: g.Status(), Sessions: g.sessionsNamed}
	return teller.Tell(client, time.Now())
}

// sessionsNamed gives each in full. Clients of different users can have the same name.
func (g *Gateway) sessionsNamed(name string) (all []broker.Session) {
	const most = 10
	var ids []uint64
	for s := range g.broker.Sessions {
		if s.Name == name && len(ids) < most {
			ids = append(ids, s.ID)
		}
	}
	for _, id := range ids {
		session, err := g.broker.Session(id)
		if err == nil { // or else it has just ended
			all = append(all, session)
		}
	}
	return all
}

// Input returns the input of the named ingress, or nil.
func (g *Gateway) Input(name string) *ingress.Input {
	for _, p := range g.current().parts {
		if p.section.Name == name && p.input != nil {
			return p.input
		}
	}
	return nil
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

// LinkedSites counts the sites that have a link to this one now.
func (g *Gateway) LinkedSites() (n int64) {
	for _, p := range g.current().parts {
		if p.opened.Sites != nil {
			n += p.input.Stats().Connections
		}
	}
	return n
}

// Disconnect ends a client's connection, and reports whether it had one.
func (g *Gateway) Disconnect(id uint64) bool {
	return slices.ContainsFunc(g.current().parts, func(p *part) bool { return p.input != nil && p.input.Disconnect(id) })
}

// Subscribers returns the broker of the local subscribers.
func (g *Gateway) Subscribers() *broker.Broker { return g.broker }

// ConsoleURL returns where a browser on this machine finds the console.
func (g *Gateway) ConsoleURL() string { return g.admin.ConsoleURL() }
