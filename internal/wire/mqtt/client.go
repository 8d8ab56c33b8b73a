package mqtt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"sluice/internal/message"
)

const (
	clientWindow   = 1024      // the most packets that await an answer
	clientBacklog  = 256 << 10 // Publish waits while this much is unwritten
	connectTimeout = 15 * time.Second
)

// A Dialer says how to connect to a broker.
type Dialer struct {
	Address string
	TLS     *tls.Config       // nil is plain TCP
	Renew   func(*tls.Config) // updates a copy of TLS before each dial; may be nil
	Connect Connect           // its KeepAlive must not be zero

	// Receive is called for each message in turn, and nothing more is read until it
	// returns. It borrows p, and must see that Ack is called, then or later.
	Receive func(c *Client, p *Publish)
}

// A Client is one connection to a broker. It never reconnects or sends a packet
// again, and ends when the broker is silent for one and a half keep-alives. It is
// safe for concurrent use.
type Client struct {
	Version Version
	Connack Connack

	conn      net.Conn
	asBridge  bool
	keepAlive time.Duration
	window    chan struct{} // holds a token for each ticket
	written   chan struct{} // has a token when the backlog may have shrunk
	unwritten chan struct{} // has a token when it may have grown
	done      chan struct{}

	mu      sync.Mutex // guards all below
	out     []byte
	tickets map[uint16]*Ticket
	lastID  uint16
	leaving bool // a DISCONNECT is in out
	err     error
}

// A Ticket is the broker's answer to one packet, to come.
type Ticket struct {
	done    chan struct{}
	err     error
	alone   bool
	reasons []Reason
}

// Wait returns nil once the broker has taken the packet. If it refused it, or hung
// up with a reason, the error is an *Error.
func (t *Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Failed reports, without waiting, whether Wait is known to give an error.
func (t *Ticket) Failed() bool {
	select {
	case <-t.done:
		return t.err != nil
	default:
		return false
	}
}

// Culprit reports whether the error that Wait gave can only be about this packet.
func (t *Ticket) Culprit() bool { return t.alone }

// Dial connects and logs in. A refusal is an *Error.
func (d Dialer) Dial(ctx context.Context) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", d.Address)
	if err != nil {
		return nil, err
	}
	raw := conn
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	if d.TLS != nil {
		secure := d.TLS.Clone()
		if d.Renew != nil {
			d.Renew(secure)
		}
		host, _, _ := net.SplitHostPort(d.Address) // it was just dialed
		secure.ServerName = cmp.Or(secure.ServerName, host)
		conn = tls.Client(conn, secure)
	}
	c := &Client{Version: d.Connect.Version, asBridge: d.Connect.Bridge, conn: conn}
	r := NewReader(conn, cmp.Or(int(d.Connect.MaxPacketSize), MaxPacket))
	err = c.logIn(r, d.Connect)
	if !stop() {
		err = fmt.Errorf("no answer to CONNECT: %w", ctx.Err())
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	seconds := d.Connect.KeepAlive
	if set := c.Connack.KeepAlive; set != nil && *set > 0 {
		seconds = min(seconds, *set)
	}
	c.keepAlive = time.Duration(seconds) * time.Second
	c.window = make(chan struct{}, min(cmp.Or(int(c.Connack.ReceiveMaximum), clientWindow), clientWindow))
	c.written, c.unwritten, c.done = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	c.tickets = map[uint16]*Ticket{}
	go func() { c.fail(c.read(r, d.Receive)) }()
	go c.write()
	return c, nil
}

// errHungUp is how some brokers refuse a version that they do not speak.
var errHungUp = errors.New("the broker hung up without answering CONNECT; check the port, and whether it needs TLS or version 3.1.1")

func (c *Client) logIn(r *Reader, connect Connect) error {
	if _, err := c.conn.Write(connect.Append(nil)); err != nil {
		return err
	}
	f, err := r.Read()
	switch {
	case errors.Is(err, io.EOF):
		return errHungUp
	case err != nil:
		return err
	case f.Type() != CONNACK:
		return errors.New("what answered is not an MQTT broker; check the port")
	}
	if err := c.Connack.Decode(f, c.Version); err != nil {
		return err
	}
	if c.Connack.Reason.Failed() {
		return refusal("the connection", c.Connack.Reason, c.Connack.Cause)
	}
	return nil
}

func refusal(what string, reason Reason, cause string) error {
	if cause != "" {
		return Errorf(reason, "the broker refused %s: %v: %q", what, reason, cause)
	}
	return Errorf(reason, "the broker refused %s: %v", what, reason)
}

func (c *Client) read(r *Reader, receive func(*Client, *Publish)) error {
	var p Publish
	for {
		f, ok, err := r.Next()
		switch {
		case err != nil:
		case !ok:
			_ = c.conn.SetReadDeadline(time.Now().Add(c.keepAlive * 3 / 2))
			err = r.Fill()
		case f.Type() == PUBLISH:
			if err = p.Decode(f, c.Version); err == nil && receive != nil {
				receive(c, &p)
			}
		case f.Type() == DISCONNECT:
			var bye Disconnect
			_ = bye.Decode(f, c.Version) // it is leaving either way
			return refusal("to go on", max(bye.Reason, UnspecifiedError), bye.Cause)
		default:
			err = c.answer(f)
		}
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("the broker has been silent for %v", c.keepAlive*3/2)
		case errors.Is(err, io.EOF):
			return errors.New("the broker hung up")
		case err != nil:
			// Not wrapped: an *Error here is ours about the broker, not its refusal.
			return errors.New("reading from the broker: " + err.Error())
		}
	}
}

func (c *Client) answer(f Frame) error {
	switch f.Type() {
	case PINGRESP:
		return nil
	case SUBACK:
		var ack Suback
		err := ack.Decode(f, c.Version)
		c.redeem(ack.ID, ack.Reasons, err)
		return err
	case PUBACK, PUBREC, PUBREL, PUBCOMP:
	default:
		return fmt.Errorf("a client is never sent %v", f.Type())
	}
	var ack Ack
	switch err := ack.Decode(f, c.Version); {
	case err != nil:
		return err
	case ack.Type == PUBREL:
		c.send(Ack{Type: PUBCOMP, ID: ack.ID})
	case ack.Reason.Failed():
		c.redeem(ack.ID, nil, refusal("the message", ack.Reason, ack.Cause))
	case ack.Type == PUBREC:
		c.send(Ack{Type: PUBREL, ID: ack.ID})
	default:
		c.redeem(ack.ID, nil, nil)
	}
	return nil
}

func (c *Client) redeem(id uint16, reasons []Reason, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tickets[id]; t != nil {
		delete(c.tickets, id)
		t.reasons, t.err, t.alone = reasons, err, true
		close(t.done)
		<-c.window
	}
}

func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// write sends all that has gathered in one call, and pings twice a keep-alive:
// the answers are how a silent line is noticed.
func (c *Client) write() {
	ping := time.NewTicker(c.keepAlive / 2)
	defer ping.Stop()
	var out []byte
	for {
		pinging := false
		select {
		case <-c.done:
			return
		case <-ping.C:
			pinging = true
		case <-c.unwritten:
		}
		c.mu.Lock()
		if pinging && !c.leaving {
			c.out = AppendPing(c.out, PINGREQ)
		}
		out, c.out = c.out, out[:0]
		c.mu.Unlock()
		signal(c.written)
		if _, err := c.conn.Write(out); err != nil {
			// The reader may be about to learn why the broker hung up.
			time.AfterFunc(time.Second, func() { c.fail(err) })
			return
		}
	}
}

func (c *Client) send(ack Ack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.leaving {
		c.out = ack.Append(c.out, c.Version)
		signal(c.unwritten)
	}
}

// request queues a packet, once the window and the backlog have room for it.
func (c *Client) request(ctx context.Context, answered bool, packet func(b []byte, id uint16) []byte) (*Ticket, error) {
	t := &Ticket{done: make(chan struct{})}
	for c.backlog() >= clientBacklog {
		select {
		case <-c.written:
		case <-c.done:
			return nil, c.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	signal(c.written) // others may be waiting too
	if !answered {
		close(t.done)
	} else {
		select {
		case c.window <- struct{}{}:
		case <-c.done:
			return nil, c.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	if answered {
		for c.lastID++; c.lastID == 0 || c.tickets[c.lastID] != nil; {
			c.lastID++
		}
		c.tickets[c.lastID] = t
	}
	c.out = packet(c.out, c.lastID)
	signal(c.unwritten)
	return t, nil
}

func (c *Client) backlog() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.out)
}

// Check returns an *Error for a message that the broker has said is too large for it.
func (c *Client) Check(m *message.Message) error {
	bare := Publish{Message: *m}
	bare.Message.Payload = nil
	head, _, _, err := Cut(bare.Append(nil, c.Version), MaxPacket)
	body := len(head.Body) + len(m.Payload)
	limit := int(min(cmp.Or(c.Connack.MaxPacketSize, MaxPacket), MaxPacket))
	if size := 1 + varintSize(body) + body; err != nil || size > limit {
		return Errorf(PacketTooLarge, "the message needs a packet of %d bytes, and the broker takes at most %d", size, limit)
	}
	return nil
}

// Publish queues a message behind those before it. At QoS 0 its ticket is good at once.
func (c *Client) Publish(ctx context.Context, m *message.Message) (*Ticket, error) {
	return c.request(ctx, m.QoS > 0, func(b []byte, id uint16) []byte {
		return (&Publish{Message: *m, ID: id}).Append(b, c.Version)
	})
}

// Subscribe returns once the broker has granted all the subscriptions.
func (c *Client) Subscribe(ctx context.Context, subs ...Subscription) error {
	t, err := c.request(ctx, true, func(b []byte, id uint16) []byte {
		return (&Subscribe{ID: id, Subscriptions: subs}).Append(b, c.Version)
	})
	if err == nil {
		err = t.Wait(ctx)
	}
	for i := 0; err == nil && i < min(len(subs), len(t.reasons)); i++ {
		if t.reasons[i].Failed() {
			err = refusal(fmt.Sprintf("the subscription to %q", subs[i].Filter), t.reasons[i], "")
		}
	}
	return err
}

// Ack tells the broker that a message which was received at this QoS is taken.
func (c *Client) Ack(qos byte, id uint16) {
	switch qos {
	case 1:
		c.send(Ack{Type: PUBACK, ID: id})
	case 2:
		c.send(Ack{Type: PUBREC, ID: id})
	}
}

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil if it has not.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Client) fail(err error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	c.err = err
	for _, t := range c.tickets {
		t.err, t.alone = err, len(c.tickets) == 1
		close(t.done)
	}
	c.tickets = nil
	close(c.done)
	c.mu.Unlock()
	_ = c.conn.Close()
}

// Disconnect says goodbye behind all that is queued, and waits for the broker to
// hang up, which shows that it has read it all. The connection ends either way.
func (c *Client) Disconnect(ctx context.Context) (err error) {
	c.mu.Lock()
	if err = c.err; !c.leaving {
		c.out, c.leaving = new(Disconnect).Append(c.out, c.Version), true
	}
	c.mu.Unlock()
	signal(c.unwritten)
	select {
	case <-c.done:
		if refused := new(Error); errors.As(c.Err(), &refused) {
			err = refused
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.fail(net.ErrClosed)
	return err
}
