package routing

import (
	"time"
)

var dedupeRule = stepKind("dedupe", "dedupe drops repeats.", compileDedupe)

// Dedupe drops what repeats a message that passed Within this time. With no Key, a
// repeat has the same site, topic and payload.
type Dedupe struct {
	Keyed
	Within time.Duration `yaml:"within"`
}

func compileDedupe(settings *Dedupe, c *compilation) *Step {
	c.checkSpan("within", settings.Within, true)
	s, keys := c.keyed(settings.Keyed)
	s.Logic = &limiter{keys: keys, byPayload: !keys.given(), messages: 1, length: int64(settings.Within)}
	return s
}
