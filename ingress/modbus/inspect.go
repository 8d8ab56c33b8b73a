package modbus

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"sluice/gateway/adapter"
	"sluice/internal/diagnosis"
)

// Diagnose reads every point once, and stores nothing.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	d := newDevice(c)
	defer d.Close()
	for _, u := range d.units {
		sample := u.Poll(ctx, nil)
		switch {
		case sample.Trouble != nil && ctx.Err() != nil:
			r.Failf("%s has not answered in time; check its address and unit_id, or raise --timeout", u.name)
		case sample.Trouble != nil:
			r.Failf("%s: %v", u.name, sample.Trouble)
		default:
			r.Passf("%s answers, with %d values", u.name, sample.Size)
		}
	}
}

const browsed = 100 // addresses of each table, unless a range is given

var browseRange = regexp.MustCompile(`^(coil|discrete|input|holding)(?::(\d{1,5})(?:-(\d{1,5}))?)?$`)

// Browse reads a range of addresses, since a Modbus server cannot list what it has.
func (c *Config) Browse(ctx context.Context, b adapter.Browsing) (offers []adapter.Offer, err error) {
	tables, first, last := tableNames, 0, browsed-1
	if b.Under != "" {
		parts := browseRange.FindStringSubmatch(b.Under)
		if parts == nil {
			return nil, errors.New("--under takes coil, discrete, input or holding, and a range, like holding:100-199")
		}
		tables = parts[1:2]
		first, _ = strconv.Atoi(parts[2]) // 0 if there is none
		last = min(first+browsed-1, 0xffff)
		if parts[3] != "" {
			last, _ = strconv.Atoi(parts[3])
		}
	}
	if last < first || last > 0xffff {
		return nil, errors.New("--under needs a rising range of addresses, up to 65535")
	}
	trial, settings := *c, map[string]string{}
	trial.Points = map[string]Point{}
	for _, t := range tables {
		for address := first; address <= last; address++ {
			var p Point
			*map[string]**int{"coil": &p.Coil, "discrete": &p.Discrete, "input": &p.Input, "holding": &p.Holding}[t] = &address
			name := fmt.Sprintf("%s_%d", t, address)
			trial.Points[name], settings[name] = p, fmt.Sprintf("{%s: %d}", t, address)
		}
	}
	d := newDevice(&trial)
	defer d.Close()
	sample := d.units[0].Poll(ctx, nil)
	for r := range sample.Readings {
		comment := fmt.Sprint(r.Value)
		if register, ok := r.Value.(uint64); ok {
			comment = fmt.Sprintf("%d (0x%04x)", register, register)
		}
		if r.Error == "" {
			offers = append(offers, adapter.Offer{Key: "points", Name: r.Name, Setting: settings[r.Name], Comment: comment})
		}
	}
	if len(offers) == 0 {
		return nil, fmt.Errorf("nothing could be read from %d to %d; %w", first, last, sample.Trouble)
	}
	return offers, nil
}
