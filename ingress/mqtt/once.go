package mqtt

import (
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"strconv"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// From a QoS 2 message's PUBLISH to its PUBREL, a session that outlives its
// connection has this state key, written in the message's own commit:
//
//	key    the session's prefix, "qos2/", the packet id in decimal
//	value  exchangeVersion, then the digest in 8 little-endian bytes
//
// PUBCOMP waits until its deletion is synced. Otherwise a crash could revive an
// id that the client goes on to use for a new message. The digest covers a client
// that has lost its own state, and uses an id again without releasing it.
const exchangeVersion = 1

// An exchange is a QoS 2 message that is stored and not yet released.
type exchange struct {
	digest  uint64
	counted bool // it was sent on this connection
}

func digest(mountPoint string, m *message.Message) uint64 {
	table := crc64.MakeTable(crc64.ECMA) // built once, by the package
	return crc64.Update(crc64.Checksum(append([]byte(mountPoint+m.Topic), 0), table), table, m.Payload)
}

const exchangePart = "qos2/"

func appendExchange(digest uint64) []byte {
	return binary.LittleEndian.AppendUint64([]byte{exchangeVersion}, digest)
}

// OpenExchange returns the state, under a session's prefix, which says that a QoS 2
// message is stored and not yet released. It is for a session from another broker.
func OpenExchange(id uint16, m *message.Message) (key string, value []byte) {
	return exchangePart + strconv.Itoa(int(id)), appendExchange(digest("", m))
}

func (c *conn) exchangePrefix() string { return c.session.StatePrefix() + exchangePart }

func (c *conn) exchangeKey(id uint16) string { return c.exchangePrefix() + strconv.Itoa(int(id)) }

// loadExchanges reads the exchanges that earlier connections left open.
func (c *conn) loadExchanges() error {
	if c.in.exchanges != nil {
		return nil
	}
	c.in.exchanges = map[uint16]exchange{}
	if !c.session.Resumed() {
		return nil
	}
	// Only what is synced can be read, and the last connection's last commit may not be yet.
	if err := c.server.input.Latest().Wait(c.ctx); err != nil {
		return cannotStore(err)
	}
	prefix := c.exchangePrefix()
	err := c.server.input.Scan(prefix, func(key string, value []byte) error {
		id, err := strconv.ParseUint(key[len(prefix):], 10, 16)
		if err != nil || len(value) != 9 || value[0] != exchangeVersion {
			return fmt.Errorf("%q is not in a format that this version of Sluice reads", key)
		}
		c.in.exchanges[uint16(id)] = exchange{digest: binary.LittleEndian.Uint64(value[1:])}
		return nil
	})
	if err != nil {
		return mqtt.Errorf(mqtt.ImplementationError, "cannot read the session: %v; connect with a clean start", err)
	}
	return nil
}

// stageOnce stages a QoS 2 message, unless it is one that is already stored.
func (c *conn) stageOnce(b *batch, p *mqtt.Publish) error {
	if err := c.loadExchanges(); err != nil {
		return err
	}
	open, known := c.in.exchanges[p.ID]
	if limit := c.server.cfg.ReceiveMaximum; !open.counted && c.version == mqtt.V5 && c.in.unreleased >= limit {
		return mqtt.Errorf(mqtt.ReceiveMaximumExceeded, "more than %d messages are in flight", limit)
	}
	// Before version 5, and over several connections in any, nothing else bounds these keys.
	if !known && !c.transient && len(c.in.exchanges) >= c.server.cfg.ReceiveMaximum && !c.server.input.Room() {
		return mqtt.Errorf(mqtt.QuotaExceeded, "%d QoS 2 messages are not released, and there is no room to remember more; send their PUBRELs", len(c.in.exchanges))
	}
	sum := digest(c.server.cfg.MountPoint, &p.Message)
	if !known || open.digest != sum {
		ack, err := c.add(c.in.publisher, p, mqtt.PUBREC)
		if err != nil {
			return err
		}
		if ack.Reason.Failed() { // which ends the exchange
			b.replies = ack.Append(b.replies, c.version)
			return nil
		}
		if !c.transient {
			c.in.publisher.Put(c.exchangeKey(p.ID), appendExchange(sum))
		}
	}
	if !open.counted {
		c.in.unreleased++
	}
	c.in.exchanges[p.ID] = exchange{digest: sum, counted: true}
	b.replies = mqtt.Ack{Type: mqtt.PUBREC, ID: p.ID}.Append(b.replies, c.version)
	return nil
}

// release stages the end of an exchange, on its PUBREL.
func (c *conn) release(b *batch, f mqtt.Frame) error {
	b.size += 1 + len(f.Body)
	var rel mqtt.Ack
	if err := rel.Decode(f, c.version); err != nil {
		return err
	}
	if err := c.loadExchanges(); err != nil {
		return err
	}
	comp := mqtt.Ack{Type: mqtt.PUBCOMP, ID: rel.ID}
	open, known := c.in.exchanges[rel.ID]
	if open.counted {
		c.in.unreleased--
	}
	if !known {
		comp.Reason = mqtt.PacketIDNotFound
	} else if !c.transient {
		c.in.publisher.Delete(c.exchangeKey(rel.ID))
	}
	delete(c.in.exchanges, rel.ID)
	b.replies = comp.Append(b.replies, c.version)
	return nil
}
