package mqtt

import (
	"errors"
	"fmt"
	"slices"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/wire/mqtt"
)

// changeSubscriptions answers a SUBSCRIBE or an UNSUBSCRIBE. Deliveries wait
// meanwhile, so that a subscription's messages follow its SUBACK.
func (c *conn) changeSubscriptions(f mqtt.Frame) error {
	change := c.subscribe
	if f.Type() == mqtt.UNSUBSCRIBE {
		change = c.unsubscribe
	}
	ack := new(mqtt.Suback)
	c.out.lock()
	defer c.out.unlock()
	if err := change(f, ack); err != nil {
		return err
	}
	return c.write(ack.Append(nil, c.version), 0)
}

func (c *conn) subscribe(f mqtt.Frame, ack *mqtt.Suback) error {
	var p mqtt.Subscribe
	if err := p.Decode(f, c.version); err != nil {
		return err
	}
	var wanted []broker.Subscription
	for _, s := range p.Subscriptions {
		if s.Filter == "" {
			return errEmptyFilter
		}
		if _, shared := mqtt.CutShare(s.Filter); shared && s.NoLocal {
			return mqtt.Errorf(mqtt.ProtocolError, "a shared subscription cannot be no-local")
		}
		if !c.server.refuses(s.Filter) {
			wanted = append(wanted, broker.Subscription{
				Filter: s.Filter, QoS: min(s.QoS, c.server.cfg.maxQoS()), NoLocal: s.NoLocal || c.bridge,
				RetainAsPublished: s.RetainAsPublished || c.bridge, RetainHandling: s.RetainHandling, ID: p.SubscriptionID,
			})
		}
	}
	refusals, err := c.session.Subscribe(c.ctx, wanted...)
	if err != nil {
		return cannotStore(err)
	}
	*ack = mqtt.Suback{Type: mqtt.SUBACK, ID: p.ID}
	logged := false
	for _, s := range p.Subscriptions {
		refusal := errRefusedFilter
		if !c.server.refuses(s.Filter) {
			refusal, refusals = refusals[0], refusals[1:]
		}
		ack.Reasons = append(ack.Reasons, subscribeReason(min(s.QoS, c.server.cfg.maxQoS()), refusal))
		if refusal != nil && !logged {
			logged = true
			c.server.input.Refused(refusal, "client", c.clientID, "filter", fmt.Sprintf("%.200s", s.Filter))
			if !c.quiet && len(p.Subscriptions) == 1 {
				ack.Cause = c.explain(refusal.Error())
			}
		}
	}
	return nil
}

var (
	errRefusedFilter = errors.New("the filter is listed in refuse_filters")
	errEmptyFilter   = mqtt.Errorf(mqtt.MalformedPacket, "a filter must have at least one character")
)

func (s *Server) refuses(filter string) bool {
	plain, _ := mqtt.CutShare(filter)
	return slices.Contains(s.cfg.RefuseFilters, plain)
}

func subscribeReason(qos byte, refusal error) mqtt.Reason {
	switch {
	case refusal == nil:
		return mqtt.Reason(qos)
	case errors.Is(refusal, broker.ErrFilter):
		return mqtt.TopicFilterInvalid
	case errors.Is(refusal, ingress.ErrForbidden):
		return mqtt.NotAuthorized
	case errors.Is(refusal, broker.ErrLimit):
		return mqtt.QuotaExceeded
	default:
		return mqtt.UnspecifiedError
	}
}

func (c *conn) unsubscribe(f mqtt.Frame, ack *mqtt.Suback) error {
	var p mqtt.Unsubscribe
	if err := p.Decode(f, c.version); err != nil {
		return err
	}
	if slices.Contains(p.Filters, "") {
		return errEmptyFilter
	}
	existed, err := c.session.Unsubscribe(c.ctx, p.Filters...)
	if err != nil {
		return cannotStore(err)
	}
	*ack = mqtt.Suback{Type: mqtt.UNSUBACK, ID: p.ID, Reasons: make([]mqtt.Reason, len(existed))}
	for i := range existed {
		if !existed[i] {
			ack.Reasons[i] = mqtt.NoSubscriptionExisted
		}
	}
	return nil
}
