package mqtt

import (
	"cmp"
	"math"
	"time"

	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// Config is the settings of an ingress of type mqtt.
type Config struct {
	ingress.Endpoint `yaml:",inline"`

	// QUIC also serves MQTT over QUIC, on the same port in UDP. It needs TLS.
	QUIC bool `yaml:"quic"`
	// MaxPacket is the largest packet that a client may send. Default 4MiB.
	// A larger one ends its connection.
	MaxPacket config.Size `yaml:"max_packet"`
	// ConnectTimeout is how long a client has to finish its handshakes and send
	// CONNECT. Default 10s.
	ConnectTimeout time.Duration `yaml:"connect_timeout"`
	// MaxKeepAlive replaces a longer keep-alive, or none, of a version 5 client.
	// Older clients cannot be told, and keep their own. Default: no cap.
	MaxKeepAlive time.Duration `yaml:"max_keep_alive"`
	// ReceiveMaximum is how many messages a version 5 client is told that it may
	// have unacknowledged. Default 1024. More at QoS 2 end its connection.
	ReceiveMaximum int `yaml:"receive_maximum"`
	// RefuseFilters are filters that a client may not subscribe to, as written.
	RefuseFilters []string `yaml:"refuse_filters"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Endpoint.Check(f)
	if c.QUIC && c.TLS == nil {
		f.At("quic").Addf("QUIC is always encrypted; add tls with a cert and a key")
	}
	if c.MaxPacket != 0 && (c.MaxPacket < 128 || c.MaxPacket > mqtt.MaxPacket) {
		f.At("max_packet").Addf("must be at least 128 bytes and less than 256MiB, which is MQTT's own limit")
	}
	if c.ConnectTimeout < 0 {
		f.At("connect_timeout").Addf("must not be negative")
	}
	if c.MaxKeepAlive != 0 && (c.MaxKeepAlive < time.Second || c.MaxKeepAlive > math.MaxUint16*time.Second) {
		f.At("max_keep_alive").Addf("must be from 1s to 65535s")
	}
	if c.ReceiveMaximum < 0 || c.ReceiveMaximum > math.MaxUint16 {
		f.At("receive_maximum").Addf("must be from 1 to 65535")
	}
	for i, filter := range c.RefuseFilters {
		if err := message.CheckFilter(filter); err != nil {
			f.At("refuse_filters", i).Addf("%v", err)
		}
	}
}

func (c *Config) setDefaults() {
	c.MaxPacket = cmp.Or(c.MaxPacket, mqtt.DefaultMaxPacket)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second)
	c.ReceiveMaximum = cmp.Or(c.ReceiveMaximum, 1024)
}
