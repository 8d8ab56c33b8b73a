package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"sluice/internal/wire/mqtt"
)

const (
	keepAlive = 10 * time.Second
	pingAfter = 4 * time.Second
	giveUp    = 8 * time.Second // with nothing heard
)

// A role is what a client does with its session.
type role interface {
	// resume starts a connection, on which the server has or has not kept the session.
	resume(kept bool)
	// act sends what is due, and returns when to be asked again.
	act() (next time.Time, finished bool)
	handle(mqtt.Frame) error
}

// A client keeps a persistent MQTT session with an edge, and is one goroutine.
type client struct {
	*world
	edge    *site
	name    string
	tenant  string
	rng     *rand.Rand
	version mqtt.Version

	connections int
	disk        int    // which of the edge's its last connection reached
	out         []byte // not yet written
}

func (w *world) newClient(edge *site, name string) client {
	return client{world: w, edge: edge, name: edge.name + "-" + name, rng: w.fork(), version: pick(w.rng, mqtt.V311, mqtt.V5)}
}

func (c *client) address() string {
	if c.tenant != "" {
		return c.edge.tenantAddress()
	}
	return c.edge.address()
}

func (c *client) run(r role) {
	for {
		conn, err := c.network.dial(c.ctx, nil, route{"devices", c.address()})
		if err == nil {
			stop := context.AfterFunc(c.ctx, func() { _ = conn.Close() })
			err = c.converse(conn, r)
			stop()
			_ = conn.Close()
		}
		if err == nil || !sleep(c.ctx, upTo(c.rng, time.Second)) {
			return
		}
	}
}

func (c *client) converse(conn *conn, r role) error {
	reader := mqtt.NewReader(conn, mqtt.MaxPacket)
	c.out = (&mqtt.Connect{
		Version: c.version, ClientID: c.name, KeepAlive: uint16(keepAlive.Seconds()), SessionExpiry: mqtt.NeverExpires,
	}).Append(nil)
	connected, heard, pinged := false, time.Now(), time.Now()
	for {
		due := heard.Add(giveUp)
		if connected {
			next, finished := r.act()
			if finished {
				return nil
			}
			if time.Since(pinged) >= pingAfter {
				c.out, pinged = mqtt.AppendPing(c.out, mqtt.PINGREQ), time.Now()
			}
			due = pinged.Add(pingAfter)
			if !next.IsZero() && next.Before(due) {
				due = next
			}
		}
		if _, err := conn.Write(c.out); err != nil {
			return err
		}
		c.out = c.out[:0]
		_ = conn.SetReadDeadline(due) // it cannot fail
		f, err := reader.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) && time.Since(heard) < giveUp {
			continue
		} else if err != nil {
			return err
		}
		heard = time.Now()
		switch f.Type() {
		case mqtt.PINGRESP:
		case mqtt.DISCONNECT:
			return errors.New("the server said goodbye")
		case mqtt.CONNACK:
			connected, err = true, c.connected(f, conn.peer.owner.disk, r)
		default:
			if err = r.handle(f); err != nil {
				c.violatef("%s cannot take a %v: %v", c.name, f.Type(), err)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *client) connected(f mqtt.Frame, disk int, r role) error {
	var answer mqtt.Connack
	if err := answer.Decode(f, c.version); err != nil || answer.Reason.Failed() {
		return errors.Join(err, errors.New("refused"))
	}
	if !answer.SessionPresent && c.connections > 0 && disk == c.disk {
		c.violatef("%s has lost its session", c.name)
	}
	c.connections, c.disk = c.connections+1, disk
	c.notef("%s has its connection %d", c.name, c.connections)
	r.resume(answer.SessionPresent)
	return nil
}

func (c *client) reply(t mqtt.Type, id uint16) {
	c.out = mqtt.Ack{Type: t, ID: id}.Append(c.out, c.version)
}
