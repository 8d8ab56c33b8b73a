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
	Protocol         `yaml:",inline"`

	// QUIC also serves MQTT over QUIC, on the same port in UDP. It needs TLS.
	QUIC bool `yaml:"quic"`
}

// Protocol is the settings that apply to MQTT over any transport, WebSocket included.
type Protocol struct {
	// MaxPacket is the largest packet that a client may send. Default 4MiB.
	// A larger one ends its connection.
	MaxPacket config.Size `yaml:"max_packet"`
	// MaxPayload is the largest payload of a message or a will. A larger one is
	// refused. Default: whatever fits in MaxPacket.
	MaxPayload config.Size `yaml:"max_payload"`
	// MaxConnections is the most on this listener; one more is closed. Default: no limit of its own.
	MaxConnections int `yaml:"max_connections"`
	// MaxQoS is the highest QoS that a client may publish at, or is granted. Default 2.
	MaxQoS *int `yaml:"max_qos"`
	// RefuseRetained ends the connection of a client that sets the retain flag. Default false.
	RefuseRetained bool `yaml:"refuse_retained"`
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
	// MountPoint is put before the topics and filters of this listener's clients, and taken
	// off what they are sent. Routes and the ACL see the whole topic. Default: none.
	MountPoint string `yaml:"mount_point"`

	// DropRefused acknowledges and drops a forbidden or too large message from a client
	// older than version 5, which cannot be told. By default its connection is closed.
	DropRefused bool `yaml:"drop_refused"`
	// LenientACL grants subscriptions and takes reply addresses that the ACL does not let
	// the client read. It is still sent only what it may read. Default false.
	LenientACL bool `yaml:"lenient_acl"`
	// TrustUserNames believes the user name in a CONNECT, with no proof. Default false.
	TrustUserNames bool `yaml:"trust_user_names"`
	// SharedClientIDs lets any user resume or take over the session of a client id. By
	// default each user has sessions of its own.
	SharedClientIDs bool `yaml:"shared_client_ids"`
	// UserAsClientID replaces each client id with the user name, and refuses a client
	// that has none. Default false.
	UserAsClientID bool `yaml:"user_as_client_id"`
	// RequireClientID refuses an empty client id. Default false.
	RequireClientID bool `yaml:"require_client_id"`
	// ClientIDPrefix refuses a client id that does not begin with it. Default: none.
	ClientIDPrefix string `yaml:"client_id_prefix"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Endpoint.Check(f)
	if c.QUIC && c.TLS == nil {
		f.At("quic").Addf("QUIC is always encrypted; add tls with a cert and a key")
	}
	c.CheckUnder(&c.Endpoint, f)
}

// CheckUnder reports what is wrong with the settings, as those of this listener.
func (c *Protocol) CheckUnder(e *ingress.Endpoint, f config.Faults) {
	if c.TrustUserNames && (!e.Anonymous || e.Auth.AsksForSecret() || e.Auth != nil && e.Auth.Certificates) {
		f.At("trust_user_names").Addf("lets anyone be any user, so it needs anonymous: true and no other way to log in")
	}
	if c.MaxConnections < 0 {
		f.At("max_connections").Addf("must not be negative")
	}
	if c.MaxQoS != nil && (*c.MaxQoS < 0 || *c.MaxQoS > 2) {
		f.At("max_qos").Addf("must be 0, 1 or 2")
	}
	if err := message.CheckTopic(c.MountPoint); err != nil && c.MountPoint != "" {
		f.At("mount_point").Addf("%v", err)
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

func (c *Protocol) maxQoS() byte {
	if c.MaxQoS == nil {
		return 2
	}
	return byte(*c.MaxQoS)
}

func (c *Protocol) setDefaults() {
	c.MaxPacket = cmp.Or(c.MaxPacket, mqtt.DefaultMaxPacket)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second)
	c.ReceiveMaximum = cmp.Or(c.ReceiveMaximum, 1024)
}
