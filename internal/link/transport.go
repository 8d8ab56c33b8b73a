package link

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/quic-go/quic-go"

	"sluice/internal/message"
)

// A Transport is what carries a link.
type Transport string

// The transports. Auto is QUIC, and TCP where that gets no answer.
const (
	Auto Transport = ""
	QUIC Transport = "quic"
	TCP  Transport = "tcp"
)

// UnmarshalText reads a transport's name in any letter case.
func (t *Transport) UnmarshalText(text []byte) error {
	switch name := Transport(strings.ToLower(string(text))); name {
	case "auto":
		*t = Auto
	case QUIC, TCP:
		*t = name
	default:
		return fmt.Errorf("no transport is named %q; write auto, quic or tcp", text)
	}
	return nil
}

const (
	alpn             = "sluice-link"
	handshakeTimeout = 20 * time.Second
)

// keepAlive holds a NAT's mapping open for a TCP lane that carries no pings.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 4 * time.Minute, Interval: 15 * time.Second, Count: 4}

// secure returns a copy of config for a link. Sessions are not resumed, so every
// connection shows a certificate that is valid now.
func secure(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.NextProtos, config.SessionTicketsDisabled = []string{alpn}, true
	if renewed := config.GetConfigForClient; renewed != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			config, err := renewed(hello)
			if config == nil {
				return nil, err
			}
			return secure(config), nil
		}
	}
	return config
}

// quicConfig leaves keep-alives and the idle timeout to the link's own pings. All
// streams have the same priority, so quic-go gives them packets in turn: an urgent
// batch goes at once, and a flood of them cannot starve the other lanes.
func quicConfig(incomingStreams int64) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout: handshakeTimeout / 2, MaxIdleTimeout: MaxTimeout,
		MaxIncomingStreams: incomingStreams, MaxIncomingUniStreams: -1,
		DisablePathMTUDiscovery: true, // one probe costs a metered line as much as minutes of pings
	}
}

// A quicWire is one stream. Closing it closes its whole connection.
type quicWire struct {
	*quic.Stream
	conn *quic.Conn
}

func (w quicWire) Close() error { return w.conn.CloseWithError(0, "") }

// FasterOnTCP reports whether a link on QUIC is being held back by random loss, which
// quic-go takes for congestion, while this machine has a TCP that does not.
func (c *Conn) FasterOnTCP() bool {
	wire, ok := c.lanes[message.Urgent].wire.(quicWire)
	if !ok {
		return false
	}
	waiting := 0
	for _, s := range c.lanes {
		s.mu.Lock()
		waiting += s.sent.bytes
		s.mu.Unlock()
	}
	return heldBackByLoss(wire.conn.ConnectionStats(), waiting, c.Bandwidth) && hasBBR()
}

// heldBackByLoss is true when packets are lost although the round trip shows no queue,
// and the congestion window, not the cap, is what keeps bytes waiting.
func heldBackByLoss(s quic.ConnectionStats, waiting int, bandwidth int64) bool {
	allowed := float64(s.CongestionWindow) / s.SmoothedRTT.Seconds()
	return s.PacketsLost >= 2 && s.MinRTT >= 20*time.Millisecond && s.SmoothedRTT < s.MinRTT*5/4 &&
		uint64(waiting) > 4*s.CongestionWindow && (bandwidth == 0 || allowed < float64(bandwidth))
}

// A tcpWire closes without TLS's farewell, which would block on a dead line.
// Frames carry their lengths, so a cut cannot pass for an end.
type tcpWire struct{ *tls.Conn }

func (w tcpWire) Close() error { return w.NetConn().Close() }
