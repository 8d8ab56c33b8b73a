package egress

import (
	"fmt"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// renderRecord appends to pending the entries of all the routes that a record names.
func (d *delivery) renderRecord(record buffer.Record, m *message.Message) {
	upTo := d.pins.limit(record)
	d.targets = d.targets[:0]
	first := len(d.pending)
	for _, ref := range record.Routes {
		if len(d.released) > 0 && record.Seq <= d.released[ref] {
			continue
		}
		route := d.table.Version(ref)
		if route == nil || !route.SendsTo(d.loop.opts.Name) {
			d.pending = append(d.pending, d.unrouted(ref, m))
			continue
		}
		d.pending = d.render(d.pending, route.AtEgress(m, d.loop.opts.Name, upTo), m)
	}
	d.namePieces(d.pending[first:], record.Routes)
}

// renderLetter returns the entries that a parked or retried message now makes: at least one.
func (d *delivery) renderLetter(l Letter) []entry {
	entries := d.renderCopy(l)
	d.nameLetter(entries, l)
	return entries
}

func (d *delivery) renderCopy(l Letter) []entry {
	name, m := d.loop.opts.Name, l.Message
	route := d.table.Version(l.Route)
	if route == nil {
		return []entry{d.unroutedLetter(l)}
	}
	var parts []int
	if l.part == everyPart {
		route = route.AtEgress(m, name, routing.Latest)
	} else {
		route, parts = route.ForCopy(m, name, l.part)
	}
	d.targets = d.targets[:0]
	entries := d.render(nil, route, m)
	if parts != nil && len(entries) > 0 && entries[0].fault != nil {
		// The letter stays one for its own copy, since the others may have been delivered.
		entries[0].route, entries[0].target.Part = l.Route, l.part
	} else if parts != nil {
		entries = slices.DeleteFunc(entries, func(e entry) bool { return !slices.Contains(parts, e.target.Part) })
	}
	if len(entries) == 0 {
		return []entry{d.unroutedLetter(l)}
	}
	return entries
}

// render appends an entry for each target that a route adds to d.targets, or one
// that says why it cannot.
func (d *delivery) render(entries []entry, route *routing.Route, m *message.Message) []entry {
	known := len(d.targets)
	var err error
	d.targets, err = route.Render(m, d.loop.opts.Name, d.targets)
	if err != nil {
		e := unrendered(m, route.Ref(), err)
		e.version = route
		return append(entries, e)
	}
	for _, t := range d.targets[known:] {
		item := Item{Message: t.Of(m), Variant: t.Recipient.ID() + t.Encoder.ID()}
		if route.HasRules() {
			item.Variant += route.Lineage
		}
		entries = append(entries, entry{Item: item, source: m, route: route.Ref(), version: route, target: t})
	}
	return entries
}

// unrouted is for a message whose version was never stored, as in a data folder of format 1.
func (d *delivery) unrouted(ref string, m *message.Message) entry {
	return unrendered(m, ref, fmt.Errorf("route %q no longer sends it to this egress; add a route that does, and retry", d.table.RouteName(ref)))
}

func (d *delivery) unroutedLetter(l Letter) entry {
	e := d.unrouted(l.Route, l.Message)
	e.target.Part = l.part
	return e
}

func unrendered(m *message.Message, ref string, fault error) entry {
	return entry{Item: Item{Message: m}, source: m, route: ref, target: routing.Target{Part: everyPart}, fault: fault}
}
