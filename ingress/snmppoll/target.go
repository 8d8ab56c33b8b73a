package snmppoll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/ingress/source"
	"sluice/internal/wire/snmp"
)

const (
	getsAtOnce = 16

	// These bound what one poll of one target takes from its tables.
	maxValues = 100_000
	maxBytes  = 16 << 20
)

var (
	errLimit    = fmt.Errorf("a poll takes at most %d values and %d MiB from one target; list fewer tables, or only their columns", maxValues, maxBytes>>20)
	errLeftOut  = errors.New("the agent's answer leaves it out")
	errVanished = errors.New("the agent no longer has it")
)

// A target is one agent.
type target struct {
	*plan
	name   string
	client snmp.Client
}

func (t *target) Name() string { return t.name }

// A point is one variable in one poll.
type point struct {
	snmp.Varbind
	at   int64 // in nanoseconds since 1970
	err  error // why it has no value
	mark string
}

// A poll is what one target has answered.
type poll struct {
	began  time.Time
	down   error // why it gave no answer at all
	uptime uptime
	points []point
	walks  []error // why each of the plan's tables was not read to its end, or nil
	bytes  int
}

// Poll reads the target, and compares what it finds with the last poll.
func (t *target) Poll(ctx context.Context, stored []byte) source.Sample {
	last := decodeMemory(stored)
	p := t.read(ctx, len(last.points))
	next := p.compare(t.plan, last)
	return source.Sample{Readings: t.readings(p.points), Size: len(p.points), Memory: next, Trouble: t.trouble(p)}
}

// read returns a poll whose points are in order, and each there once.
func (t *target) read(ctx context.Context, expected int) *poll {
	p := &poll{began: time.Now(), points: make([]point, 0, expected), walks: make([]error, len(t.tables))}
	p.down = t.client.Dial(ctx)
	if p.down == nil {
		defer t.client.Close()
		p.uptime, p.down = t.readUptime()
	}
	for oids := range slices.Chunk(t.gets, getsAtOnce) {
		t.get(p, oids)
	}
	for i, root := range t.tables {
		p.walks[i] = p.down
		if p.down == nil {
			p.walks[i] = t.walk(p, root)
		}
	}
	// Of a variable that was read twice, the one with a value is kept.
	slices.SortFunc(p.points, func(a, b point) int {
		order := slices.Compare(a.OID, b.OID)
		if order == 0 && a.err != nil {
			return 1
		}
		if order == 0 && b.err != nil {
			return -1
		}
		return order
	})
	p.points = slices.CompactFunc(p.points, func(a, b point) bool { return slices.Equal(a.OID, b.OID) })
	return p
}

// readUptime also shows whether the agent answers at all. It need not have an uptime.
func (t *target) readUptime() (u uptime, err error) {
	answer, err := t.client.Get([]snmp.OID{snmp.SysUpTime})
	if refusal, ok := errors.AsType[*snmp.StatusError](err); ok && refusal.Status != snmp.Unauthorized {
		return u, nil
	}
	if len(answer) == 1 && slices.Equal(answer[0].OID, snmp.SysUpTime) {
		value, _ := answer[0].Value()
		if ticks, ok := value.(uint64); ok {
			u = uptime{ticks: ticks, at: time.Now().UnixMilli()}
		}
	}
	return u, err
}

// get adds a point for each OID. Where the agent refuses or leaves out one among several, each is
// asked for alone.
func (t *target) get(p *poll, oids []snmp.OID) {
	var answer []snmp.Varbind
	err := p.down
	if err == nil {
		answer, err = t.client.Get(oids)
	}
	_, refused := errors.AsType[*snmp.StatusError](err)
	for _, oid := range oids {
		i := slices.IndexFunc(answer, func(v snmp.Varbind) bool { return slices.Equal(v.OID, oid) })
		switch {
		case i >= 0:
			t.add(p, answer[i])
		case len(oids) > 1 && p.down == nil && (err == nil || refused):
			t.get(p, []snmp.OID{oid})
		default:
			p.fail(oid, cmp.Or(err, errLeftOut))
		}
	}
}

func (t *target) walk(p *poll, root snmp.OID) error {
	var odd error
	err := t.client.Walk(root, cmp.Or(t.cfg.MaxRepetitions, defaultRepetitions), func(v snmp.Varbind) error {
		p.bytes += len(v.Data) + 4*len(v.OID)
		switch {
		case len(p.points) >= maxValues || p.bytes > maxBytes:
			return errLimit
		case v.OID == nil:
			_, odd = v.Value()
		default:
			t.add(p, v)
		}
		return nil
	})
	return cmp.Or(err, odd)
}

func (t *target) add(p *poll, v snmp.Varbind) {
	object, _ := t.mibs.Variable(v.OID)
	value, err := v.Value()
	switch {
	case err != nil:
	case v.Absent():
		err = fmt.Errorf("the agent answers %v", v.Type)
	default:
		err = object.Check(value, v.Type)
	}
	p.points = append(p.points, point{Varbind: v, at: time.Now().UnixNano(), err: err})
}

func (p *poll) fail(oid snmp.OID, err error) {
	p.points = append(p.points, point{Varbind: snmp.Varbind{OID: oid}, at: time.Now().UnixNano(), err: err})
}

// trouble names the first thing that could not be read.
func (t *target) trouble(p *poll) error {
	if p.down != nil {
		return p.down
	}
	for i, err := range p.walks {
		if err != nil {
			return fmt.Errorf("%s: %w", t.mibs.Name(t.tables[i]), err)
		}
	}
	var first error
	count := 0
	for _, pt := range p.points {
		if pt.err == nil || errors.Is(pt.err, errVanished) {
			continue
		}
		count++
		if first == nil {
			first = fmt.Errorf("%s: %w", t.mibs.Name(pt.OID), pt.err)
		}
	}
	if count > 1 {
		return fmt.Errorf("%d points, such as %w", count, first)
	}
	return first
}
