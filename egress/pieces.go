package egress

import (
	"sluice/internal/message"
	"sluice/routing"
)

// Routes that copy, split or decode make several pieces of another site's message. All keep that message's place,
// and leave each site one after the other, so one cursor serves whatever the routes are. Each has a message.Piece,
// which this file completes: routing/stage has told items apart, and the egress does so for copies.
//
// The last site names a copy by its route and destination. An earlier one adds nothing for its first route
// and that route's first destination, so sites that only pass a message on need not agree on names.

// A routeSum is what the last route's name adds to a Copy.
type routeSum struct {
	table *routing.Table
	ref   string
	depth int
	sum   uint64
}

// depthOf sets this site's names apart from those of the others on an entry's way.
func (d *delivery) depthOf(e *entry) int {
	if d.onward {
		return len(e.source.Via)
	}
	return 0
}

func (d *delivery) sumOfRoute(e *entry) uint64 {
	if last := &d.routeSum; last.table != d.table || last.ref != e.route || last.depth != d.depthOf(e) {
		*last = routeSum{d.table, e.route, d.depthOf(e), message.PieceName(d.depthOf(e), "route", d.table.RouteName(e.route))}
	}
	return d.routeSum.sum
}

func (d *delivery) sumOfPart(e *entry) uint64 {
	if e.target.Part <= 0 {
		return 0
	}
	return message.PieceName(d.depthOf(e), "part", e.target.Part)
}

// sumOfRank counts a record's routes in the order of their names.
func (d *delivery) sumOfRank(e *entry, among []string) uint64 {
	rank := 0
	for i := 0; len(among) > 1 && i < len(among); i++ {
		if d.table.RouteName(among[i]) < d.table.RouteName(e.route) {
			rank++
		}
	}
	if rank == 0 {
		return 0
	}
	return message.PieceName(d.depthOf(e), "rank", rank)
}

// namePieces is for all the entries of one record.
func (d *delivery) namePieces(entries []entry, routes []string) {
	if len(entries) == 0 || !inOrder(entries[0].source) {
		return
	}
	m := entries[0].source
	came := m.Hop.First.Piece
	for i := range entries {
		e := &entries[i]
		e.piece = message.Piece{Copy: came.Copy + d.sumOfPart(e), Follows: came.Follows || i > 0, More: came.More || i < len(entries)-1}
		if d.onward {
			e.piece.Copy += d.sumOfRank(e, routes)
		}
		// An item or a retry has a record to itself, so its rank does not tell it from the other pieces.
		if !d.onward || !came.Whole() && (m.Step > 0 || m.Retry != 0) {
			e.piece.Copy += d.sumOfRoute(e)
		}
		e.unsure = m.Retry != 0 && !came.Whole() && len(entries) > 1
	}
}

// nameLetter is for all the entries of one letter. Several are sent apart, so none can answer for the rest.
func (d *delivery) nameLetter(entries []entry, l Letter) {
	for i := range entries {
		e := &entries[i]
		e.piece = l.Message.Hop.First.Piece
		if len(entries) == 1 {
			return
		}
		if l.part == everyPart {
			e.piece.Copy += d.sumOfPart(e)
		} else {
			e.piece.Copy += message.PieceName(d.depthOf(e), "heir", e.target.Part)
		}
		e.piece.Follows, e.piece.More, e.unsure = true, true, true
	}
}

// origin returns an entry's First, which has no Sender if this site's own place serves.
func (e *entry) origin() message.First {
	if !inOrder(e.source) {
		return message.First{Mark: e.Mark}
	}
	first := e.source.Hop.Origin()
	first.Piece = e.piece
	if e.unsure {
		first.Floor = first.Mark.Place
	}
	return first
}

// named returns an entry's message as a letter is to have it. One that a rule has failed on is named when it is retried.
func (e *entry) named() *message.Message {
	if !inOrder(e.source) {
		return e.source
	}
	m, first := *e.source, e.origin()
	first.Piece = first.Piece.OutOfTurn()
	if m.Fault != "" {
		first.Piece.Copy = m.Hop.First.Piece.Copy
	}
	m.Hop.First.Piece, m.Hop.First.Floor = first.Piece, first.Floor
	return &m
}
