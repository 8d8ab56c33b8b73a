package routing

import (
	"slices"
	"time"
)

var aggregateRule = stepKind("aggregate", "aggregate sums up a key's messages in windows of time.", compileAggregate)

// Aggregate makes one message of a key's messages in each Window.
type Aggregate struct {
	Keyed
	Window time.Duration `yaml:"window"`
	// Fields are the numbers to sum up. With none, messages are only counted.
	Fields []string `yaml:"fields"`
}

func compileAggregate(settings *Aggregate, c *compilation) *Step {
	s := c.keyed(settings.Keyed, settings.Window, settings.Fields)
	s.holds = true
	c.checkSpan("window", settings.Window, true)
	for i, name := range settings.Fields {
		s.addField(name, c.faults.At("fields", i))
		if slices.Contains(s.Fields[:i], s.Fields[i]) {
			c.faults.At("fields", i).Addf("%s is listed twice; remove one", name)
		}
	}
	return s
}
