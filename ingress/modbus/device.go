package modbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/simonvetter/modbus"

	"sluice/ingress/source/writes"
	"sluice/internal/config"
)

// A device is all that is behind one address. Its polls and its writes share a pool.
type device struct {
	pool          *pool
	points        map[string]*point
	units         []*unit
	writeMultiple bool
}

// newDevice is for settings that have passed Check. It connects to nothing.
func newDevice(c *Config) *device {
	d := &device{points: map[string]*point{}, writeMultiple: c.WriteMultiple}
	byUnit := map[uint8][]*point{}
	for name := range c.Points {
		p := c.point(name, config.NewFaults())
		d.points[name], byUnit[p.unitID] = p, append(byUnit[p.unitID], p)
	}
	d.pool = &pool{
		address: c.address(), timeout: cmp.Or(c.Timeout, defaultTimeout), slots: make(chan struct{}, cmp.Or(c.Connections, min(len(byUnit), 4))),
	}
	for _, id := range slices.Sorted(maps.Keys(byUnit)) {
		u := &unit{name: cmp.Or(c.Source, c.Address), id: id, pool: d.pool, blocks: group(byUnit[id], cmp.Or(c.MaxRegisters, maxRead), c.MaxGap)}
		if id != c.unitID() {
			u.name = fmt.Sprintf("%s@%d", u.name, id)
		}
		d.units = append(d.units, u)
	}
	return d
}

func (d *device) Close() { d.pool.close() }

// Ready reads the point first. A write into a connection that is already dead would be in doubt for nothing.
func (d *device) Ready(ctx context.Context, name string, value writes.Value) (writes.Write, error) {
	p := d.points[name]
	registers, err := p.encode(value)
	if err != nil {
		return nil, err
	}
	_, err = d.pool.read(ctx, p.unitID, p.table, p.address, p.count)
	if err != nil && (!isException(err) || isAbsent(err)) { // some registers can only be written
		return nil, d.pool.explain(err)
	}
	return func(ctx context.Context, expired func() bool) error {
		_, err := d.pool.ask(ctx, p.unitID, false, func(client *modbus.ModbusClient) ([]uint16, error) {
			switch {
			case ctx.Err() != nil:
				return nil, ctx.Err()
			case expired():
				return nil, writes.ErrExpired
			case p.table == coils:
				return nil, client.WriteCoil(uint16(p.address), registers[0] != 0)
			case len(registers) == 1 && !d.writeMultiple:
				return nil, client.WriteRegister(uint16(p.address), registers[0])
			}
			return nil, client.WriteRegisters(uint16(p.address), registers)
		})
		switch {
		case err == nil || errors.Is(err, writes.ErrExpired):
			return err
		case isIllegal(err) || isAny(err, errNoConnection, modbus.ErrServerDeviceBusy, modbus.ErrGWPathUnavailable):
			return writes.Refusef("%w", d.pool.explain(err))
		}
		return d.pool.explain(err)
	}, nil
}
