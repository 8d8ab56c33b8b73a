package egress

import (
	"cmp"
	"encoding/binary"
	"slices"

	"sluice/internal/message"
)

// A hole is a message that a site's cursor has passed, but that the receiver does not have whole.
//
// Routes can make several pieces of one message, and sites that stand in for each other need not make the same. So the
// hole lists the pieces that the receiver has, and for each way what that has set aside. It closes once some way has
// come to the message's last piece and owes none. A message that was set aside in one piece is a hole that lists nothing.
type hole struct {
	have pieces
	ways []holeWay
}

// A holeWay is what the sites along one way have done with a message.
type holeWay struct {
	name  uint32
	owed  pieces
	ended bool // it will bring no more
	own   bool // it has delivered a piece that no other way has brought
}

// A step is what becomes of one piece, or of a whole message.
type step struct {
	mark     message.Mark
	floor    uint64 // see message.First
	way      uint32
	piece    piece
	whole    bool
	more     bool
	setAside bool
}

// unknownPiece is owed by a way that cannot answer for all the pieces before one.
var unknownPiece piece

func (h *hole) way(name uint32) *holeWay {
	if i := slices.IndexFunc(h.ways, func(w holeWay) bool { return w.name == name }); i >= 0 {
		return &h.ways[i]
	}
	return nil
}

func (h *hole) take(s *step) {
	if s.whole && s.setAside {
		return
	}
	if h.way(s.way) == nil {
		h.ways = append(h.ways, holeWay{name: s.way})
	}
	w := h.way(s.way)
	w.ended = w.ended || !s.more
	switch {
	case s.floor >= s.mark.Place:
		w.owed.add(unknownPiece)
	case s.setAside:
		w.owed.add(s.piece)
	default:
		brought := h.have.has(s.piece)
		for i := range h.ways {
			brought = h.ways[i].owed.remove(s.piece) && h.ways[i].name != s.way || brought
		}
		w.own = w.own || !brought
	}
	if !s.setAside {
		h.have.add(s.piece)
	}
}

// closed leaves open what another way owes, if this one's pieces are only some of that one's.
func (h *hole) closed() bool {
	owing := slices.ContainsFunc(h.ways, func(w holeWay) bool { return len(w.owed) > 0 })
	return slices.ContainsFunc(h.ways, func(w holeWay) bool { return w.ended && len(w.owed) == 0 && (w.own || !owing) })
}

func (h *hole) clone() *hole {
	c := &hole{slices.Clone(h.have), slices.Clone(h.ways)}
	for i := range c.ways {
		c.ways[i].owed = slices.Clone(c.ways[i].owed)
	}
	return c
}

// A hole is stored as a count of ways, each with its name, flags and pieces, and then any pieces that the receiver has.
func (h *hole) append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(h.ways)))
	for _, w := range h.ways {
		b = message.AppendField(append(binary.AppendUvarint(b, uint64(w.name)), bits(w.ended, w.own)), w.owed.append(nil))
	}
	return h.have.append(b)
}

func parseHole(f *message.Fields) (h hole) {
	for range f.Count() {
		name, flags, owed := f.Uvarint(), f.Uvarint(), message.Fields{Rest: f.Bytes()}
		h.ways = append(h.ways, holeWay{uint32(name), parsePieces(&owed), flags&1 != 0, flags&2 != 0})
		f.Short = f.Short || owed.Short
	}
	h.have = parsePieces(f)
	return h
}

func bits(flags ...bool) (b byte) {
	for i, set := range flags {
		if set {
			b |= 1 << i
		}
	}
	return b
}

// A piece is named by its id and its message.Piece's Copy. The items of one split are a series with rising numbers.
type piece struct{ series, number uint64 }

func pieceOf(id message.ID, p message.Piece) piece { return piece{id.Run + p.Copy, id.Seq} }

// pieces is a set, as spans in order that do not touch.
type pieces []span

type span struct{ series, first, last uint64 }

// find returns the index of the first span that does not end before a piece.
func (all pieces) find(p piece) (i int, inside bool) {
	i, _ = slices.BinarySearchFunc(all, p, func(s span, p piece) int {
		return cmp.Or(cmp.Compare(s.series, p.series), cmp.Compare(s.last, p.number))
	})
	return i, i < len(all) && all[i].series == p.series && all[i].first <= p.number
}

func (all pieces) has(p piece) bool {
	_, inside := all.find(p)
	return inside
}

func (all *pieces) add(p piece) {
	i, inside := all.find(p)
	if inside {
		return
	}
	spans, joined, end := *all, span{p.series, p.number, p.number}, i
	if i < len(spans) && spans[i].series == p.series && spans[i].first == p.number+1 {
		joined.last, end = spans[i].last, i+1
	}
	if i > 0 && spans[i-1].series == p.series && spans[i-1].last+1 == p.number {
		joined.first, i = spans[i-1].first, i-1
	}
	*all = slices.Replace(spans, i, end, joined)
}

func (all *pieces) remove(p piece) (found bool) {
	i, inside := all.find(p)
	if !inside {
		return false
	}
	s, left := (*all)[i], make([]span, 0, 2)
	if s.first < p.number {
		left = append(left, span{s.series, s.first, p.number - 1})
	}
	if s.last > p.number {
		left = append(left, span{s.series, p.number + 1, s.last})
	}
	*all = slices.Replace(*all, i, i+1, left...)
	return true
}

// append stores each span as three steps: from the last one's series, from its end, and to its own.
func (all pieces) append(b []byte) []byte {
	var last span
	for _, s := range all {
		b = binary.AppendVarint(binary.AppendUvarint(b, s.series-last.series), int64(s.first-last.last))
		b, last = binary.AppendUvarint(b, s.last-s.first), s
	}
	return b
}

func parsePieces(f *message.Fields) (all pieces) {
	for s := (span{}); len(f.Rest) > 0 && !f.Short; {
		s.series += f.Uvarint()
		s.first = s.last + uint64(f.Varint())
		s.last = s.first + f.Uvarint()
		all = append(all, s)
	}
	return all
}
