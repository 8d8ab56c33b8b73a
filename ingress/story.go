package ingress

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// This file is all that the gate tells the clients' stories.

// storyRoutes describes a table for stories. It returns the last description if that
// is still true, so that stories do not keep one for each reload.
func storyRoutes(table *routing.Table, last *snapshot) *story.Routes {
	routes := new(story.Routes)
	for _, r := range table.Routes() {
		c := r.Settings()
		route := story.Route{Name: r.Name, Lineage: r.Lineage, Filter: r.Filter(), When: c.When, From: c.From, To: r.Egresses, Queued: r.HasQueue()}
		if len(r.Steps) > 0 {
			route.Stage = routing.Stage(r.Lineage)
		}
		if i := slices.IndexFunc(r.Steps, (*routing.Step).Holds); i >= 0 {
			route.Holder = r.Steps[i].Name
		}
		routes.All = append(routes.All, route)
	}
	if last != nil && reflect.DeepEqual(routes, last.story) {
		return last.story
	}
	return routes
}

// draftStory notes a staged message, which p.routes have taken.
func (p *Publisher) draftStory(m *message.Message, lane message.Lane, subscribers bool) {
	if p.input.gate.opts.Stories == nil {
		return
	}
	var room [8]int32
	taken := room[:0]
	for _, route := range p.routes {
		taken = append(taken, int32(route.Index))
	}
	draft := p.draftOf(m)
	draft.Add(m, lane, subscribers, p.claims.snapshots[len(p.claims.snapshots)-1].story, taken)
	for _, u := range p.unanswered {
		draft.Unanswered(u.Route.Lineage, u.Cause.Error())
	}
}

// draftOf returns the batch's draft for the story that a message is part of.
func (p *Publisher) draftOf(m *message.Message) *story.Draft {
	name := story.NameOf(m)
	for _, draft := range slices.Backward(p.drafts) {
		if draft.IsFor(name) {
			return draft
		}
	}
	if p.storyTeller == nil {
		p.storyTeller = p.tellStory
	}
	if len(p.drafts) == 0 {
		p.batch.Then(p.storyTeller)
	}
	draft := story.NewDraft(m)
	p.drafts = append(p.drafts, draft)
	return draft
}

// tellStory adds the batch in hand to its senders' stories, as the buffer takes it.
func (p *Publisher) tellStory(stored buffer.Receipt) {
	batch := story.Batch{Ingress: p.input.Name, Wall: p.wall, Steady: p.steady, Stored: stored, Shed: !p.routed}
	if p.principal != nil {
		batch.User = p.principal.identity.User
	}
	for _, draft := range p.drafts {
		p.input.gate.opts.Stories.Stored(draft, &batch)
	}
}

// storyName says whose story a connection is part of.
func (p *Principal) storyName() string { return cmp.Or(p.client, p.identity.User, p.input.Name) }

func (p *Principal) noteOpened(id uint64, since time.Time) {
	p.input.gate.opts.Stories.Opened(p.storyName(), story.Connection{
		ID: id, Ingress: p.input.Name, User: p.identity.User, Tenant: p.Tenant(), Address: p.address, Since: since,
	})
}

// Ended tells the client's story why its connection ends. Call it before Close. The first cause
// stands, and io.EOF means that the client has hung up.
func (p *Principal) Ended(cause error) {
	if errors.Is(cause, io.EOF) {
		cause = errHungUp
	}
	if id := p.id.Load(); id != 0 && cause != nil {
		p.input.gate.opts.Stories.Closed(p.storyName(), id, cause.Error())
	}
}

var (
	errHungUp = errors.New("the client hung up")
	errClosed = errors.New("the connection was closed") // its adapter has given no cause
)

// noteRefusal files a refusal under the name that its log line gives: the client's, the site's,
// the target's, the user's, or for a peer that got as far as neither, its host's.
func (d *Input) noteRefusal(cause error, args []any) {
	said := func(key string) string {
		for i := 0; i+1 < len(args); i += 2 {
			if args[i] == key {
				return fmt.Sprint(args[i+1])
			}
		}
		return ""
	}
	address, user := said("address"), said("user")
	host, _, _ := net.SplitHostPort(address)
	d.gate.opts.Stories.Refused(cmp.Or(said("client"), said("site"), said("target"), user, host, address, d.Name), user, story.Refusal{
		Time: time.Now(), Ingress: d.Name, Address: address, Cause: cause.Error(),
		Login: errors.Is(cause, ErrCredentials) || errors.Is(cause, ErrNoCredentials),
	})
}
