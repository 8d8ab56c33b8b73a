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
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/socket"
)

const (
	clientWindow   = 1024      // the most packets that await an answer
	clientBacklog  = 256 << 10 // Publish waits while this much is unwritten
	connectTimeout = 15 * time.Second

	// writeStep is the most bytes in one write, so that a slow line shows its progress.
	writeStep = 32 << 10
	// slowestLine, in bytes a second, is how slowly a packet that has been written may still
	// be crossing. The answers to pings wait behind it.
	slowestLine = 1 << 10
)

// A Dialer says how to connect to a broker.
type Dialer struct {
	Address string
	TLS     *tls.Config       // nil is plain TCP
	Renew   func(*tls.Config) // updates a copy of TLS before each dial; may be nil
	Connect Connect           // its KeepAlive must not be zero

	// After is the last connection of the same session, or nil. Packet ids go on from where
	// it stopped, which leaves its unanswered ones free for Republish.
	After *Client

	// Receive is called for each message in turn, and nothing more is read until it
	// returns. It borrows p, and must see that Ack is called, then or later.
	Receive func(c *Client, p *Publish)
}

// A Client is one connection to a broker. It never reconnects or sends a packet
// again by itself. It ends when the broker has been silent for one and a half keep-alives,
// and for as long again as the unanswered packets could take on a slow line. It is safe
// for concurrent use.
type Client struct {
	Version Version
	Connack Connack

	conn      net.Conn
	session   int // the same for connections that resume one another
	asBridge  bool
	keepAlive time.Duration
	window    chan struct{} // holds a token for each unanswered PUBLISH
	written   chan struct{} // has a token when the backlog may have shrunk
	unwritten chan struct{} // has a token when it may have grown
	done      chan struct{}
	progress  atomic.Uint64

	mu         sync.Mutex // guards all below
	out        []byte
	tickets    map[uint16]*Ticket
	unanswered int // the bytes of the tickets' packets
	lastID     uint16
	published  AckPlace // counts the PUBLISHes
	denied     AckPlace // of the last that was denied, unless the broker has gone on since
	unread     AckPlace // once the connection has ended, where the broker had stopped reading
	leaving    bool     // a DISCONNECT is in out
	err        error
}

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
	c.tickets, c.unread = map[uint16]*Ticket{}, neverSent
	if last := d.After; last != nil {
		last.mu.Lock()
		c.lastID = last.lastID
		last.mu.Unlock()
		c.session = last.session
	}
	if !c.Connack.SessionPresent {
		c.session++
	}
	go func() { c.Abort(c.read(r, d.Receive)) }()
	go c.write()
	return c, nil
}

// ErrHungUp is in the error of a connection that the broker has ended without a word.
var ErrHungUp = errors.New("the broker hung up")

// errNoConnack is how some brokers refuse a version that they do not speak.
var errNoConnack = errors.New("the broker hung up without answering CONNECT; check the port, and whether it needs TLS or version 3.1.1")

func (c *Client) logIn(r *Reader, connect Connect) error {
	if _, err := c.conn.Write(connect.Append(nil)); err != nil {
		return err
	}
	f, err := r.Read()
	switch {
	case errors.Is(err, io.EOF):
		return errNoConnack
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
			if err := c.fill(r); err != nil {
				return err
			}
		case f.Type() == PUBLISH:
			err = p.Decode(f, c.Version)
			if err == nil && receive != nil {
				c.noteLife()
				receive(c, &p)
			}
		case f.Type() == DISCONNECT:
			var bye Disconnect
			_ = bye.Decode(f, c.Version) // it is leaving either way
			return refusal("to go on", max(bye.Reason, UnspecifiedError), bye.Cause)
		default:
			err = c.answer(f)
		}
		if err != nil {
			// Not wrapped: an *Error here is ours about the broker, not its refusal.
			return errors.New("reading from the broker: " + err.Error())
		}
	}
}

// fill waits for the broker's next bytes.
func (c *Client) fill(r *Reader) error {
	if r.need > writeStep {
		c.progress.Add(1)
	}
	for began := time.Now(); ; {
		_ = c.conn.SetReadDeadline(time.Now().Add(c.keepAlive / 2)) // if that fails, so does the read
		err := r.Fill()
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return hungUp(err)
		}
		c.mu.Lock()
		patience := c.keepAlive*3/2 + time.Duration(c.unanswered/slowestLine)*time.Second
		c.mu.Unlock()
		if time.Since(began) >= patience {
			return fmt.Errorf("the broker has been silent for %v", patience)
		}
	}
}

// hungUp tells the broker's ending of a connection from a failure of the line.
func hungUp(err error) error {
	if socket.HungUp(err) {
		return ErrHungUp
	}
	return err
}

// Progress rises while a large packet is crossing, in either direction. Answers wait behind
// such a packet, so their absence says nothing then.
func (c *Client) Progress() uint64 { return c.progress.Load() }

func (c *Client) answer(f Frame) error {
	switch f.Type() {
	case PINGRESP:
		c.noteLife()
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
	t := c.tickets[id]
	if t == nil {
		return
	}
	for i := 0; err == nil && i < min(len(t.filters), len(reasons)); i++ {
		if reasons[i].Failed() {
			err = refusal(fmt.Sprintf("the subscription to %q", t.filters[i]), reasons[i], "")
		}
	}
	delete(c.tickets, id)
	c.unanswered -= t.size
	t.err, t.answered = err, true
	close(t.done)
	if t.filters == nil {
		<-c.window
	}
	if t.filters == nil && reasonOf(err) == NotAuthorized {
		c.denied = t.place
	} else if t.place >= c.denied {
		c.denied = 0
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
		for step := range slices.Chunk(out, writeStep) {
			if _, err := c.conn.Write(step); err != nil {
				// The reader may be about to learn why the broker hung up.
				time.AfterFunc(time.Second, func() { c.Abort(hungUp(err)) })
				return
			}
			if len(step) == writeStep {
				c.progress.Add(1)
			}
		}
	}
}

func (c *Client) send(ack Ack) AckPlace {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leaving || c.err != nil {
		return neverSent
	}
	c.out = ack.Append(c.out, c.Version)
	signal(c.unwritten)
	return c.published
}

// awaitRoom waits until the backlog, and for a message that is answered the window, has room.
func (c *Client) awaitRoom(ctx context.Context, answered bool) error {
	for c.backlog() >= clientBacklog {
		select {
		case <-c.written:
		case <-c.done:
			return c.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	signal(c.written) // others may be waiting too
	if !answered {
		return nil
	}
	select {
	case c.window <- struct{}{}:
		return nil
	case <-c.done:
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// track gives a ticket a packet id: its own if it has one that is free. The caller holds mu.
func (c *Client) track(t *Ticket) {
	for t.id == 0 || c.tickets[t.id] != nil {
		c.lastID++
		t.id = c.lastID
	}
	c.tickets[t.id] = t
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
	return c.Republish(ctx, m, nil)
}

// Republish is Publish for a message whose last ticket, if it has one, is Lost. If the broker
// has resumed the session, the message keeps its packet id and is marked as a duplicate.
func (c *Client) Republish(ctx context.Context, m *message.Message, lost *Ticket) (*Ticket, error) {
	if err := c.awaitRoom(ctx, m.QoS > 0); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	c.published++
	t, before := &Ticket{done: make(chan struct{}), place: c.published}, len(c.out)
	resumed := lost != nil && c.Connack.SessionPresent
	if resumed {
		t.id = lost.id
	}
	if m.QoS > 0 {
		c.track(t)
	}
	c.out = (&Publish{Message: *m, ID: t.id, Dup: resumed && t.id == lost.id}).Append(c.out, c.Version)
	if m.QoS > 0 {
		t.size = len(c.out) - before
		c.unanswered += t.size
	} else {
		t.answered = true
		close(t.done)
	}
	signal(c.unwritten)
	return t, nil
}

// Subscribe queues a SUBSCRIBE, whose ticket is good once the broker has granted all of it.
func (c *Client) Subscribe(subs ...Subscription) *Ticket {
	t := &Ticket{done: make(chan struct{}), filters: make([]string, len(subs))}
	for i := range subs {
		t.filters[i] = subs[i].Filter
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		t.err = c.err
		close(t.done)
		return t
	}
	c.track(t)
	c.out = (&Subscribe{ID: t.id, Subscriptions: subs}).Append(c.out, c.Version)
	signal(c.unwritten)
	return t
}

// Ack tells the broker that a message which was received at this QoS is taken.
func (c *Client) Ack(qos byte, id uint16) AckPlace {
	switch qos {
	case 1:
		return c.send(Ack{Type: PUBACK, ID: id})
	case 2:
		return c.send(Ack{Type: PUBREC, ID: id})
	default:
		return neverSent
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

// Abort ends the connection at once, with no goodbye.
func (c *Client) Abort(err error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	c.err, c.unread = err, c.firstUnread(err)
	for _, t := range c.tickets {
		t.err, t.alone = err, len(c.window) == 1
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
	err = c.err
	if !c.leaving {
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
	c.Abort(net.ErrClosed)
	return err
}
