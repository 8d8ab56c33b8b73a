package broker

import (
	"cmp"
	"time"

	"sluice/internal/config"
)

// Config is the `subscribers` section. The disk bounds what subscribers hold, so the
// limits on counts and sizes are unset by default.
type Config struct {
	// AbandonAfter is how long a session may acknowledge nothing before it is ended to
	// make room. Sessions are ended only when room has run out, the largest first. Default 1d.
	AbandonAfter time.Duration `yaml:"abandon_after"`
	// MaxSessionExpiry is the longest that a session outlives its connection, whatever
	// its client asks for. Default: no limit.
	MaxSessionExpiry time.Duration `yaml:"max_session_expiry"`
	// QueueQoS0 keeps messages of QoS 0 too for a persistent session that has no
	// connection. Default false.
	QueueQoS0 bool `yaml:"queue_qos0"`
	// MaxSessions is the most sessions, connected or not; one more is refused. Default: no limit.
	MaxSessions int `yaml:"max_sessions"`
	// MaxSubscriptions is the most in one session; one more is refused. Default: no limit.
	MaxSubscriptions int `yaml:"max_subscriptions"`
	// MaxInFlight is the most unacknowledged messages for one session, which waits
	// at the limit. A client may ask for fewer. Default 256.
	MaxInFlight int `yaml:"max_in_flight"`
	// MaxQueued and MaxQueuedSize bound what waits for one session, shared
	// subscription or queue; newer messages are dropped, or by a queue refused.
	// Default: no limit.
	MaxQueued     int         `yaml:"max_queued"`
	MaxQueuedSize config.Size `yaml:"max_queued_size"`
	// MaxQueues is the most $queue/ topics in use; one more is refused. Default: no limit.
	MaxQueues int `yaml:"max_queues"`
	// MaxRetained and MaxRetainedSize bound the retained messages; one more is
	// delivered but not retained. Default: no limit.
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
	if c.MaxSessionExpiry < 0 {
		f.At("max_session_expiry").Addf("cannot be negative; leave it out for no limit")
	}
	if c.AbandonAfter < 0 {
		f.At("abandon_after").Addf("cannot be negative; leave it out for one day")
	}
}

func (c Config) withDefaults() Config {
	c.AbandonAfter = cmp.Or(c.AbandonAfter, 24*time.Hour)
	c.MaxSessionExpiry = cmp.Or(c.MaxSessionExpiry, Forever)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 256)
	c.Memory = cmp.Or(c.Memory, 32<<20)
	return c
}

// reached reports whether n is at a limit. A limit of zero is unset.
func reached[N int | int64](n, limit N) bool { return limit > 0 && n >= limit }
