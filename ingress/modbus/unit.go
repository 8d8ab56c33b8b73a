package modbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/simonvetter/modbus"

	"sluice/ingress/source"
	"sluice/internal/reading"
)

// A poll gives up on a unit after so many requests in a row that got no answer, or no sound one.
const maxSilences, maxFaults = 2, 16

// A unit is one device behind the address, and one target of the poller.
type unit struct {
	name   string
	id     uint8
	pool   *pool
	blocks [][]*point // each is read with one request
}

// group sorts points into blocks of neighbours. No point is split, so none is read half old and half new.
func group(points []*point, maxRegisters, maxGap int) (blocks [][]*point) {
	slices.SortFunc(points, func(a, b *point) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.address, b.address), cmp.Compare(a.name, b.name))
	})
	first, end := 0, 0
	for i, p := range points {
		most := maxRegisters
		if p.table.ofBits() {
			most = maxReadBits
		}
		if i > 0 && (p.table != points[first].table || p.address > end+maxGap || max(end, p.end())-points[first].address > most) {
			blocks, first, end = append(blocks, points[first:i]), i, 0
		}
		end = max(end, p.end())
	}
	if len(points) > 0 {
		blocks = append(blocks, points[first:])
	}
	return blocks
}

func (u *unit) Name() string { return u.name }

// Poll reads every point.
func (u *unit) Poll(ctx context.Context, _ []byte) source.Sample {
	p := poll{unit: u}
	for _, block := range u.blocks {
		p.read(ctx, block)
	}
	return source.Sample{Readings: slices.Values(p.readings), Size: len(p.readings), Trouble: p.trouble()}
}

type poll struct {
	unit             *unit
	readings         []*reading.Reading // in the order of the blocks' points
	silences, faults int
	down             error // why the rest is not asked for
}

// read halves a block that the device will not give whole, so that a fault costs only its own points.
func (p *poll) read(ctx context.Context, block []*point) {
	start, end := block[0].address, 0
	for _, pt := range block {
		end = max(end, pt.end())
	}
	var registers []uint16
	err := p.down
	if err == nil {
		registers, err = p.unit.pool.read(ctx, p.unit.id, block[0].table, start, end-start)
		if p.note(ctx, err) && len(block) > 1 {
			p.read(ctx, block[:len(block)/2])
			p.read(ctx, block[len(block)/2:])
			return
		}
	}
	now := time.Now()
	for _, pt := range block {
		r := &reading.Reading{Name: pt.name, Time: now}
		if pt.unit != "" {
			r.Tags = []reading.Tag{{Name: "unit", Value: pt.unit}}
		}
		fault := err
		if err == nil {
			r.Value, fault = pt.decode(registers[pt.address-start : pt.end()-start])
		}
		if fault != nil {
			r.Quality, r.Error = reading.Bad, p.unit.pool.explain(fault).Error()
		}
		p.readings = append(p.readings, r)
	}
}

// note learns from a request's outcome, and reports whether a smaller one might fare better.
func (p *poll) note(ctx context.Context, err error) (halve bool) {
	switch {
	case err == nil:
		p.silences, p.faults = 0, 0
	case ctx.Err() != nil || errors.Is(err, errNoConnection):
		p.down = err
	case errors.Is(err, modbus.ErrRequestTimedOut) || isAbsent(err):
		p.silences++
	case isException(err):
		p.silences, p.faults, halve = 0, 0, true
	default:
		p.faults, halve = p.faults+1, true
	}
	if p.silences >= maxSilences || p.faults >= maxFaults {
		p.down = err
	}
	return halve
}

func (p *poll) trouble() error {
	bad := slices.DeleteFunc(slices.Clone(p.readings), func(r *reading.Reading) bool { return r.Error == "" })
	switch len(bad) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%s: %s", bad[0].Name, bad[0].Error)
	}
	return fmt.Errorf("%d of %d points, such as %s: %s", len(bad), len(p.readings), bad[0].Name, bad[0].Error)
}
