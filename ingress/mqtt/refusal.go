package mqtt

import (
	"sluice/ingress"
	"sluice/internal/wire/mqtt"
)

// reasons are MQTT's terms for the gate's refusals.
var reasons = map[error]mqtt.Reason{
	ingress.ErrNoCredentials: mqtt.NotAuthorized,
	ingress.ErrCredentials:   mqtt.BadUserNameOrPassword,
	ingress.ErrExpired:       mqtt.MaximumConnectTime,
	ingress.ErrDisconnected:  mqtt.AdministrativeAction,
	ingress.ErrRevoked:       mqtt.NotAuthorized,
	ingress.ErrForbidden:     mqtt.NotAuthorized,
	ingress.ErrQuota:         mqtt.QuotaExceeded,
	ingress.ErrBusy:          mqtt.ServerUnavailable,
}

// refusal gives err a reason: that of the gate's refusal if it is one, or else this.
func (c *conn) refusal(err error, reason mqtt.Reason) error {
	if known, ok := reasons[ingress.Refusal(err)]; ok {
		reason = known
	}
	if reason == mqtt.QuotaExceeded && c.version != mqtt.V5 {
		reason = mqtt.ServerUnavailable
	}
	return &reasoned{&mqtt.Error{Reason: reason, Cause: err.Error()}, err}
}

// A reasoned error is both what the client is told and what that came of.
type reasoned struct {
	told  *mqtt.Error
	cause error
}

func (e *reasoned) Error() string   { return e.told.Error() }
func (e *reasoned) Unwrap() []error { return []error{e.told, e.cause} }
