package snmppoll

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"sluice/internal/reading"
	"sluice/internal/wire/snmp"
)

// A memory is what the next poll of a target needs from the last: which points there are, so that
// each can be marked when it fails, and where each counter stood. It is stored as uvarints:
//
//	the agent's uptime, and when that was read
//	for each point, in order:
//	    how many arcs its OID shares with the last, how many more it has, and those
//	    its kind, and for a counter its value
type memory struct {
	uptime uptime
	points []remembered
}

type uptime struct {
	ticks uint64
	at    int64 // in milliseconds since 1970; zero if the uptime is not known
}

type remembered struct {
	oid   snmp.OID
	kind  uint64
	value uint64
}

// The kinds of a remembered point.
const (
	plain        = iota
	counter      // whose value is known
	resetCounter // whose agent has restarted since it was last read
)

type memoryWriter struct {
	data []byte
	last snmp.OID
}

func (w *memoryWriter) put(n uint64) { w.data = binary.AppendUvarint(w.data, n) }

func (w *memoryWriter) add(r remembered) {
	shared := 0
	for shared < min(len(r.oid), len(w.last)) && r.oid[shared] == w.last[shared] {
		shared++
	}
	w.put(uint64(shared))
	w.put(uint64(len(r.oid) - shared))
	for _, arc := range r.oid[shared:] {
		w.put(uint64(arc))
	}
	w.put(r.kind)
	if r.kind == counter {
		w.put(r.value)
	}
	w.last = r.oid
}

// decodeMemory returns an empty memory for data that is not one.
func decodeMemory(data []byte) (m memory) {
	damaged := false
	next := func() uint64 {
		n, size := binary.Uvarint(data)
		damaged, data = damaged || size <= 0, data[max(size, 0):]
		return n
	}
	m.uptime = uptime{ticks: next(), at: int64(next())}
	m.points = make([]remembered, 0, len(data)/4)
	var last, arcs snmp.OID // arcs is a block that many OIDs share
	for len(data) > 0 && !damaged {
		shared, more := next(), next()
		if shared > uint64(len(last)) || more > snmp.MaxArcs-shared {
			return memory{}
		}
		if cap(arcs) < snmp.MaxArcs {
			arcs = make(snmp.OID, 0, 8*snmp.MaxArcs)
		}
		oid := append(arcs, last[:shared]...) //nolint:gocritic // it takes the block's front
		for range more {
			oid = append(oid, uint32(next()))
		}
		r := remembered{oid: slices.Clip(oid), kind: next()}
		if r.kind == counter {
			r.value = next()
		}
		m.points, last, arcs = append(m.points, r), r.oid, oid[len(oid):]
	}
	if damaged {
		return memory{}
	}
	return m
}

// restartedSince reports whether the agent has started again between two polls. An uptime that has
// gone back says so, unless it has passed its limit of 497 days. So does one that is shorter than
// the time between the polls, if it moves at all.
func (p *poll) restartedSince(last uptime) bool {
	if last.at == 0 || p.uptime.at == 0 || p.uptime.ticks == last.ticks {
		return false
	}
	const tick, slack = 10, 6000 // in milliseconds, and in ticks
	now, gap := int64(p.uptime.ticks), (p.began.UnixMilli()-last.at)/tick
	if past := int64(last.ticks) + gap - (1 << 32); max(now-past, past-now) <= slack+gap/100 {
		return false
	}
	return p.uptime.ticks < last.ticks || now < gap-gap/10
}

// compare marks the poll's counters, adds the points that the last poll had and this one lacks,
// and returns the memory for the next.
func (p *poll) compare(plan *plan, last memory) []byte {
	restarted, known := p.restartedSince(last.uptime), p.uptime
	if known.at == 0 {
		known = last.uptime
	}
	p.addMissing(plan, last.points)
	w := memoryWriter{data: make([]byte, 0, 8*len(p.points))}
	w.put(known.ticks)
	w.put(uint64(known.at))
	before := last.points
	for i := range p.points {
		pt := &p.points[i]
		for len(before) > 0 && slices.Compare(before[0].oid, pt.OID) < 0 {
			before = before[1:]
		}
		was := remembered{oid: pt.OID}
		if len(before) > 0 && slices.Equal(before[0].oid, pt.OID) {
			was = before[0]
		}
		if restarted && was.kind == counter {
			was.kind = resetCounter
		}
		switch {
		case errors.Is(pt.err, errVanished):
		case pt.err != nil:
			w.add(was)
		default:
			w.add(pt.follow(was))
		}
	}
	return w.data
}

// follow marks a counter that cannot be subtracted from its last value, and returns what to remember
// of the point. One that has gone down has wrapped only if that makes less than half a turn.
func (pt *point) follow(was remembered) remembered {
	if pt.Type != snmp.Counter32 && pt.Type != snmp.Counter64 {
		return remembered{oid: pt.OID}
	}
	value, _ := pt.Value()
	now, _ := value.(uint64)
	limit := uint64(math.MaxUint64)
	if pt.Type == snmp.Counter32 {
		limit = math.MaxUint32
	}
	switch {
	case was.kind == resetCounter, was.kind == counter && now < was.value && (now-was.value)&limit > limit/2:
		pt.mark = reading.Reset
	case was.kind == counter && now < was.value:
		pt.mark = reading.Wrap
	}
	return remembered{pt.OID, counter, now}
}

// addMissing gives a point with no value for each row that a table has lost or did not come to. A table
// that has failed with no row known is itself such a point.
func (p *poll) addMissing(plan *plan, before []remembered) {
	found := p.points
	hasRows, rest := make([]bool, len(plan.tables)), found
	for _, r := range before {
		for len(rest) > 0 && slices.Compare(rest[0].OID, r.oid) < 0 {
			rest = rest[1:]
		}
		if len(rest) > 0 && slices.Equal(rest[0].OID, r.oid) {
			continue
		}
		switch i := slices.IndexFunc(plan.tables, r.oid.Under); {
		case i < 0 || len(r.oid) == len(plan.tables[i]): // the config no longer asks for it, or it stood for its table
		case p.walks[i] != nil:
			hasRows[i] = true
			p.fail(r.oid, p.walks[i])
		default:
			p.fail(r.oid, errVanished)
		}
	}
	for i, root := range plan.tables {
		under := func(pt point) bool { return pt.OID.Under(root) }
		if p.walks[i] != nil && !hasRows[i] && !slices.ContainsFunc(found, under) {
			p.fail(root, p.walks[i])
		}
	}
	if len(p.points) > len(found) {
		slices.SortFunc(p.points, func(a, b point) int { return slices.Compare(a.OID, b.OID) })
	}
}
