package mqtt

import (
	"errors"
	"runtime"
	"strings"
	"sync"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/wire/mqtt"
)

// inbound is what a connection knows of the messages that its client publishes.
type inbound struct {
	publisher  *ingress.Publisher
	begun      bool // it has published
	aliases    map[uint16]string
	exchanges  map[uint16]exchange // nil until the first packet of QoS 2
	unreleased int                 // how many of them count against this connection
}

// maxBatch is the size at which messages are submitted before their read is used
// up. Each is stored with its topic and its client's id, so with a long one of
// either, a few bytes on the wire are many in memory.
const maxBatch = 256 << 10

func (c *conn) due(b *batch) bool { return b.size >= maxBatch || c.in.publisher.Due() }

// A batch is the working memory for the packets of one read.
type batch struct {
	publish mqtt.Publish
	size    int      // about how many bytes are staged; never zero after a PUBLISH or a PUBREL
	replies []byte   // owed once those are on disk
	acked   []uint16 // deliveries that the client is done with
}

var spareBatches = sync.Pool{New: func() any { return new(batch) }}

func newBatch() *batch {
	b, _ := spareBatches.Get().(*batch)
	return b
}

func (b *batch) free() {
	b.size, b.replies, b.acked = 0, b.replies[:0], b.acked[:0]
	spareBatches.Put(b)
}

// stage adds a PUBLISH or a PUBREL to the next submission.
func (c *conn) stage(b *batch, f mqtt.Frame) error {
	b.size += 1 + len(f.Body) + len(c.clientID)
	if f.Type() == mqtt.PUBREL {
		return c.release(b, f)
	}
	if !c.in.begun {
		// Programs subscribe on one connection and, without waiting for the SUBACK,
		// start to publish on another. MQTT promises them nothing, but the runtime
		// wakes readers in the reverse of their packets' order, so let the other go first.
		c.in.begun = true
		runtime.Gosched()
	}
	p := &b.publish
	if err := p.Decode(f, c.version); err != nil {
		return err
	}
	if len(p.SubscriptionIDs) > 0 {
		return mqtt.Errorf(mqtt.ProtocolError, "the PUBLISH has a subscription id, which only a server may send")
	}
	if p.Alias != 0 {
		if err := c.in.resolve(p); err != nil {
			return err
		}
		b.size += len(p.Message.Topic)
	}
	p.Message.Origin = c.session.Origin()
	if p.Message.QoS == 2 {
		return c.stageOnce(b, p)
	}
	ack, err := c.add(p, mqtt.PUBACK)
	if err == nil && p.Message.QoS == 1 {
		b.replies = ack.Append(b.replies, c.version)
	}
	return err
}

// add stages a message, and returns its ack. A message that is refused ends the
// connection, unless the ack can say so or there is none to withhold.
func (c *conn) add(p *mqtt.Publish, reply mqtt.Type) (mqtt.Ack, error) {
	ack := mqtt.Ack{Type: reply, ID: p.ID}
	err := c.in.publisher.Add(&p.Message)
	switch {
	case err == nil:
		return ack, nil
	case errors.Is(err, broker.ErrLimit):
		ack.Reason = mqtt.QuotaExceeded
	case errors.Is(err, ingress.ErrForbidden):
		ack.Reason = mqtt.NotAuthorized
	default:
		return ack, mqtt.Errorf(mqtt.TopicNameInvalid, "%v", err)
	}
	if c.version != mqtt.V5 && p.Message.QoS > 0 {
		return ack, c.refusal(err, ack.Reason)
	}
	if c.server.input.Refused(err, "client", c.clientID); !c.quiet {
		ack.Cause = c.explain(err.Error())
	}
	return ack, nil
}

// resolve sets or looks up the packet's topic alias.
func (in *inbound) resolve(p *mqtt.Publish) error {
	topic, known := in.aliases[p.Alias]
	switch m := &p.Message; {
	case p.Alias > maxAliases:
		return mqtt.Errorf(mqtt.TopicAliasInvalid, "the topic alias is %d; the limit is %d", p.Alias, maxAliases)
	case m.Topic == "" && !known:
		return mqtt.Errorf(mqtt.ProtocolError, "the topic alias %d has not been set on this connection", p.Alias)
	case m.Topic == "":
		m.Topic = topic
	case m.Topic != topic:
		if in.aliases == nil {
			in.aliases = map[uint16]string{}
		}
		in.aliases[p.Alias] = strings.Clone(m.Topic)
	}
	return nil
}

// submit hands what is staged to the buffer, or to a stall if that is full.
func (c *conn) submit(b *batch) error {
	if b.size == 0 {
		return nil
	}
	receipt, err := c.in.publisher.TrySubmit(c.ctx)
	switch {
	case err == nil:
		c.replies.After(receipt, b.replies)
	case errors.Is(err, ingress.ErrFull):
		c.startStall(b.replies)
	default:
		return cannotStore(err)
	}
	b.size, b.replies = 0, b.replies[:0]
	return nil
}

func cannotStore(err error) error {
	return mqtt.Errorf(mqtt.ImplementationError, "cannot store: %v", err)
}
