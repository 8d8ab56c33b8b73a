package routing

import (
	"math"
	"time"
)

var changeRule = stepKind("change", "change passes a message only if a value has changed.", compileChange)

// Change passes a message if a value differs from that of the key's last to pass.
type Change struct {
	Keyed
	// Fields are the values. The default is the whole payload.
	Fields []string `yaml:"fields"`
	// Deadband is how far a number may move without counting as a change. The default is 0.
	Deadband float64 `yaml:"deadband"`
	// Heartbeat lets a message pass unchanged once none has for this long. The default is never.
	Heartbeat time.Duration `yaml:"heartbeat"`
}

func compileChange(settings *Change, c *compilation) *Step {
	s := c.keyed(settings.Keyed, settings.Fields)
	c.checkSpan("heartbeat", settings.Heartbeat, false)
	if band := settings.Deadband; band < 0 || math.IsNaN(band) || math.IsInf(band, 0) {
		c.faults.At("deadband").Addf("deadband must be a number, 0 or more")
	}
	for i, name := range settings.Fields {
		s.addField(name, c.faults.At("fields", i))
	}
	if len(s.fields) == 0 {
		s.addField("payload", c.faults)
	}
	return s
}
