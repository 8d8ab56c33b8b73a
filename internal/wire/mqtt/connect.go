package mqtt

import (
	"bytes"
	"math"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"sluice/internal/message"
)

// NeverExpires is the session expiry of a session that is kept for ever.
const NeverExpires = math.MaxUint32

// A Connect is a CONNECT packet. Times are in seconds.
type Connect struct {
	Version    Version
	ClientID   string
	CleanStart bool // before version 5, "clean session"
	KeepAlive  uint16
	Username   string
	Password   []byte // nil is none
	Will       *message.Message
	// Bridge is Mosquitto's extension to 3.1 and 3.1.1, by which a broker asks that
	// its subscriptions be no-local and retain-as-published.
	Bridge bool

	// The rest is version 5's. Zero is what leaving the property out means.
	WillDelay         uint32
	SessionExpiry     uint32
	ReceiveMaximum    uint16
	MaxPacketSize     uint32
	TopicAliasMaximum uint16
	NoProblemInfo     bool // no reason strings, except in CONNACK and DISCONNECT
	AuthMethod        string
}

const (
	connectReserved = 1 << 0
	connectWill     = 1 << 2
	connectWillQoS  = 3 << 3
	connectRetain   = 1 << 5
	connectPassword = 1 << 6
	connectUsername = 1 << 7

	levelBridge = 0x80

	// The first bytes of clients that have the wrong port.
	tlsHandshake = 0x16
	httpGet      = 'G'
)

func protocolName(v Version) string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Decode replaces c with the packet in f. After an error, c.Version is the
// version to answer in, or zero if the peer does not speak MQTT.
func (c *Connect) Decode(f Frame) error {
	*c = Connect{}
	switch {
	case f.Header == tlsHandshake:
		return Errorf(MalformedPacket, "the client began a TLS handshake, but this listener has no tls setting")
	case f.Header == httpGet:
		return Errorf(MalformedPacket, "the client seems to speak HTTP; for WebSocket, use /mqtt on an http ingress")
	case f.Type() != CONNECT:
		return Errorf(ProtocolError, "the first packet is a %v, not a CONNECT", f.Type())
	}
	s := scan(f, V311)
	name, v := s.binary(), Version(s.number(1))
	bridge := v == V31|levelBridge || v == V311|levelBridge
	if bridge {
		v &^= levelBridge
	}
	switch {
	case name != protocolName(V31) && name != protocolName(V311):
		s.fail(UnsupportedVersion, "is for the protocol %.16q, not MQTT", name)
	case v < V31 || v > V5 || name != protocolName(v):
		c.Version = V311
		s.fail(UnsupportedVersion, "is for level %d of %s; use MQTT 3.1, 3.1.1 or 5", byte(v), name)
	default:
		c.Version = v
	}
	flagsAt := len(f.Body) - len(s.rest)
	will, absent := s.connectFields(v)
	if absent != 0 && s.err == nil {
		f.Body = bytes.Clone(f.Body)
		f.Body[flagsAt] &^= absent
	}
	pk := packet(CONNECT, v)
	if err := s.decode(f, pk.ConnectDecode); err != nil {
		return err
	}
	in, props := &pk.Connect, &pk.Properties
	*c = Connect{
		Version: v, ClientID: in.ClientIdentifier, CleanStart: in.Clean, KeepAlive: in.Keepalive,
		Username: string(in.Username), Password: in.Password, Bridge: bridge,
		WillDelay: in.WillProperties.WillDelayInterval, SessionExpiry: props.SessionExpiryInterval,
		ReceiveMaximum: props.ReceiveMaximum, MaxPacketSize: props.MaximumPacketSize,
		TopicAliasMaximum: props.TopicAliasMaximum, AuthMethod: props.AuthenticationMethod,
		NoProblemInfo: props.RequestProblemInfoFlag && props.RequestProblemInfo == 0,
	}
	if in.WillFlag {
		will.Topic, will.Payload, will.QoS, will.Retain = in.WillTopic, in.WillPayload, in.WillQos, in.WillRetain
		c.Will = will.Clone()
	}
	return nil
}

// connectFields walks what follows the version, and returns the will's properties.
// Version 3.1 lets a client flag a user name or a password and leave it out: absent has
// those flags.
func (s *scanner) connectFields(v Version) (will message.Message, absent byte) {
	flags := s.number(1)
	switch {
	case flags&connectReserved != 0 && v != V31:
		s.fail(MalformedPacket, "sets the reserved flag")
	case flags&connectWillQoS == connectWillQoS:
		s.fail(MalformedPacket, "has a will at QoS 3")
	case flags&connectWill == 0 && flags&(connectWillQoS|connectRetain) != 0 && v != V31:
		s.fail(MalformedPacket, "has a will's QoS or retain flag, but no will")
	case flags&(connectUsername|connectPassword) == connectPassword && v == V311:
		s.fail(MalformedPacket, "has a password but no user name")
	}
	s.take(2) // keep-alive
	s.properties(v, CONNECT, nil)
	s.text() // client id
	if flags&connectWill != 0 {
		s.properties(v, inWill, func(p property) { s.messageProperty(&will, p) })
		s.text()
		s.binary()
	}
	if v == V31 && len(s.rest) == 0 {
		return will, connectUsername | connectPassword
	}
	if flags&connectUsername != 0 {
		s.text()
	}
	if v == V31 && len(s.rest) == 0 {
		return will, connectPassword
	}
	if flags&connectPassword != 0 {
		s.binary()
	}
	return will, 0
}

// Append appends the packet.
func (c *Connect) Append(b []byte) []byte {
	pk := packet(CONNECT, c.Version)
	if c.Bridge {
		pk.ProtocolVersion |= levelBridge
	}
	pk.Connect = packets.ConnectParams{
		ProtocolName: []byte(protocolName(c.Version)), ClientIdentifier: c.ClientID, Clean: c.CleanStart,
		Keepalive: c.KeepAlive, Username: []byte(c.Username), Password: c.Password, PasswordFlag: c.Password != nil,
		UsernameFlag: c.Username != "" || c.Password != nil && c.Version != V5,
	}
	pk.Properties = packets.Properties{
		SessionExpiryInterval: c.SessionExpiry, SessionExpiryIntervalFlag: c.SessionExpiry != 0,
		ReceiveMaximum: c.ReceiveMaximum, MaximumPacketSize: c.MaxPacketSize, TopicAliasMaximum: c.TopicAliasMaximum,
		RequestProblemInfoFlag: c.NoProblemInfo, AuthenticationMethod: c.AuthMethod,
	}
	if m, out := c.Will, &pk.Connect; m != nil {
		out.WillFlag, out.WillTopic, out.WillPayload, out.WillQos, out.WillRetain = true, m.Topic, m.Payload, m.QoS, m.Retain
		out.WillProperties = packets.Properties{
			WillDelayInterval: c.WillDelay, PayloadFormat: 1, PayloadFormatFlag: m.Text,
			ContentType: m.ContentType, ResponseTopic: m.ReplyTo, CorrelationData: []byte(m.Correlation),
		}
		if m.TTL > 0 {
			out.WillProperties.MessageExpiryInterval = seconds(m.TTL)
		}
		for _, h := range m.Headers {
			out.WillProperties.User = append(out.WillProperties.User, packets.UserProperty{Key: h.Name, Val: h.Value})
		}
	}
	return encode(b, pk.ConnectEncode)
}

// A Connack is a CONNACK packet.
type Connack struct {
	Reason         Reason
	SessionPresent bool

	// The rest is version 5's. Zero is what leaving the property out means.
	Cause             string
	AssignedClientID  string
	KeepAlive         *uint16 // replaces the client's
	SessionExpiry     *uint32 // replaces the client's
	ReceiveMaximum    uint16
	MaxPacketSize     uint32
	TopicAliasMaximum uint16
	MaxQoS            *byte
	NoRetain          bool
}

// returnCodes are the reasons that a CONNACK can give before version 5, by code.
var returnCodes = []Reason{
	Success, UnsupportedVersion, ClientIDNotValid, ServerUnavailable, BadUserNameOrPassword, NotAuthorized,
}

// Decode replaces c with the packet in f.
func (c *Connack) Decode(f Frame, v Version) error {
	if len(f.Body) == 2 {
		v = min(v, V311) // how an older server refuses version 5
	}
	s := scan(f, v)
	if s.number(1) > 1 && v != V31 {
		s.fail(MalformedPacket, "sets reserved flags")
	}
	s.take(1)
	s.properties(v, CONNACK, nil)
	pk := packet(CONNACK, v)
	if err := s.decode(f, pk.ConnackDecode); err != nil {
		return err
	}
	props := &pk.Properties
	*c = Connack{
		Reason: Reason(pk.ReasonCode), SessionPresent: pk.SessionPresent && v != V31, Cause: props.ReasonString,
		AssignedClientID: props.AssignedClientID, ReceiveMaximum: props.ReceiveMaximum,
		MaxPacketSize: props.MaximumPacketSize, TopicAliasMaximum: props.TopicAliasMaximum,
		KeepAlive:     optional(props.ServerKeepAlive, props.ServerKeepAliveFlag),
		SessionExpiry: optional(props.SessionExpiryInterval, props.SessionExpiryIntervalFlag),
		MaxQoS:        optional(props.MaximumQos, props.MaximumQosFlag),
		NoRetain:      props.RetainAvailableFlag && props.RetainAvailable == 0,
	}
	if v != V5 && int(pk.ReasonCode) < len(returnCodes) {
		c.Reason = returnCodes[pk.ReasonCode]
	} else if c.Reason != Success && !c.Reason.Failed() {
		c.Reason = UnspecifiedError
	}
	return nil
}

// Append appends the packet. If the version has no code for the reason it
// appends nothing, since those versions then close without a CONNACK.
func (c *Connack) Append(b []byte, v Version) []byte {
	pk := packet(CONNACK, v)
	pk.ReasonCode, pk.SessionPresent = byte(c.Reason), c.SessionPresent && v != V31
	if v != V5 {
		code := slices.Index(returnCodes, c.Reason)
		if code < 0 {
			return b
		}
		pk.ReasonCode = byte(code)
	}
	pk.Properties = packets.Properties{
		ReasonString: c.Cause, AssignedClientID: c.AssignedClientID, ReceiveMaximum: c.ReceiveMaximum,
		MaximumPacketSize: c.MaxPacketSize, TopicAliasMaximum: c.TopicAliasMaximum, RetainAvailableFlag: c.NoRetain,
	}
	props := &pk.Properties
	props.ServerKeepAlive, props.ServerKeepAliveFlag = given(c.KeepAlive)
	props.SessionExpiryInterval, props.SessionExpiryIntervalFlag = given(c.SessionExpiry)
	props.MaximumQos, props.MaximumQosFlag = given(c.MaxQoS)
	return encode(b, pk.ConnackEncode)
}

// A Disconnect is a DISCONNECT packet. Its fields are version 5's.
type Disconnect struct {
	Reason        Reason
	Cause         string
	SessionExpiry *uint32 // replaces the CONNECT's
}

// Decode replaces d with the packet in f. mochi's decoder is of no use here: it
// misses a reason that has no properties after it.
func (d *Disconnect) Decode(f Frame, v Version) error {
	*d = Disconnect{}
	s := scan(f, v)
	d.Reason, d.Cause = s.outcome(v, func(p property) {
		if p.id == packets.PropSessionExpiryInterval {
			d.SessionExpiry = new(p.number)
		}
	})
	return s.end()
}

// Append appends the packet.
func (d *Disconnect) Append(b []byte, v Version) []byte {
	pk := packet(DISCONNECT, v)
	pk.ReasonCode, pk.Properties.ReasonString = byte(d.Reason), d.Cause
	pk.Properties.SessionExpiryInterval, pk.Properties.SessionExpiryIntervalFlag = given(d.SessionExpiry)
	return encode(b, pk.DisconnectEncode)
}

func optional[T any](value T, present bool) *T {
	if !present {
		return nil
	}
	return &value
}

func given[T any](p *T) (value T, present bool) {
	if p == nil {
		return value, false
	}
	return *p, true
}
