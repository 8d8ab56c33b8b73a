package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const (
	packetIDs   = math.MaxUint16
	redialAfter = 20 * time.Millisecond
)

var errProtocol = errors.New("the server broke the protocol")

// A device is one goroutine, which writes all that its window allows and then
// reads all the acks that have come. Others read only its two counters until it ends.
type device struct {
	fleet    *Fleet
	name     string
	start    time.Time
	stopping <-chan struct{}

	// The numbers of the oldest message not complete, the oldest not acknowledged,
	// and the next to send. The first two differ only at QoS 2.
	completed, acked, next int
	abandoned              []span
	err                    error

	acks, connections atomic.Int64

	publish mqtt.Publish
	out     []byte
}

func packetID(seq int) uint16 { return uint16(seq%packetIDs + 1) }

func (d *device) run(ctx context.Context) error {
	d.publish.Message = message.Message{Topic: d.fleet.Topic + "/" + d.name + "/data", QoS: 1}
	if d.fleet.QoS2 {
		d.publish.Message.QoS = 2
	}
	for !d.finished() {
		c, err := d.fleet.Login.connect(ctx, d.fleet.Addr, d.name, d.fleet.QoS2)
		if err == nil {
			d.connections.Add(1)
			err = d.converse(ctx, c)
			c.Close()
		}
		if err == nil || errors.Is(err, errProtocol) {
			return err
		}
		if !d.fleet.QoS2 && d.acked < d.next {
			d.abandoned = append(d.abandoned, span{d.acked, d.next})
			d.completed, d.acked = d.next, d.next
		}
		select {
		case <-time.After(redialAfter):
		case <-ctx.Done():
			return fmt.Errorf("cut short, last by: %w", err)
		}
	}
	return nil
}

// exhausted reports whether the device will make no more messages.
func (d *device) exhausted() bool {
	select {
	case <-d.stopping:
		return true
	default:
		return d.fleet.Count > 0 && d.next >= d.fleet.Count
	}
}

func (d *device) finished() bool { return d.completed == d.next && d.exhausted() }

func (d *device) converse(ctx context.Context, c *Client) error {
	d.out = d.out[:0]
	for seq := d.completed; seq < d.next; seq++ {
		if seq < d.acked {
			d.out = mqtt.Ack{Type: mqtt.PUBREL, ID: packetID(seq)}.Append(d.out, version)
		} else {
			d.stage(seq, true)
		}
	}
	for !d.finished() {
		due := d.fill()
		if err := c.write(d.out); err != nil {
			return err
		}
		d.out = d.out[:0]
		if d.completed < d.next {
			if err := c.read(due, d.answered); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			continue
		}
		select {
		case <-time.After(time.Until(due)):
		case <-d.stopping:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// fill stages new messages. If the rate is what stops it, it says until when.
func (d *device) fill() (due time.Time) {
	for d.next-d.completed < d.fleet.InFlight && !d.exhausted() {
		if rate := d.fleet.Rate; rate > 0 {
			if at := d.start.Add(time.Duration(float64(d.next) / rate * float64(time.Second))); time.Until(at) > 0 {
				return at
			}
		}
		d.stage(d.next, false)
		d.next++
	}
	return time.Time{}
}

func (d *device) stage(seq int, again bool) {
	p := &d.publish
	p.ID, p.Dup = packetID(seq), again
	if d.fleet.Retain {
		p.Message.Topic, p.Message.Retain = fmt.Sprintf("%s/%s/data/%09d", d.fleet.Topic, d.name, seq), true
	}
	p.Message.Payload = AppendPayload(p.Message.Payload[:0], d.name, seq, d.fleet.Size)
	d.out = p.Append(d.out, version)
}

// answered holds the server to MQTT's rule that acks come in the order of their messages.
func (d *device) answered(f mqtt.Frame) error {
	if f.Type() == mqtt.PINGRESP { // which Sluice sends unasked while it pushes back
		return nil
	}
	var ack mqtt.Ack
	if t := f.Type(); t != mqtt.PUBACK && t != mqtt.PUBREC && t != mqtt.PUBCOMP || ack.Decode(f, version) != nil {
		return fmt.Errorf("%w with an unasked or malformed %v", errProtocol, t)
	}
	oldest := d.acked < d.next && ack.ID == packetID(d.acked)
	switch {
	case ack.Type == mqtt.PUBACK && oldest && !d.fleet.QoS2:
		d.completed++
	case ack.Type == mqtt.PUBREC && oldest && d.fleet.QoS2:
		d.out = mqtt.Ack{Type: mqtt.PUBREL, ID: ack.ID}.Append(d.out, version)
	case ack.Type == mqtt.PUBCOMP && d.completed < d.acked && ack.ID == packetID(d.completed):
		d.completed++
		return nil
	default:
		return fmt.Errorf("%w with a %v for packet %d, out of turn", errProtocol, ack.Type, ack.ID)
	}
	d.acked++
	d.acks.Add(1)
	return nil
}
