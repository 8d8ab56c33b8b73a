package stage

import (
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/message"
	"sluice/routing"
)

// Rules that split or decode remember nothing, so every hub makes the same items of a site's message, in the
// same order. Each item gets a message.First that says which it is, under a name of the route's own. The core
// then has it once, as it has any message (egress/chain.go).
//
// A message that such a rule fails on makes no item here, but may at another hub or when it is retried. The items
// of all later messages therefore have a Floor that covers it:
//
//	stage/2/floor/ROUTE/LANE/RUN/SENDER   the last place that has failed

const lastItem = 1<<message.PartBits - 1

func floorPrefix(lineage string) string { return "stage/2/floor/" + url.PathEscape(lineage) + "/" }

// A placer names the items of the message in hand.
type placer struct {
	journal *journal
	lineage string
	routes  *routing.Table

	head  *message.Message // nil while there is none
	items uint64

	last  placed // a site's messages come in stretches
	name  string
	floor uint64
}

// placed is all that an item's name, and its route's floor, depend on.
type placed struct {
	route  *routing.Route
	sender string
	run    uint64
	lane   message.Lane
}

func (p *placer) begin(head *message.Message) { p.head, p.items = head, 0 }

// place gives a message that leaves the stage its Hop.
func (p *placer) place(route *routing.Route, m *message.Message, lane message.Lane) {
	hop := &m.Hop
	if hop.Sender == "" {
		return
	}
	inHand := p.head != nil && p.head.Step == 0 && p.head.Hop.Sender == hop.Sender && p.head.Hop.Mark == hop.Mark
	retried := hop.OutOfOrder
	hop.OutOfOrder = true
	if !inHand || route.Remembers() {
		return
	}
	first := hop.Origin()
	if retried { // Only a failure of this route's has a floor that has kept its place free.
		var failedHere bool
		if first.Sender, failedHere = strings.CutSuffix(first.Sender, routeSuffix(route)); !failedHere {
			return
		}
		first.Floor = first.Mark.Place - 1
	}
	p.load(placed{route, first.Sender, first.Mark.Run, lane})
	item := p.items
	p.items++
	switch {
	case p.name == "" || m.Fault != "" && m.Step > 0:
	case m.Fault != "":
		p.floor = max(p.floor, first.Mark.Place)
		p.journal.put(p.floorKey(), binary.AppendUvarint(nil, p.floor))
		first.Sender = p.name
		hop.First = first
	default:
		first.Sender, first.Floor = p.name, max(first.Floor, p.floor)
		hop.First, hop.OutOfOrder, hop.Only = itemOf(first, item), false, nil
	}
}

func routeSuffix(route *routing.Route) string { return "/@" + url.PathEscape(route.Name) }

func (p *placer) floorKey() string {
	return fmt.Sprintf("%s%s/%016x/%s", floorPrefix(p.lineage), p.last.lane, p.last.run, p.last.sender)
}

func (p *placer) load(next placed) {
	if next == p.last {
		return
	}
	p.last, p.name = next, next.sender+routeSuffix(next.route)
	p.last.sender = p.name[:len(next.sender)]
	value, _ := p.journal.get(p.floorKey())
	p.floor, _ = binary.Uvarint(value)

	// A route that had the name before may have messages left, which these must not stand for.
	namesake := func(r *routing.Route) bool {
		return r.Name == next.route.Name && r.Version < next.route.Version && r.Lineage != p.lineage
	}
	if slices.ContainsFunc(p.routes.Histories(), func(h *routing.History) bool { return slices.ContainsFunc(h.Versions, namesake) }) {
		p.name = ""
	}
}

// itemOf turns a message's First into that of one of its items. The item takes the bits of the
// place that tell a record's copies apart, and whatever does not fit there goes into the name.
func itemOf(first message.First, item uint64) message.First {
	if part, more := first.Mark.Place&lastItem, item>>message.PartBits; part > 0 || more > 0 {
		first.Sender += "." + strconv.FormatUint(part, 10) + "." + strconv.FormatUint(more, 10)
	}
	start := (first.Mark.Place | lastItem) + 1 // so that it is never zero
	if first.Floor > 0 {
		first.Floor = min((first.Floor|lastItem)+1+lastItem, start-1)
	}
	first.Mark.Place = start | item&lastItem
	return first
}
