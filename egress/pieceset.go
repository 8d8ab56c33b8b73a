package egress

import (
	"cmp"
	"encoding/binary"
	"slices"

	"sluice/internal/message"
)

type piece = message.PieceID

// pieces is a set, as spans in order that do not touch.
type pieces []span

type span struct{ series, first, last uint64 }

// find returns the index of the first span that does not end before a piece.
func (all pieces) find(p piece) (i int, inside bool) {
	i, _ = slices.BinarySearchFunc(all, p, func(s span, p piece) int {
		return cmp.Or(cmp.Compare(s.series, p.Series), cmp.Compare(s.last, p.Number))
	})
	return i, i < len(all) && all[i].series == p.Series && all[i].first <= p.Number
}

func (all pieces) has(p piece) bool {
	_, inside := all.find(p)
	return inside
}

func (all pieces) include(some pieces) bool {
	return !slices.ContainsFunc(some, func(s span) bool {
		i, inside := all.find(piece{Series: s.series, Number: s.first})
		return !inside || all[i].last < s.last
	})
}

func (all *pieces) add(p piece) {
	i, inside := all.find(p)
	if inside {
		return
	}
	spans, joined, end := *all, span{p.Series, p.Number, p.Number}, i
	if i < len(spans) && spans[i].series == p.Series && spans[i].first == p.Number+1 {
		joined.last, end = spans[i].last, i+1
	}
	if i > 0 && spans[i-1].series == p.Series && spans[i-1].last+1 == p.Number {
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
	if s.first < p.Number {
		left = append(left, span{s.series, s.first, p.Number - 1})
	}
	if s.last > p.Number {
		left = append(left, span{s.series, p.Number + 1, s.last})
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
