package egress

import "sluice/internal/message"

// This file decides where a batch of other sites' messages must end.

// A plan covers the messages of one site that are in a batch already.
type plan struct {
	message.Cursor
	last   message.Mark
	way    uint32 // of that message
	more   bool   // of it is to come
	pieces pieces // of its message
}

// add refuses a message that has come twice, since the second must find what became of the first.
func (p *plan) add(s *step) bool {
	goesOn := p.more && p.last == s.mark && p.way == s.way
	switch n := len(p.Cursor); {
	case goesOn && p.pieces.has(s.piece), !goesOn && p.Covers(s.mark):
		return false
	case goesOn:
	case n > 0 && p.Cursor[n-1].Run == s.mark.Run:
		p.Cursor[n-1].Place, p.pieces = s.mark.Place, p.pieces[:0]
	default:
		p.Cursor, p.pieces = p.With(s.mark), p.pieces[:0]
	}
	if p.last, p.way, p.more = s.mark, s.way, s.more; s.more {
		p.pieces.add(s.piece)
	}
	return true
}

// wholeMessages returns how many of n items are to go in one batch, given the First of each. It ends inside a message
// only if it must: were the site to change hub just then, one with other routes would send all that it makes of that message.
func (d *delivery) wholeMessages(n int, first func(i int) message.First) int {
	if _, ok := d.session.(Ledger); !ok && !d.onward {
		return n
	}
	last := first(n - 1)
	for k := n - 1; last.Piece.More && k > 0; k-- {
		if before := first(k - 1); !before.Piece.More || before.Mark != last.Mark {
			return k
		}
	}
	return n
}

func (d *delivery) wholeEntries(n int) int {
	return d.wholeMessages(n, func(i int) message.First { return d.pending[i].origin() })
}

func (d *delivery) wholeLetters(page []Queued) int {
	return d.wholeMessages(len(page), func(i int) message.First {
		l, _ := parseLetter(page[i].Data) // One that cannot be read is no piece.
		return l.Message.Hop.Origin()
	})
}
