package mqtt

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/wire/mqtt"
)

// writeSize is how many bytes of deliveries are gathered for one write.
const writeSize = 64 << 10

var errTooLarge = errors.New("a message was not delivered, as it is above the subscriber's maximum packet size")

// outbound is what a connection knows of the messages that it sends its client.
type outbound struct {
	wakes atomic.Int32 // not zero while deliver is running
	pongs atomic.Int32 // PINGRESPs to send
	run   func()       // deliver, made once so that starting it does not allocate

	turn       chan struct{} // a lock, held from fetching deliveries to writing them
	aliases    map[string]uint16
	maxAliases int
}

func (o *outbound) lock()   { o.turn <- struct{}{} }
func (o *outbound) unlock() { <-o.turn }

// A round is the working memory for writing one Fetch's deliveries. A connection has
// none while it waits in Fetch, as thousands may at once.
type round struct {
	publish  mqtt.Publish
	bytes    []byte
	payloads int // how many of those are payloads
}

var spareRounds = sync.Pool{New: func() any { return new(round) }}

var spareDeliveries = sync.Pool{New: func() any { return new([]broker.Delivery) }}

func (p *round) free() {
	if cap(p.bytes) <= 4*writeSize {
		p.publish, p.bytes, p.payloads = mqtt.Publish{}, p.bytes[:0], 0
		spareRounds.Put(p)
	}
}

// wake has deliver look for work. It does not block.
func (c *conn) wake() {
	if c.out.wakes.Add(1) == 1 {
		go c.out.run()
	}
}

func (c *conn) pong() {
	c.out.pongs.Add(1)
	c.wake()
}

func (o *outbound) appendPongs(b []byte) []byte {
	for range min(o.pongs.Swap(0), writeSize) {
		b = mqtt.AppendPing(b, mqtt.PINGRESP)
	}
	return b
}

// deliver writes until there is nothing left to write.
func (c *conn) deliver() {
	fetched, _ := spareDeliveries.Get().(*[]broker.Delivery)
	defer spareDeliveries.Put(fetched)
	for wakes := c.out.wakes.Load(); wakes != 0; wakes = c.out.wakes.Add(-wakes) {
		for more := true; more; {
			var err error
			more, err = c.deliverSome(fetched)
			if err != nil {
				c.end(err)
				return // with wakes above zero, so that it never runs again
			}
		}
	}
}

func (c *conn) deliverSome(fetched *[]broker.Delivery) (more bool, err error) {
	c.out.lock()
	defer c.out.unlock()
	if err := c.ctx.Err(); err != nil {
		return false, err
	}
	deliveries, err := c.session.Fetch(c.ctx, (*fetched)[:0])
	if err != nil {
		return false, err
	}
	*fetched = deliveries
	defer clear(deliveries)
	p, _ := spareRounds.Get().(*round)
	defer p.free()
	p.bytes = c.out.appendPongs(p.bytes)
	for i := range deliveries {
		c.pack(p, &deliveries[i])
		if len(p.bytes) >= writeSize {
			if err := c.send(p); err != nil {
				return false, err
			}
		}
	}
	return len(deliveries) > 0, c.send(p)
}

func (c *conn) send(p *round) (err error) {
	if len(p.bytes) > 0 {
		err = c.write(p.bytes, p.payloads)
		p.bytes, p.payloads = p.bytes[:0], 0
	}
	return err
}

// pack appends a delivery's packet to the round.
func (c *conn) pack(p *round, d *broker.Delivery) {
	if d.Release {
		p.bytes = mqtt.Ack{Type: mqtt.PUBREL, ID: d.ID}.Append(p.bytes, c.version)
		return
	}
	out, m, topic := &p.publish, &p.publish.Message, d.Message.Topic
	*m = *d.Message
	m.QoS, m.Retain, out.ID, out.Dup, out.SubscriptionIDs = d.QoS, d.Retain, d.ID, d.Dup, d.SubscriptionIDs
	if m.TTL > 0 {
		m.TTL = max(m.Remaining(c.server.input.Now()), time.Second)
	}
	out.Alias = c.out.aliases[topic]
	if out.Alias != 0 {
		m.Topic = ""
	} else if len(c.out.aliases) < c.out.maxAliases {
		out.Alias = uint16(len(c.out.aliases) + 1)
	}
	start := len(p.bytes)
	p.payloads += len(m.Payload)
	p.bytes = out.Append(p.bytes, c.version)
	switch size := len(p.bytes) - start; {
	case size > c.maxPacket:
		// MQTT has the server go on as if the message had been delivered.
		p.bytes, p.payloads = p.bytes[:start], p.payloads-len(m.Payload)
		if d.QoS > 0 {
			c.session.Ack(d.ID)
		}
		c.server.input.Refused(errTooLarge, "client", c.clientID, "topic", topic, "bytes", size, "limit", c.maxPacket)
	case out.Alias != 0 && m.Topic != "":
		if c.out.aliases == nil {
			c.out.aliases = map[string]uint16{}
		}
		c.out.aliases[strings.Clone(topic)] = out.Alias
	}
}

// acknowledged handles the client's PUBACK, PUBREC or PUBCOMP.
func (c *conn) acknowledged(b *batch, f mqtt.Frame) error {
	var ack mqtt.Ack
	if err := ack.Decode(f, c.version); err != nil {
		return err
	}
	if ack.Type != mqtt.PUBREC || ack.Reason.Failed() {
		b.acked = append(b.acked, ack.ID)
		return nil
	}
	known, err := c.session.Received(ack.ID)
	if err != nil {
		return mqtt.Errorf(mqtt.ProtocolError, "the PUBREC is for %d, which was sent at QoS 1; answer that with PUBACK", ack.ID)
	}
	if !known {
		rel := mqtt.Ack{Type: mqtt.PUBREL, ID: ack.ID, Reason: mqtt.PacketIDNotFound}
		c.reply(ingress.Receipt{}, rel.Append(nil, c.version))
	}
	return nil
}
