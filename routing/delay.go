package routing

import (
	"time"
)

var delayRule = stepKind("delay", "delay keeps a message back for a time.", compileDelay)

// Delay keeps a message back.
type Delay struct {
	// For is how long, unless the message has the Header and that says otherwise.
	For    time.Duration `yaml:"for"`
	Header string        `yaml:"header"`
	// Max is the most that a header may ask for. The default is a day.
	Max time.Duration `yaml:"max"`
	// MaxMessages is how many may wait; more are dead letters. The default is 10,000.
	MaxMessages int `yaml:"max_messages"`
}

func compileDelay(settings *Delay, c *compilation) *Step {
	c.checkSpan("for", settings.For, settings.Header == "")
	c.checkSpan("max", settings.Max, false)
	return &Step{Capacity: c.capacity("max_messages", settings.MaxMessages), holds: true}
}
