package modbus

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"sluice/internal/config"
)

const (
	defaultEvery   = time.Second
	leastEvery     = 10 * time.Millisecond
	defaultTimeout = 2 * time.Second
	// The protocol's limits on one request.
	maxRead, maxReadBits, maxWrite = 125, 2000, 123
)

// Config is an ingress of type modbus.
type Config struct {
	// Address is the server's host and port. The default port is 502.
	Address string `yaml:"address"`
	// Source names the device in its readings. The default is the address.
	Source string `yaml:"source"`
	// Every is how often the points are read. The default is 1s.
	Every time.Duration `yaml:"every"`
	// Timeout is how long an answer is waited for. The default is 2s.
	Timeout time.Duration `yaml:"timeout"`
	// Points are what is read, by name.
	Points map[string]Point `yaml:"points"`
	// MaxRegisters is the most registers in one read. The default is 125.
	MaxRegisters int `yaml:"max_registers"`
	// MaxGap is how many unwanted addresses may be read to join two requests. The default is 0.
	MaxGap int `yaml:"max_gap"`
	// Connections is the most that are open at once. The default is one for each unit id, up to 4.
	Connections int `yaml:"connections"`
	// WriteMultiple writes even one register with function 16, for a device that lacks function 6.
	WriteMultiple bool `yaml:"write_multiple"`

	Layout `yaml:",inline"`
}

// A Layout is what an ingress sets for all its points, and a point for itself.
type Layout struct {
	// UnitID is the device behind the address, from 0 to 255. The default is 1.
	UnitID *int `yaml:"unit_id"`
	// ByteOrder is that within a register: big, the default, or little.
	ByteOrder string `yaml:"byte_order"`
	// WordOrder is that of a number's registers: big, the default, or little.
	WordOrder string `yaml:"word_order"`
}

// A Point is one value, at an address in one of the four tables. Addresses start at 0.
type Point struct {
	Coil     *int `yaml:"coil"`
	Discrete *int `yaml:"discrete"`
	Input    *int `yaml:"input"`
	Holding  *int `yaml:"holding"`
	// Type is bool, string, or int16, uint16, int32, uint32, int64, uint64, float32 or float64.
	// The default is uint16 for a register, and otherwise bool.
	Type string `yaml:"type"`
	// Bit picks one bit of a register, from 0, the lowest, to 15.
	Bit *int `yaml:"bit"`
	// Length is a string's, in bytes.
	Length int `yaml:"length"`
	// Scale multiplies a number. The default is 1.
	Scale *float64 `yaml:"scale"`
	// Offset is added after the scale.
	Offset float64 `yaml:"offset"`
	// Unit becomes the tag "unit" of its readings.
	Unit string `yaml:"unit"`
	// Writable lets routes set it. The default is false.
	Writable bool `yaml:"writable"`

	Layout `yaml:",inline"`
}

func (c *Config) address() string { return config.WithPort(c.Address, "502") }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if !config.IsAddress(c.address()) {
		f.At("address").Addf(`write the server's host and port, like "plc.example:502"`)
	}
	if c.Every != 0 && c.Every < leastEvery {
		f.At("every").Addf("must be at least %v", leastEvery)
	}
	if c.Timeout < 0 || c.Timeout > time.Minute {
		f.At("timeout").Addf("must be above zero, and at most 1m")
	}
	within(f.At("max_registers"), cmp.Or(c.MaxRegisters, maxRead), 1, maxRead)
	within(f.At("max_gap"), c.MaxGap, 0, maxRead)
	within(f.At("connections"), cmp.Or(c.Connections, 1), 1, 256)
	c.check(f)
	if len(c.Points) == 0 {
		f.Warnf("reads nothing until it has points; `sluice browse` shows what the registers hold")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Points)) {
		c.point(name, f.At("points", name))
	}
}

func within(f config.Faults, n, least, most int) {
	if n < least || n > most {
		f.Addf("must be from %d to %d", least, most)
	}
}

func (l *Layout) check(f config.Faults) {
	if l.UnitID != nil {
		within(f.At("unit_id"), *l.UnitID, 0, 255)
	}
	f.At("byte_order").OneOf(cmp.Or(l.ByteOrder, "big"), "big", "little")
	f.At("word_order").OneOf(cmp.Or(l.WordOrder, "big"), "big", "little")
}

func (c *Config) unitID() uint8 { return uint8(*cmp.Or(c.UnitID, new(1))) }

// point fills in a point's defaults, and records its faults.
func (c *Config) point(name string, f config.Faults) *point {
	cfg := c.Points[name]
	cfg.check(f)
	p := &point{
		name: name, unit: cfg.Unit, unitID: c.unitID(), kind: cfg.Type, bit: cfg.Bit, length: cfg.Length, count: 1,
		swapBytes: cmp.Or(cfg.ByteOrder, c.ByteOrder) == "little", swapWords: cmp.Or(cfg.WordOrder, c.WordOrder) == "little",
	}
	if cfg.UnitID != nil {
		p.unitID = uint8(*cfg.UnitID)
	}
	places := 0
	for t, address := range []*int{coils: cfg.Coil, discretes: cfg.Discrete, inputs: cfg.Input, holdings: cfg.Holding} {
		if address != nil {
			p.table, p.address, places = table(t), *address, places+1
		}
	}
	if places != 1 {
		f.Addf("needs exactly one of coil, discrete, input and holding, with its address, like {holding: 0}")
		return p
	}
	isBool := p.table.ofBits() || p.bit != nil
	if isBool {
		p.kind = cmp.Or(p.kind, "bool")
	}
	p.kind = cmp.Or(p.kind, "uint16")
	f.At("type").OneOf(p.kind, append(slices.Sorted(maps.Keys(numberBits)), "bool", "string")...)
	bits, isNumber := numberBits[p.kind]
	p.count = max(1, bits/16, p.length/2+p.length%2)
	switch {
	case isBool && p.kind != "bool":
		f.At("type").Addf("a coil, a discrete input or a bit is a bool; remove the type")
	case p.bit != nil && p.table.ofBits():
		f.At("bit").Addf("is for a register; remove it")
	case p.bit != nil:
		within(f.At("bit"), *p.bit, 0, 15)
	}
	switch {
	case p.kind == "string" && (p.length < 1 || p.length > 2*maxWrite):
		f.Addf("a string needs its length in bytes, from 1 to %d", 2*maxWrite)
	case p.kind != "string" && p.length != 0:
		f.At("length").Addf("is for the type string; remove it")
	case p.address < 0 || p.address > 1<<16-p.count:
		f.At(p.table.String()).Addf("must be from 0 to %d; what a manual calls 40001 or 400001 is holding: 0", 1<<16-p.count)
	}
	scale := *cmp.Or(cfg.Scale, new(1.0))
	switch {
	case scale == 1 && cfg.Offset == 0:
	case !isNumber:
		f.Addf("only a number can have a scale or an offset")
	case scale == 0 || math.IsNaN(scale+cfg.Offset) || math.IsInf(scale+cfg.Offset, 0):
		f.Addf("the scale and the offset must be finite, and the scale cannot be 0")
	default:
		p.setScale(scale, cfg.Offset)
	}
	switch {
	case !cfg.Writable:
	case p.table == discretes || p.table == inputs:
		f.At("writable").Addf("only a coil or a holding register can be written")
	case p.bit != nil:
		f.At("writable").Addf("writing one bit could undo the device's changes to the other 15; make the whole register a point")
	}
	return p
}
