package egress

import "sluice/internal/message"

// This file decides where a batch of other sites' messages must end.

// A plan covers the messages of one site that are in a batch already.
type plan struct {
	message.Cursor
	last   step
	pieces pieces // of its message
}

// add refuses a message that has come twice, since the second must find what became of the first.
func (p *plan) add(s *step) bool {
	goesOn := p.last.more && p.last.mark == s.mark && p.last.way == s.way
	switch n := len(p.Cursor); {
	case goesOn && p.pieces.has(s.piece), !goesOn && p.Covers(s.mark):
		return false
	case goesOn:
	case n > 0 && p.Cursor[n-1].Run == s.mark.Run:
		p.Cursor[n-1].Place, p.pieces = s.mark.Place, p.pieces[:0]
	default:
		p.Cursor, p.pieces = p.With(s.mark), p.pieces[:0]
	}
	if p.last = *s; s.more {
		p.pieces.add(s.piece)
	}
	return true
}

// wholeMessages returns how many of the first n pending entries a Ledger's batch is to have. It ends inside a
// message only if it must, since a hub with other routes would send all that it makes of that one.
func (d *delivery) wholeMessages(n int) int {
	last := &d.pending[n-1]
	if _, ok := d.session.(Ledger); !ok || !last.piece.More {
		return n
	}
	for k := n - 1; k > 0; k-- {
		if e := &d.pending[k-1]; !e.piece.More || e.origin().Mark != last.origin().Mark {
			return k
		}
	}
	return n
}
