package egress

import (
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// This file decides where a dead letter that is retried goes on from, and by which routes.

// sendAgain stages a letter's message where it is to go on from.
func (l *Loop) sendAgain(batch *buffer.Batch, letter Letter) {
	table, m := l.routes.Load(), letter.Message
	version, failedInStage := table.Version(letter.Route), m.Fault != ""
	m.Fault, m.Retry = "", letter.Number

	var to []*buffer.Address
	// A route that has come to remember must see the message once, so its first egress's letter serves them all.
	remembers := failedInStage && version != nil && version.InStage(m).Remembers() && version.Egresses[0] == l.opts.Name
	keepsPlace := inOrder(m) && !remembers
	shared := failedInStage && !keepsPlace // one letter for all the route's egresses
	if keepsPlace {
		m.Hop.Only = []string{l.opts.Name}
	}
	if !l.stillTakes(version, m, failedInStage, keepsPlace) {
		if keepsPlace {
			to = l.rerouteInPlace(table, letter)
		}
		if len(to) == 0 {
			to = l.reroute(table, letter, shared)
			keepsPlace = keepsPlace && len(to) == 0
		}
	}
	switch {
	case len(to) > 0 || !failedInStage || version == nil:
	case keepsPlace:
		to = []*buffer.Address{l.opts.Buffer.Address(routing.Stage(routing.Queue), letter.Route)}
	default:
		to = l.resume(table, version, letter)
	}
	if len(to) == 0 {
		letter.Reason = ""
		letter.push(batch, l.opts.Name, l.lanes[letter.Lane].parkedQueue(unfiled))
		return
	}
	if keepsPlace { // It is to fill its hole, as a kept copy would.
		m.Hop.First.Floor = max(m.Hop.First.Floor, m.Hop.Origin().Mark.Place-1)
	}
	if keepsPlace && !m.Hop.First.Piece.Whole() {
		m.Hop.First.Piece, m.Hop.Replaces = message.Piece{Copy: m.Hop.First.Piece.Copy}, m.ID.Piece(letter.copy)
	}
	if m.Hop.Sender != "" {
		l.lanes[letter.Lane].relist(batch, letter, l.consumersOf(table, to, keepsPlace))
	}
	batch.Derived, m.Hop.OutOfOrder = true, m.Hop.Sender != "" && !keepsPlace
	batch.Append(letter.Lane, to, m)
}

// consumersOf returns the stages and the egresses that a retried message has to pass.
func (l *Loop) consumersOf(table *routing.Table, to []*buffer.Address, keepsPlace bool) (names []string) {
	for _, address := range to {
		names = append(names, address.Consumer())
		if lineage, staged := strings.CutPrefix(address.Consumer(), routing.StagePrefix); staged && keepsPlace {
			names = append(names, l.opts.Name)
		} else if staged {
			names = append(names, table.History(lineage).Last().Egresses...)
		}
	}
	return names
}

// resume addresses a message that failed in a stage. If its route no longer has one, all its egresses get it.
func (l *Loop) resume(table *routing.Table, version *routing.Route, letter Letter) (to []*buffer.Address) {
	consumers := version.Egresses
	if table.History(version.Lineage).Staged() {
		consumers = []string{routing.Stage(version.Lineage)}
	}
	for _, consumer := range consumers {
		to = append(to, l.opts.Buffer.Address(consumer, letter.Route))
	}
	return to
}

// stillTakes reports whether a letter's own route has it go on. One that a rule has changed
// must: another route would apply its rules to their result.
func (l *Loop) stillTakes(version *routing.Route, m *message.Message, inStage, keepsPlace bool) bool {
	switch {
	case m.Step > 0:
		return true
	case version == nil:
		return false
	case inStage && keepsPlace:
		version = version.InQueue(m, m.Hop.Only)
	case inStage:
		version = version.InStage(m)
	default:
		version = version.AtEgress(m, l.opts.Name, routing.Latest)
	}
	return version.InForce() && version.Takes(m) && (inStage || version.SendsTo(l.opts.Name))
}

// rerouteInPlace addresses another site's message by today's routes to this egress, less those that have
// taken it already. With no such route, or one that remembers, it cannot keep its place.
func (l *Loop) rerouteInPlace(table *routing.Table, letter Letter) (to []*buffer.Address) {
	routes := slices.DeleteFunc(table.Taking(letter.Message), func(r *routing.Route) bool {
		return !r.SendsTo(l.opts.Name) || slices.Contains(letter.copies.lineages, r.Lineage)
	})
	if slices.ContainsFunc(routes, (*routing.Route).Remembers) {
		return nil
	}
	consumer := l.opts.Name
	if slices.ContainsFunc(routes, (*routing.Route).Forgetful) {
		consumer = routing.Stage(routing.Queue)
	}
	for _, route := range routes {
		to = append(to, l.opts.Buffer.Address(consumer, route.Ref()))
	}
	return to
}

// reroute addresses a letter's message by today's routes, less those that have taken it already.
// If any of them goes to this egress, that is where it was meant to go. Otherwise it goes to the
// egresses that have not had it. With no address, the letter goes by its route as that was.
func (l *Loop) reroute(table *routing.Table, letter Letter, failedInStage bool) []*buffer.Address {
	hadIt := func(egress string) bool {
		return egress != l.opts.Name && slices.Contains(letter.copies.egresses, egress)
	}
	routes := slices.DeleteFunc(table.Taking(letter.Message), func(r *routing.Route) bool {
		repeats := len(r.Steps) > 0 && slices.ContainsFunc(r.Egresses, hadIt) // a stage serves them all
		return repeats || slices.Contains(letter.copies.lineages, r.Lineage)
	})
	here := slices.ContainsFunc(routes, func(r *routing.Route) bool { return r.SendsTo(l.opts.Name) })
	var to []*buffer.Address
	for _, route := range routes {
		if here && !route.SendsTo(l.opts.Name) {
			continue
		}
		for _, consumer := range route.Consumers() {
			elsewhere := len(route.Steps) == 0 && consumer != l.opts.Name
			if elsewhere && (hadIt(consumer) || here && !failedInStage) {
				continue
			}
			to = append(to, l.opts.Buffer.Address(consumer, route.Ref()))
		}
	}
	return to
}

// copies is where else a dead letter's message went. A retry by other routes must not repeat those.
type copies struct {
	lineages []string // of the other routes that took it
	egresses []string // that they or its own route gave it to
}

func copiesOf(table *routing.Table, e *entry) (c copies) {
	if e.source.Step > 0 {
		return c // it can go by no other route
	}
	own, _ := routing.ParseRef(e.route)
	if e.version != nil && (e.source.Fault == "" || inOrder(e.source)) {
		c.egresses = slices.Clone(e.version.Egresses)
	}
	for _, route := range table.Taking(e.source) {
		if route.Lineage != own {
			c.lineages, c.egresses = append(c.lineages, route.Lineage), append(c.egresses, route.Egresses...)
		}
	}
	slices.Sort(c.egresses)
	c.egresses = slices.Compact(c.egresses)
	return c
}
