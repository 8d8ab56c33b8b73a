package egress

import (
	"fmt"
	"slices"
	"strings"

	"sluice/internal/message"
)

// How a message reaches a Ledger once and in order, whichever sites of a chain it has passed:
//
//	edge -> one of several regions -> ... -> one of several hubs -> Ledger
//
// Each site keeps a message until the last one has delivered it, and keeps what a later one has set
// aside. So what sites.go says of one hop holds for any number: each way brings the first site's messages
// in that site's order, and lacks only those that were delivered before. Each site passes on the
// message's place at the first, as its First, and the Ledger keeps its cursor by that.
//
// A cursor that passes a place stands for the places before it, so those must have come the same
// way. This file names the ways, and standin.go says which share a cursor. floor.go is for what has left its way.

// inOrder reports whether a message has its place among those of the site that it came from.
func inOrder(m *message.Message) bool {
	return m.Hop.Sender != "" && !m.Hop.OutOfOrder
}

// firstOf returns the First with which an entry is passed on, or none if this site's own place is to serve.
//
// Two link egresses may take different messages to one Ledger, so each adds its name. One that keeps
// the name of the last adds nothing, and so a way has one name however many sites it passes.
func (d *delivery) firstOf(e *entry) message.First {
	if !d.onward || !inOrder(e.source) {
		return message.First{}
	}
	first, name := e.origin(), d.loop.opts.Name
	rivals := *d.loop.rivals.Load()
	first.Forked = first.Forked || len(rivals) > 0
	if !d.keepsName(e) {
		first.Sender, first.Beside = senderAt(&first, name)+"/"+linkMark+name, nil
	} else if len(first.Beside) == 0 {
		first.Beside = rivals
	} else {
		first.Beside = slices.Concat(first.Beside, rivals)
	}
	return first
}

// keepsName reports whether a link egress is named as the one by which an entry came.
func (d *delivery) keepsName(e *entry) bool {
	_, egress, _ := strings.Cut(e.source.Hop.Sender, "/")
	egress, _, _ = strings.Cut(egress, "/")
	return egress == d.loop.opts.Name
}

// senderAt is a First's name at an egress. An earlier site that has an egress
// of the same name may send its share of the messages to the same Ledger.
func senderAt(first *message.First, egress string) string {
	namesakes := 0
	for _, name := range first.Beside {
		if name == egress {
			namesakes++
		}
	}
	if namesakes == 0 {
		return first.Sender
	}
	return fmt.Sprint(first.Sender, "/", namesakes)
}

// chainItems gives the entries' items their Firsts. The rest of the entries are not to be sent.
func (d *delivery) chainItems(items []Item, entries []entry) error {
	if !d.onward {
		return nil
	}
	for i := range entries {
		e := &entries[i]
		if len(items) == 0 || items[0].Mark != e.Mark {
			if d.lane.diverted[e.Mark] {
				if err := d.floorAt(e); err != nil {
					return err
				}
			}
			continue
		}
		if err := d.notePassing(e); err != nil {
			return err
		}
		origin := e.origin()
		floor, err := d.floorOf(e, &origin)
		if err != nil {
			return err
		}
		items[0].First = d.firstOf(e)
		items[0].First.Floor, items = floor, items[1:]
	}
	return nil
}

// chainLetter gives a letter's item its First.
func (d *delivery) chainLetter(e *entry) error {
	if !d.onward {
		return nil
	}
	e.First = d.firstOf(e)
	d.floorAlone(&e.Item)
	return d.notePassing(e)
}
