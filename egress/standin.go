package egress

import (
	"context"
	"maps"
	"slices"
	"strings"

	"sluice/internal/message"
)

// A way's cursor is named by the egresses along it, since a site may divide its messages between two that
// lead to one Ledger. Where no site does, there is only one way at a time, and sites that stand in for each
// other need not agree on names. So the first way to deliver a site's messages notes its name, and the rest use its cursor:
//
//	sites//LANE/first/SENDER   that name, whether another way has used it, and whether any has been Forked
//
// From the first message that is Forked on, each way has a cursor of its own.

// A cursorName is an egress, and the sender of a First as it is there.
type cursorName struct{ egress, sender string }

// A firstWay is the value of that key.
type firstWay struct {
	cursorName
	shared, forked bool
}

func (w firstWay) append() []byte {
	b := []byte{siteCursorVersion, bits(w.shared, w.forked)}
	return message.AppendField(message.AppendField(b, w.egress), w.sender)
}

func parseFirstWay(key string, value []byte) (w firstWay, err error) {
	err = parseValue(key, value, func(f *message.Fields) error {
		flags := f.Uvarint()
		w = firstWay{cursorName{f.Text(), f.Text()}, flags&1 != 0, flags&2 != 0}
		return nil
	})
	return w, err
}

// A standIn is one way to this egress.
type standIn struct {
	sender string
	forked bool
}

// A standing is the cursor that a way uses.
type standing struct {
	cursorName
	parted bool // its earlier messages may have gone by another's, and left holes there
}

// standIns finds the cursors of one session's ways.
type standIns struct {
	ledger       Ledger
	egress, lane string

	settled map[standIn]standing // for good
	passing map[standIn]standing // for this batch
	swaps   map[string]Swap      // that must go with it
}

func (s *standIns) beginBatch() {
	const mostSettled = 1 << 16
	if len(s.settled) >= mostSettled {
		clear(s.settled)
	}
	s.passing, s.swaps = nil, nil
}

func (s *standIns) find(ctx context.Context, way standIn) (standing, error) {
	if found, known := s.settled[way]; known {
		return found, nil
	}
	if found, known := s.passing[way]; known {
		return found, nil
	}
	way.sender = strings.Clone(way.sender)
	own, key := cursorName{s.egress, way.sender}, LedgerPrefix+"/"+s.lane+"/first/"+withoutLinks(way.sender)
	swap, swapping := s.swaps[key]
	if !swapping {
		value, err := s.ledger.Load(ctx, key)
		if err != nil {
			return standing{}, err
		}
		swap = Swap{key, value, value}
	}
	first, err := parseFirstWay(key, swap.New)
	if err != nil {
		return standing{}, err
	}
	if swap.New == nil {
		first.cursorName = own
	}
	first.forked = first.forked || way.forked
	found := standing{own, first.shared && first.cursorName != own}
	if !first.forked && first.cursorName != own {
		found, first.shared = standing{cursorName: first.cursorName}, true
	}
	swap.New = first.append()
	// A way that uses another's cursor swaps the key as it is, so that a fork ends that at once.
	if found.cursorName == own && slices.Equal(swap.Old, swap.New) {
		put(&s.settled, way, found)
		return found, nil
	}
	put(&s.swaps, key, swap)
	put(&s.passing, way, found)
	return found, nil
}

// takeSwaps returns those of the batch, once.
func (s *standIns) takeSwaps() []Swap {
	swaps := slices.SortedFunc(maps.Values(s.swaps), func(a, b Swap) int { return strings.Compare(a.Key, b.Key) })
	s.swaps = nil
	return swaps
}

// linkMark begins the part of a First's Sender that names a link egress.
const linkMark = ":"

func withoutLinks(sender string) string {
	parts := strings.Split(sender, "/")
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return strings.HasPrefix(part, linkMark) }), "/")
}
