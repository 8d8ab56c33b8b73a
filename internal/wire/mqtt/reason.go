package mqtt

import "fmt"

// A Reason is a reason code of version 5. Packets of the older versions are
// translated to and from it.
type Reason byte

// The reasons that Sluice gives or acts on. In a SUBACK, 0 to 2 are the QoS granted.
const (
	Success                Reason = 0x00
	DisconnectWithWill     Reason = 0x04
	NoSubscriptionExisted  Reason = 0x11
	UnspecifiedError       Reason = 0x80
	MalformedPacket        Reason = 0x81
	ProtocolError          Reason = 0x82
	ImplementationError    Reason = 0x83
	UnsupportedVersion     Reason = 0x84
	ClientIDNotValid       Reason = 0x85
	BadUserNameOrPassword  Reason = 0x86
	NotAuthorized          Reason = 0x87
	ServerUnavailable      Reason = 0x88
	ServerShuttingDown     Reason = 0x8B
	BadAuthMethod          Reason = 0x8C
	KeepAliveTimeout       Reason = 0x8D
	SessionTakenOver       Reason = 0x8E
	TopicFilterInvalid     Reason = 0x8F
	TopicNameInvalid       Reason = 0x90
	PacketIDInUse          Reason = 0x91
	PacketIDNotFound       Reason = 0x92
	ReceiveMaximumExceeded Reason = 0x93
	TopicAliasInvalid      Reason = 0x94
	PacketTooLarge         Reason = 0x95
	MessageRateTooHigh     Reason = 0x96
	QuotaExceeded          Reason = 0x97
	AdministrativeAction   Reason = 0x98
	PayloadFormatInvalid   Reason = 0x99
	RetainNotSupported     Reason = 0x9A
	QoSNotSupported        Reason = 0x9B
	MaximumConnectTime     Reason = 0xA0
)

var reasonNames = map[Reason]string{
	Success: "success", DisconnectWithWill: "disconnect with will", NoSubscriptionExisted: "no such subscription",
	UnspecifiedError: "unspecified error", MalformedPacket: "malformed packet", ProtocolError: "protocol error",
	ImplementationError: "implementation-specific error", UnsupportedVersion: "unsupported protocol version",
	ClientIDNotValid: "client id not valid", BadUserNameOrPassword: "bad user name or password",
	NotAuthorized: "not authorized", ServerUnavailable: "server unavailable", ServerShuttingDown: "server shutting down",
	BadAuthMethod: "bad authentication method", KeepAliveTimeout: "keep-alive timeout",
	SessionTakenOver: "session taken over", TopicFilterInvalid: "topic filter invalid",
	TopicNameInvalid: "topic name invalid", PacketIDInUse: "packet id in use", PacketIDNotFound: "packet id not found",
	ReceiveMaximumExceeded: "receive maximum exceeded", TopicAliasInvalid: "topic alias invalid",
	PacketTooLarge: "packet too large", QuotaExceeded: "quota exceeded", PayloadFormatInvalid: "payload format invalid",
	MessageRateTooHigh: "message rate too high", MaximumConnectTime: "maximum connect time", AdministrativeAction: "administrative action",
	RetainNotSupported: "retain not supported", QoSNotSupported: "QoS not supported",
}

// Failed reports whether the reason is a refusal.
func (r Reason) Failed() bool { return r >= UnspecifiedError }

func (r Reason) String() string {
	if name, ok := reasonNames[r]; ok {
		return fmt.Sprintf("%s (0x%02X)", name, byte(r))
	}
	return fmt.Sprintf("reason 0x%02X", byte(r))
}

// An Error is why a peer is refused: the code for it, and the cause for a person.
type Error struct {
	Reason Reason
	Cause  string
}

func (e *Error) Error() string { return e.Reason.String() + ": " + e.Cause }

// Errorf returns an *Error.
func Errorf(reason Reason, format string, args ...any) error {
	return &Error{reason, fmt.Sprintf(format, args...)}
}
