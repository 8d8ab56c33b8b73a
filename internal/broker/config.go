package broker

import (
	"cmp"

	"sluice/internal/config"
)

// Config bounds what local subscribers may hold. A zero field takes its default.
type Config struct {
	// MaxSessions is the most sessions, connected or not; one more is refused. Default 100,000.
	MaxSessions int `yaml:"max_sessions"`
	// MaxSubscriptions is the most in one session; one more is refused. Default 1,000.
	MaxSubscriptions int `yaml:"max_subscriptions"`
	// MaxInFlight is the most unacknowledged messages for one session, which waits
	// at the limit. A client may ask for fewer. Default 256.
	MaxInFlight int `yaml:"max_in_flight"`
	// MaxQueued and MaxQueuedSize bound what waits for one session, shared
	// subscription or queue; newer messages are dropped, or by a queue refused.
	// Default 100,000 and 128MiB.
	MaxQueued     int         `yaml:"max_queued"`
	MaxQueuedSize config.Size `yaml:"max_queued_size"`
	// MaxQueues is the most $queue/ topics in use; one more is refused. Default 1,000.
	MaxQueues int `yaml:"max_queues"`
	// MaxRetained and MaxRetainedSize bound the retained messages; one more is
	// delivered but not retained. Default 100,000 and 256MiB.
	MaxRetained     int         `yaml:"max_retained"`
	MaxRetainedSize config.Size `yaml:"max_retained_size"`
	// Memory is how much of what waits is kept in memory; the rest goes to disk.
	// The last quarter is kept for subscribers that hold less than an eighth. Default 32MiB.
	Memory config.Size `yaml:"memory"`
}

// maxWindow leaves free at least one of the 65,535 packet ids.
const maxWindow = 65000

// Check reports the settings that are out of range.
func (c *Config) Check(f config.Faults) {
	for _, limit := range []struct {
		key   string
		value int
	}{
		{"max_sessions", c.MaxSessions}, {"max_subscriptions", c.MaxSubscriptions}, {"max_in_flight", c.MaxInFlight},
		{"max_queued", c.MaxQueued}, {"max_queues", c.MaxQueues}, {"max_retained", c.MaxRetained},
	} {
		if limit.value < 0 {
			f.At(limit.key).Addf("cannot be negative; leave it out for the default")
		}
	}
	if c.MaxInFlight > maxWindow {
		f.At("max_in_flight").Addf("is more than a session has packet ids for; set %d or less", maxWindow)
	}
}

func (c Config) withDefaults() Config {
	return Config{
		MaxSessions:      cmp.Or(c.MaxSessions, 100_000),
		MaxSubscriptions: cmp.Or(c.MaxSubscriptions, 1000),
		MaxInFlight:      cmp.Or(c.MaxInFlight, 256),
		MaxQueued:        cmp.Or(c.MaxQueued, 100_000),
		MaxQueuedSize:    cmp.Or(c.MaxQueuedSize, 128<<20),
		MaxQueues:        cmp.Or(c.MaxQueues, 1000),
		MaxRetained:      cmp.Or(c.MaxRetained, 100_000),
		MaxRetainedSize:  cmp.Or(c.MaxRetainedSize, 256<<20),
		Memory:           cmp.Or(c.Memory, 32<<20),
	}
}
