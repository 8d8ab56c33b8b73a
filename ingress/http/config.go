package http

import (
	"time"

	"sluice/ingress"
	"sluice/ingress/mqtt"
	"sluice/internal/budget"
	"sluice/internal/config"
)

// Config is an ingress of type http.
type Config struct {
	ingress.Endpoint `yaml:",inline"`

	// Origins are the web pages that may use this listener, such as
	// https://app.example, https://*.example or "*". The default is none.
	Origins []string `yaml:"origins"`

	// MaxMessage bounds one message's payload, and so one line of a batch. The
	// default is 4MiB. A larger one gets 413.
	MaxMessage config.Size `yaml:"max_message"`

	// MaxBatch bounds a batch, both as sent and decompressed. The default is 16MiB.
	// A larger one gets 413.
	MaxBatch config.Size `yaml:"max_batch"`

	Idempotency Idempotency `yaml:"idempotency"`

	// MQTT is the settings of MQTT over WebSocket, which are those of an ingress of type mqtt.
	MQTT mqtt.Protocol `yaml:"mqtt"`

	// MQTTOnly serves nothing but MQTT over WebSocket. The default is false.
	MQTTOnly bool `yaml:"mqtt_only"`
}

// Idempotency says for how long an Idempotency-Key is remembered.
type Idempotency struct {
	// MaxKeys has the oldest keys forgotten early. By default there is no limit, and a
	// request with a new key gets 503 while the buffer has no room for it.
	MaxKeys int `yaml:"max_keys"`

	// MaxAge is 24h by default.
	MaxAge time.Duration `yaml:"max_age"`
}

const (
	defaultMaxMessage = 4 << 20
	defaultMaxBatch   = 16 << 20
	largestBody       = 64 << 20
	defaultMaxKeyAge  = 24 * time.Hour

	maxStreams       = 250 // on one HTTP/2 connection
	maxHeaderBytes   = budget.HeadLimit
	maxHeaders       = 128
	maxBatchMessages = 100_000
	maxSubscriptions = 100 // on one WebSocket
	maxName          = 255 // bytes, of an Idempotency-Key, an id or a client

	headerTimeout  = 10 * time.Second
	requestTimeout = 2 * time.Minute
	idleTimeout    = 2 * time.Minute
	writeTimeout   = 30 * time.Second
	keepAlive      = 15 * time.Second
	stopGrace      = 5 * time.Second
	defaultReply   = 10 * time.Second
	longestReply   = 5 * time.Minute
)

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Endpoint.Check(f)
	c.MQTT.CheckUnder(&c.Endpoint, f.At("mqtt"))
	for i, origin := range c.Origins {
		if _, err := originPattern(origin); err != nil {
			f.At("origins", i).Addf("%v", err)
		}
	}
	if c.MaxMessage > largestBody {
		f.At("max_message").Addf("must be %v or less", config.Size(largestBody))
	}
	if c.MaxBatch > largestBody {
		f.At("max_batch").Addf("must be %v or less", config.Size(largestBody))
	}
	if c.Idempotency.MaxKeys < 0 {
		f.At("idempotency", "max_keys").Addf("must not be negative")
	}
	if c.Idempotency.MaxAge < 0 {
		f.At("idempotency", "max_age").Addf("must not be negative")
	}
}
