package routing

import (
	"time"
)

var limitRule = stepKind("limit", "limit passes so many of a key's messages in a period.", compileLimit)

// Limit passes at most Messages of a key, by default one, in the Per that starts with the first.
type Limit struct {
	Keyed
	Messages int           `yaml:"messages"`
	Per      time.Duration `yaml:"per"`
}

func compileLimit(settings *Limit, c *compilation) *Step {
	c.checkSpan("per", settings.Per, true)
	if settings.Messages < 0 {
		c.faults.At("messages").Addf("messages must be 1 or more")
	}
	return c.keyed(settings.Keyed)
}
