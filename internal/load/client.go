package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const version = mqtt.V311

// A Client is a bare MQTT connection, for one goroutine. It never pings.
type Client struct {
	conn     net.Conn
	release  func() bool
	reader   *mqtt.Reader
	deadline time.Time
}

// Connect returns once the server has accepted the client, which lasts until it
// is closed or ctx ends. A persistent client's session outlasts it.
func Connect(ctx context.Context, addr, name string, persistent bool) (*Client, error) {
	return Login{}.connect(ctx, addr, name, persistent)
}

// A Login is how a client gets in. The zero value is anonymous, over plain TCP.
type Login struct {
	User, Password string
	TLS            *tls.Config // which must have its ServerName
}

func (l Login) connect(ctx context.Context, addr, name string, persistent bool) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, release: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	if l.TLS != nil {
		c.conn = tls.Client(conn, l.TLS)
	}
	c.reader = mqtt.NewReader(c.conn, mqtt.MaxPacket)
	request := mqtt.Connect{Version: version, ClientID: name, CleanStart: !persistent, Username: l.User}
	if l.Password != "" {
		request.Password = []byte(l.Password)
	}
	var answer mqtt.Connack
	err = c.ask(request.Append(nil), answer.Decode)
	if err == nil && answer.Reason.Failed() {
		err = fmt.Errorf("the server refused the connection: %v", answer.Reason)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close hangs up.
func (c *Client) Close() {
	c.release()
	_ = c.conn.Close()
}

// Subscribe subscribes at QoS 1. Nothing may be on its way to the client yet.
func (c *Client) Subscribe(filter string) error {
	var answer mqtt.Suback
	request := mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter, QoS: 1}}}
	err := c.ask(request.Append(nil, version), answer.Decode)
	if err == nil && !slices.Equal(answer.Reasons, []mqtt.Reason{1}) {
		err = fmt.Errorf("the server answered the subscription with %v", answer.Reasons)
	}
	return err
}

// Receive lends each message to got and acknowledges it, until the connection ends.
func (c *Client) Receive(got func(*message.Message)) error {
	var p mqtt.Publish
	var acks []byte
	for {
		err := c.read(time.Time{}, func(f mqtt.Frame) error {
			if err := p.Decode(f, version); err != nil {
				return err
			}
			got(&p.Message)
			if p.Message.QoS > 0 {
				acks = mqtt.Ack{Type: mqtt.PUBACK, ID: p.ID}.Append(acks, version)
			}
			return nil
		})
		if err == nil {
			err = c.write(acks)
		}
		acks = acks[:0]
		if err != nil {
			return err
		}
	}
}

func (c *Client) ask(request []byte, decode func(mqtt.Frame, mqtt.Version) error) error {
	if err := c.write(request); err != nil {
		return err
	}
	f, err := c.await(time.Time{})
	if err != nil {
		return err
	}
	return decode(f, version)
}

func (c *Client) write(b []byte) (err error) {
	if len(b) > 0 {
		_, err = c.conn.Write(b)
	}
	return err
}

// read waits for a packet, and visits it and all that came with it.
func (c *Client) read(deadline time.Time, visit func(mqtt.Frame) error) error {
	f, err := c.await(deadline)
	for more := true; more && err == nil; {
		err = visit(f)
		if err == nil {
			f, more, err = c.reader.Next()
		}
	}
	return err
}

func (c *Client) await(deadline time.Time) (mqtt.Frame, error) {
	if !deadline.Equal(c.deadline) {
		c.deadline = deadline
		if err := c.conn.SetReadDeadline(deadline); err != nil {
			return mqtt.Frame{}, err
		}
	}
	return c.reader.Read()
}
