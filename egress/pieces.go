package egress

import (
	"encoding/binary"
	"slices"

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

func (d *delivery) sumOfPart(e *entry, part int) uint64 {
	if part == 0 {
		return 0
	}
	return message.PieceName(d.depthOf(e), "part", part)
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
	came, retried := m.Hop.First.Piece, m.Hop.Replaces != piece{}
	for i := range entries {
		e := &entries[i]
		e.piece = message.Piece{Copy: came.Copy + d.sumOfPart(e, e.target.Part), Follows: came.Follows || i > 0, More: came.More || i < len(entries)-1}
		if d.onward {
			e.piece.Copy += d.sumOfRank(e, routes)
		}
		// An item or a retry has a record to itself, so its rank does not tell it from the other pieces.
		if !d.onward || retried || !came.Whole() && m.Step > 0 {
			e.piece.Copy += d.sumOfRoute(e)
		}
		if retried {
			e.endsRetry, e.piece.Follows, e.piece.More = !e.piece.More, true, true
		}
	}
}

// heirs are the copies that one letter has become, by an edit of its route. They are sent apart, so each names the rest.
type heirs struct {
	of     uint64 // the Copy of that letter
	whole  bool   // that letter was
	copies []uint64
}

// nameLetter is for all the entries of one letter.
func (d *delivery) nameLetter(entries []entry, l Letter) {
	was := l.Message.Hop.First.Piece
	if e := &entries[0]; len(entries) == 1 && (l.part != everyPart || e.target.Part == everyPart) {
		e.piece, e.heirs = message.Piece{Copy: l.copy, Follows: was.Follows, More: was.More}, l.heirs
		return
	}
	all := &heirs{of: l.copy, whole: was.Whole()}
	if l.heirs != nil {
		all.copies = slices.DeleteFunc(slices.Clone(l.heirs.copies), func(other uint64) bool { return other == l.copy })
	}
	apart := !was.Whole() || len(entries) > 1
	for i := range entries {
		e := &entries[i]
		name := l.copy + message.PieceName(d.depthOf(e), "heir", e.target.Part)
		if l.part == everyPart || was.Whole() { // No other copy by its route can have the name that the lane would give it.
			name = l.copy - d.sumOfPart(e, l.part) + d.sumOfPart(e, e.target.Part)
		}
		e.piece, e.heirs, all.copies = message.Piece{Copy: name, Follows: apart, More: apart}, all, append(all.copies, name)
	}
}

// origin returns an entry's First, which has no Sender if this site's own place serves.
func (e *entry) origin() message.First {
	if !inOrder(e.source) {
		return message.First{Mark: e.Mark}
	}
	first := e.source.Hop.Origin()
	first.Piece = e.piece
	return first
}

// setStep notes what an entry does to its site's cursor, unless it is set aside.
func (e *entry) setStep(first *message.First, way uint32) {
	id, s := e.source.ID, &e.step
	*s = step{mark: first.Mark, floor: first.Floor, way: way, piece: id.Piece(e.piece.Copy), whole: e.piece.Whole(), more: e.piece.More, leftOut: e.leftOut()}
	if e.endsRetry {
		s.replaces = &succession{of: e.source.Hop.Replaces}
	}
	if e.heirs != nil {
		s.replaces, s.more = &succession{of: id.Piece(e.heirs.of)}, s.more && !e.heirs.whole
		for _, name := range e.heirs.copies {
			s.replaces.heirs = append(s.replaces.heirs, id.Piece(name))
		}
	}
}

// name gives a letter what its entry is called as a piece. Its message keeps the Copy that it came with.
func (l *Letter) name(e *entry) {
	if !inOrder(e.source) {
		return
	}
	m, apart := *e.source, e.piece.OutOfTurn()
	m.Hop.First.Piece.Follows, m.Hop.First.Piece.More, m.Hop.Replaces = apart.Follows, apart.More, piece{}
	l.Message, l.copy, l.heirs = &m, e.piece.Copy, e.heirs
}

// appendName stores a letter's copy, and a count of its heirs. If there are any, their fields follow.
func (l Letter) appendName(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, l.copy)
	if l.heirs == nil {
		return append(b, 0)
	}
	b = binary.AppendUvarint(b, uint64(len(l.heirs.copies)))
	for _, name := range l.heirs.copies {
		b = binary.LittleEndian.AppendUint64(b, name)
	}
	return append(binary.LittleEndian.AppendUint64(b, l.heirs.of), bits(l.heirs.whole))
}

func (l *Letter) parseName(f *message.Fields) {
	l.copy = f.Uint64()
	if n := f.Count(); n > 0 {
		l.heirs = new(heirs)
		for range n {
			l.heirs.copies = append(l.heirs.copies, f.Uint64())
		}
		l.heirs.of, l.heirs.whole = f.Uint64(), f.Uvarint() != 0
	}
}
