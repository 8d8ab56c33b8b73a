package egress

import (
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
	made  pieces
	owed  pieces // of those
	ended bool   // it will bring no more
}

// A step is what becomes of one piece, or of a whole message.
type step struct {
	mark     message.Mark
	floor    uint64 // see message.First
	piece    piece
	replaces *succession // nil for most
	way      uint32
	whole    bool
	more     bool
	setAside bool
	leftOut  bool // by its rules or its expiry, which another hub's need not do
}

// A succession is what an edit or a retry has put in the place of a piece that is owed.
type succession struct {
	of    piece
	heirs []piece // that may yet be to come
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
	if s.replaces != nil {
		h.replace(w, s.replaces)
	}
	sure := s.floor < s.mark.Place
	if !sure {
		w.owed.add(unknownPiece)
	}
	switch {
	case s.leftOut:
		w.owed.remove(s.piece)
	case s.setAside:
		w.made.add(s.piece)
		w.owed.add(s.piece)
	default:
		w.made.add(s.piece)
		h.have.add(s.piece)
		for i := 0; sure && i < len(h.ways); i++ {
			h.ways[i].owed.remove(s.piece)
		}
	}
}

func (h *hole) replace(by *holeWay, s *succession) {
	for i := range h.ways {
		w := &h.ways[i]
		if w != by && (len(s.heirs) == 0 || !w.owed.has(s.of)) {
			continue
		}
		w.owed.remove(s.of)
		for _, heir := range s.heirs {
			if w.made.add(heir); !h.have.has(heir) {
				w.owed.add(heir)
			}
		}
	}
}

// closed leaves open what another way owes, if this one's pieces are only some of that one's.
func (h *hole) closed() bool {
	return slices.ContainsFunc(h.ways, func(w holeWay) bool {
		return w.ended && len(w.owed) == 0 && !slices.ContainsFunc(h.ways, func(other holeWay) bool {
			return len(other.owed) > 0 && other.made.include(w.made) && !w.made.include(other.made)
		})
	})
}

func (h *hole) clone() *hole {
	c := &hole{slices.Clone(h.have), slices.Clone(h.ways)}
	for i := range c.ways {
		c.ways[i].made, c.ways[i].owed = slices.Clone(c.ways[i].made), slices.Clone(c.ways[i].owed)
	}
	return c
}

// A hole is stored as a count of ways, each with its name, flags and pieces, and then any pieces that the receiver has.
func (h *hole) append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(h.ways)))
	for _, w := range h.ways {
		b = append(binary.AppendUvarint(b, uint64(w.name)), bits(w.ended))
		b = message.AppendField(message.AppendField(b, w.made.append(nil)), w.owed.append(nil))
	}
	return h.have.append(b)
}

func parseHole(f *message.Fields) (h hole) {
	for range f.Count() {
		name, flags, made, owed := f.Uvarint(), f.Uvarint(), message.Fields{Rest: f.Bytes()}, message.Fields{Rest: f.Bytes()}
		h.ways = append(h.ways, holeWay{uint32(name), parsePieces(&made), parsePieces(&owed), flags&1 != 0})
		f.Short = f.Short || made.Short || owed.Short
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
