package mqtt

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// inbound is what a connection knows of the messages that its client publishes.
type inbound struct {
	begun   bool // it has published
	aliases map[uint16]string

	// A stall has these while there is one.
	publisher  *ingress.Publisher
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
	publish  mqtt.Publish
	size     int    // about how many bytes are staged; never zero after a PUBLISH or a PUBREL
	qos0     bool   // all that is staged is messages of QoS 0; otherwise none of it is
	retained []byte // the topics of the staged messages that are retained, each with a NUL
	replies  []byte // owed once those are on disk
	received broker.Tally
	acked    []uint16 // deliveries that the client is done with
}

var spareBatches = sync.Pool{New: func() any { return new(batch) }}

func newBatch() *batch {
	b, _ := spareBatches.Get().(*batch)
	return b
}

// reset readies the batch for more, once what it staged is submitted.
func (b *batch) reset() {
	b.size, b.qos0, b.replies, b.retained = 0, false, b.replies[:0], b.retained[:0]
}

func (b *batch) free() {
	b.reset()
	b.acked, b.received = b.acked[:0], broker.Tally{}
	spareBatches.Put(b)
}

// publish stages a PUBLISH or a PUBREL, or leaves it to the stall.
func (c *conn) publish(b *batch, f mqtt.Frame) (err error) {
	var p *mqtt.Publish
	if f.Type() == mqtt.PUBLISH {
		p = &b.publish
		if err := c.decode(p, f); err != nil {
			return err
		}
		b.received.Publishes++
		b.received.Payloads += len(p.Message.Payload)
	}
	// QoS 0 has batches of its own, which a full lane does not hold up.
	if qos0 := p != nil && p.Message.QoS == 0; qos0 != b.qos0 {
		if err := c.submit(b); err != nil {
			return err
		}
	}
	switch {
	case c.queueBehindStall(f, p):
		return nil
	case p == nil:
		err = c.release(b, f)
	default:
		err = c.stagePublish(b, f)
	}
	if err != nil || !c.due(b) {
		return err
	}
	return c.submit(b)
}

func (c *conn) decode(p *mqtt.Publish, f mqtt.Frame) error {
	if !c.in.begun {
		// Programs subscribe on one connection and, without waiting for the SUBACK,
		// start to publish on another. MQTT promises them nothing, but the runtime
		// wakes readers in the reverse of their packets' order, so let the other go first.
		c.in.begun = true
		runtime.Gosched()
	}
	if err := p.Decode(f, c.version); err != nil {
		return err
	}
	if len(p.SubscriptionIDs) > 0 {
		return mqtt.Errorf(mqtt.ProtocolError, "the PUBLISH has a subscription id, which only a server may send")
	}
	if err := c.server.cfg.checkFlags(&p.Message); err != nil {
		return err
	}
	if p.Alias != 0 {
		if err := c.in.resolve(p); err != nil {
			return err
		}
	}
	p.Message.Origin = c.session.Origin()
	return nil
}

// stagePublish adds b.publish, which came in this frame, to the next submission.
func (c *conn) stagePublish(b *batch, f mqtt.Frame) error {
	p := &b.publish
	b.size, b.qos0 = b.size+1+len(f.Body)+len(c.clientID)+len(c.server.cfg.MountPoint), p.Message.QoS == 0
	if p.Alias != 0 {
		b.size += len(p.Message.Topic)
	}
	if p.Message.Retain {
		b.retained = append(append(b.retained, p.Message.Topic...), 0)
	}
	if p.Message.QoS == 2 {
		return c.stageOnce(b, p)
	}
	ack, err := c.add(c.in.publisher, p, mqtt.PUBACK)
	if err == nil && p.Message.QoS == 1 {
		b.replies = ack.Append(b.replies, c.version)
	}
	return err
}

// add stages a message, and returns its ack. A message that is refused ends the
// connection, unless the ack can say so or there is none to withhold, or the config
// has it dropped.
func (c *conn) add(publisher *ingress.Publisher, p *mqtt.Publish, reply mqtt.Type) (mqtt.Ack, error) {
	ack := mqtt.Ack{Type: reply, ID: p.ID}
	err := c.server.cfg.checkPayload(&p.Message)
	topic := p.Message.Topic
	p.Message.Topic = c.server.cfg.MountPoint + topic
	if err == nil {
		err = publisher.Add(&p.Message)
	}
	if err != nil {
		publisher.TurnAway(p.Message)
	}
	p.Message.Topic = topic
	drop := c.server.cfg.DropRefused
	switch {
	case err == nil:
		return ack, nil
	case errors.Is(err, broker.ErrLimit):
		ack.Reason, drop = mqtt.QuotaExceeded, false
	case errors.Is(err, errPayloadSize):
		ack.Reason = mqtt.PacketTooLarge
	case errors.Is(err, ingress.ErrForbidden):
		// A Mosquitto bridge reports its state whatever its rights, and could never stay connected.
		ack.Reason, drop = mqtt.NotAuthorized, drop || broker.IsBridgeState(p.Message.Topic)
	default:
		return ack, mqtt.Errorf(mqtt.TopicNameInvalid, "%v", err)
	}
	if c.version != mqtt.V5 && p.Message.QoS > 0 && !drop {
		return ack, c.refusal(err, ack.Reason)
	}
	c.server.input.Refused(err, "client", c.clientID)
	if !c.quiet {
		ack.Cause = c.explain(err.Error())
	}
	return ack, nil
}

var errPayloadSize = errors.New("the payload is larger than the listener's max_payload")

func (c *Protocol) checkPayload(m *message.Message) error {
	if c.MaxPayload > 0 && int64(len(m.Payload)) > int64(c.MaxPayload) {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", errPayloadSize, len(m.Payload), c.MaxPayload)
	}
	return nil
}

// checkFlags returns why a message's QoS or retain flag ends its connection.
func (c *Protocol) checkFlags(m *message.Message) error {
	switch {
	case m.QoS > c.maxQoS():
		return mqtt.Errorf(mqtt.QoSNotSupported, "the QoS is %d, and the listener's max_qos is %d", m.QoS, c.maxQoS())
	case m.Retain && c.RefuseRetained:
		return mqtt.Errorf(mqtt.RetainNotSupported, "this listener takes no retained message")
	}
	return nil
}

// resolve sets or looks up the packet's topic alias.
func (in *inbound) resolve(p *mqtt.Publish) error {
	topic, known := in.aliases[p.Alias]
	switch m := &p.Message; {
	case p.Alias > maxAliases:
		return mqtt.Errorf(mqtt.TopicAliasInvalid, "the topic alias is %d; the limit is %d", p.Alias, maxAliases)
	case m.Topic == "" && !known:
		return mqtt.Errorf(mqtt.ProtocolError, "the topic alias %d has not been set on this connection", p.Alias)
	case m.Topic != "" && m.Topic != topic:
		if in.aliases == nil {
			in.aliases = map[uint16]string{}
		}
		in.aliases[p.Alias] = strings.Clone(m.Topic)
	}
	p.Message.Topic = in.aliases[p.Alias]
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
		c.reply(receipt, b.replies)
	case errors.Is(err, ingress.ErrFull):
		c.startStall(b)
	default:
		return cannotStore(err)
	}
	b.reset()
	return nil
}

func cannotStore(err error) error {
	return mqtt.Errorf(mqtt.ImplementationError, "cannot store: %v", err)
}
