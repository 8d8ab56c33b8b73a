package mqtt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/budget"
	"sluice/internal/wire/mqtt"
)

const (
	// flushTime is how long a connection that is ending has to get its replies.
	flushTime = 3 * time.Second
	// lingerTime is how long it then has to hang up first. Closing a socket that
	// has unread bytes resets it, and the peer could lose our last packets.
	lingerTime = time.Second
	// maxOwed is how many bytes of replies may wait before reading stops.
	maxOwed = 64 << 10
)

var (
	errGoodbye   = errors.New("the client disconnected")
	errShutdown  = mqtt.Errorf(mqtt.ServerShuttingDown, "Sluice is stopping")
	errTakenOver = mqtt.Errorf(mqtt.SessionTakenOver, "another connection has the same client id")
)

// A conn is one client's connection.
type conn struct {
	// These do not change once the handshake is done.
	server    *Server
	net       net.Conn
	ctx       context.Context // ends when the connection is to end, and says why
	cancel    context.CancelCauseFunc
	replies   *ingress.Replies
	principal *ingress.Principal
	session   *broker.Conn
	clientID  string
	version   mqtt.Version
	transient bool // the session ends with the connection
	quiet     bool // the client wants no reason string that it can refuse
	bridge    bool // the client is a broker, and must not get its own messages back
	maxPacket int  // the largest that the client takes

	// The reading goroutine owns these.
	reader *mqtt.Reader
	memory budget.Reservation // for the packet that is arriving, until that is in the buffer
	stall  *stall
	in     inbound

	holdsTurn bool // counts against Server.turns

	ending   sync.Once
	attached sync.WaitGroup // done once the session is given back
	out      outbound
	pulse    pulse
}

// ServeConn serves one client until it leaves or ctx ends, and closes nc. The
// deadlines of nc must behave as TCP's do.
func (s *Server) ServeConn(ctx context.Context, nc net.Conn) {
	open := s.connections.Add(1)
	defer s.connections.Add(-1)
	if most := s.cfg.MaxConnections; most > 0 && open > int64(most) {
		s.input.Refused(fmt.Errorf("the listener has %d connections; raise its max_connections", most), "address", nc.RemoteAddr().String())
		_ = nc.Close()
		return
	}
	c := &conn{server: s, net: nc, reader: mqtt.NewReader(nc, min(int(s.cfg.MaxPacket), maxConnect)), maxPacket: mqtt.MaxPacket}
	defer s.input.Connected()()
	s.broker.Traffic().Sockets.Add(1)
	flushing, stopFlushing := context.WithCancel(context.Background())
	defer stopFlushing()
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	s.input.Reserve(c.ctx, &c.memory, func(err error) { c.end(mqtt.Errorf(mqtt.QuotaExceeded, "%v", err)) })
	c.reader.Buffer.Charge(&c.memory)
	c.replies = ingress.NewReplies(flushing, nc, c.end)
	_ = nc.SetDeadline(time.Now().Add(s.cfg.ConnectTimeout))
	defer context.AfterFunc(ctx, func() { c.end(errShutdown) })()

	// The handshake needs a deep stack, which this goroutine would keep while idle.
	c.attached.Add(1)
	var handshake sync.WaitGroup
	handshake.Go(c.handshake)
	handshake.Wait()
	if c.session != nil {
		c.end(c.read())
		c.detach()
	}
	c.reader.Buffer.Release()
	if c.principal != nil {
		c.principal.Ended(plainCause(context.Cause(c.ctx)))
		c.principal.Close()
	}
	c.attached.Done()
	c.close()
}

// plainCause words the end of a connection for its client's story.
func plainCause(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New("the client hung up without a DISCONNECT")
	}
	return cause
}

// reply queues packets, to be sent once the receipt is good.
func (c *conn) reply(receipt ingress.Receipt, packets []byte) {
	c.countSent(packets, 0)
	c.replies.After(receipt, packets)
}

// write sends packets now. Of their bytes, so many are payloads.
func (c *conn) write(packets []byte, payloads int) error {
	c.countSent(packets, payloads)
	_, err := c.replies.Write(packets)
	return err
}

func (c *conn) countSent(packets []byte, payloads int) {
	sent := broker.Tally{Bytes: len(packets), Payloads: payloads}
	for ; len(packets) > 0; sent.Packets++ {
		_, size, _, _ := mqtt.Cut(packets, len(packets)) // they are our own, and whole
		packets = packets[size:]
	}
	c.server.broker.Traffic().Sent.Add(sent)
}

// end tells the connection to end. It does not block, and the first cause stands.
func (c *conn) end(cause error) {
	c.ending.Do(func() {
		c.cancel(cause)
		_ = c.net.SetReadDeadline(time.Now())
		_ = c.net.SetWriteDeadline(time.Now().Add(flushTime))
	})
}

// read handles packets until the connection is to end.
func (c *conn) read() error {
	for c.ctx.Err() == nil {
		if err := c.consumeInTurn(); err != nil {
			return err
		}
		if c.stall != nil || c.replies.Owed() > maxOwed {
			if err := c.pause(); err != nil {
				return err
			}
		}
		if err := c.reader.Fill(); err != nil {
			return err
		}
		c.pulse.heard.Store(true)
	}
	return nil
}

// leaveMemoryToStall keeps a packet's memory reserved for as long as the packet waits
// in a stall that cannot borrow it.
func (c *conn) leaveMemoryToStall() {
	s := c.stall
	if s == nil || s.queue.affordable() || s.queue.isRefusing() {
		return
	}
	release := c.reader.Buffer.Detach()
	go func() {
		<-s.done
		release()
	}()
}

// consume handles the packets of one read, and submits their messages together.
// Those before a bad packet still count.
func (c *conn) consume() error {
	b := newBatch()
	defer b.free()
	f, ok, err := c.reader.Next()
	if ok && c.memory.Size() > 0 {
		defer c.leaveMemoryToStall()
	}
	for ok {
		b.received.Packets++
		b.received.Bytes += f.Size()
		if err = c.handle(b, f); err != nil {
			break
		}
		f, ok, err = c.reader.Next()
	}
	c.server.broker.Traffic().Received.Add(b.received)
	if len(b.acked) > 0 {
		c.session.Ack(b.acked...)
	}
	if submitErr := c.submit(b); submitErr != nil {
		return submitErr
	}
	return err
}

func (c *conn) handle(b *batch, f mqtt.Frame) error {
	switch f.Type() {
	case mqtt.PUBLISH, mqtt.PUBREL:
		return c.publish(b, f)
	case mqtt.PUBACK, mqtt.PUBREC, mqtt.PUBCOMP:
		return c.acknowledged(b, f)
	case mqtt.SUBSCRIBE, mqtt.UNSUBSCRIBE:
		c.endTurn() // a subscription waits for more than the next commit
		if err := c.submit(b); err != nil || c.queueBehindStall(f, nil) {
			return err
		}
		return c.changeSubscriptions(f)
	case mqtt.PINGREQ:
		if err := f.CheckPing(); err != nil {
			return err
		}
		c.pong()
		return nil
	case mqtt.PINGRESP: // out of place, and harmless
		return nil
	case mqtt.DISCONNECT:
		return c.disconnected(f)
	default:
		return mqtt.Errorf(mqtt.ProtocolError, "a connected client must not send a %v", f.Type())
	}
}

func (c *conn) disconnected(f mqtt.Frame) error {
	var d mqtt.Disconnect
	if err := d.Decode(f, c.version); err != nil {
		return err
	}
	if d.SessionExpiry != nil {
		if c.transient && *d.SessionExpiry != 0 {
			return mqtt.Errorf(mqtt.ProtocolError, "the DISCONNECT has a session expiry, but the CONNECT had none")
		}
		c.session.SetExpiry(expiry(*d.SessionExpiry))
	}
	if d.Reason == mqtt.Success {
		c.session.DropWill()
	}
	return errGoodbye
}

// detach gives the session back, once nothing more can be submitted under it.
func (c *conn) detach() {
	_ = c.net.SetWriteDeadline(time.Now().Add(flushTime)) // the handshake may have lifted end's
	c.stopPulse()
	if c.stall != nil {
		<-c.stall.done
	}
	if errors.Is(context.Cause(c.ctx), ingress.ErrRevoked) {
		c.session.DropWill() // it was checked under rules that no longer hold
	}
	c.session.Close()
}

// close sends what is owed and then why the connection ends, and closes it.
func (c *conn) close() {
	defer c.net.Close()
	cause := context.Cause(c.ctx)
	c.log(cause)
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	c.out.lock() // no delivery may follow a DISCONNECT
	defer c.out.unlock()
	if pongs := c.out.appendPongs(nil); len(pongs) > 0 {
		c.reply(ingress.Receipt{}, pongs)
	}
	refusal, refused := errors.AsType[*mqtt.Error](cause)
	if c.replies.Wait(ctx, 0) != nil && c.replies.Owed() > 0 || !refused {
		return
	}
	_ = c.net.SetDeadline(time.Now().Add(lingerTime))
	var last []byte
	if c.session == nil && c.version != 0 {
		last = (&mqtt.Connack{Reason: refusal.Reason, Cause: c.explain(refusal.Cause)}).Append(nil, c.version)
	} else if c.version == mqtt.V5 {
		last = (&mqtt.Disconnect{Reason: refusal.Reason, Cause: c.explain(refusal.Cause)}).Append(nil, c.version)
	}
	if len(last) > 0 {
		_ = c.write(last, 0)
	}
	if half, ok := c.net.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, c.net)
	}
}

// explain returns a cause as a reason string, if it surely fits the client's limit.
func (c *conn) explain(cause string) string {
	const framing = 16
	if len(cause)+framing > min(c.maxPacket, 1024) {
		return ""
	}
	return cause
}

func (c *conn) log(cause error) {
	who := []any{"client", fmt.Sprintf("%.200s", c.clientID), "address", c.net.RemoteAddr().String()}
	switch refusal, ok := errors.AsType[*mqtt.Error](cause); {
	case !ok || refusal.Reason == mqtt.ServerShuttingDown:
		c.server.input.Log.Debug("disconnected", append(who, "cause", cause)...)
	case refusal.Reason == mqtt.SessionTakenOver || refusal.Reason == mqtt.KeepAliveTimeout:
		c.server.input.Log.Info("disconnected", append(who, "cause", cause)...)
	default:
		c.server.input.Refused(cause, who...)
	}
}
