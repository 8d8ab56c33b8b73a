package stomp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"sluice/ingress"
	"sluice/internal/budget"
	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

// A conn is one client. The goroutine that handles its frames owns every field; those that
// deliver and beat use only replies and what does not change after CONNECT. Once the client
// has been pushed back, another goroutine owns reader and memory, and shares what mu guards.
type conn struct {
	*Server
	socket  net.Conn
	reader  wire.Reader
	replies *ingress.Replies

	life context.Context // ends when nothing more can be written
	stop func(error)     // ends the reading, from any goroutine

	session  string
	clientID string        // from CONNECT, which durable subscriptions belong to
	deadline time.Time     // for CONNECT
	patience time.Duration // how long the client may be silent; zero is for ever
	beats    sync.WaitGroup

	principal *ingress.Principal // nil until CONNECT
	memory    budget.Reservation // for the frame that is arriving, and for open transactions
	publisher *ingress.Publisher // nil until CONNECT
	names     names
	message   message.Message
	staged    bool            // the publisher has something to submit
	stored    ingress.Receipt // of the last Submit that wrote, whether or not a frame asked for one
	receipts  []byte          // the RECEIPT frames not yet handed to replies

	subscriptions map[string]*subscription // by the client's id
	lastSerial    uint64

	mu       sync.Mutex
	serials  map[uint64]*subscription
	unsynced map[*subscription]bool // those with ACKs that may not be on disk

	ahead   *ingress.ReadAhead[*wire.Frame] // nil until the client is pushed back
	reading sync.WaitGroup

	transactions      map[string]*transaction
	uncommitted       int
	transactionMemory *budget.Reservation // memory, until the client is pushed back
	reserved          int                 // the part of that which is for the uncommitted
}

var (
	errDisconnect = errors.New("the connection has ended") // by DISCONNECT, or with no way to send an ERROR
	errStopping   = errors.New("the gateway is stopping; connect again")
)

// A frameError is a fault in one frame, whose receipt header the ERROR names.
type frameError struct {
	error
	receipt string
}

func faultIn(f *wire.Frame, err error) error {
	return &frameError{err, strings.Clone(f.Get("receipt"))}
}

// ServeConn serves one connection until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, socket net.Conn) {
	defer s.input.Connected()()
	defer socket.Close()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	reading, stop := context.WithCancelCause(life)
	defer stop(nil)
	defer context.AfterFunc(life, func() { _ = socket.Close() })()
	defer context.AfterFunc(reading, func() { _ = socket.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(ctx, func() {
		stop(errStopping)
		time.AfterFunc(closeGrace, end)
	})()

	c := &conn{Server: s, socket: socket, reader: wire.Reader{MaxBody: min(s.maxMessage, ingress.SmallPacket)}, life: life, stop: stop}
	c.replies = ingress.NewReplies(life, timedWriter{socket}, func(err error) { stop(fmt.Errorf("%w: %w", errDisconnect, err)); end() })
	s.input.Reserve(reading, &c.memory, stop)
	c.reader.Buffer.Charge(&c.memory)
	c.transactionMemory = &c.memory
	err := c.read(reading)
	if cause := context.Cause(reading); cause != nil {
		err = cause
	}
	if c.ahead != nil {
		stop(err)
		c.reading.Wait()
		c.ahead.Release()
		c.transactionMemory.Release()
	}
	c.transactions = nil
	c.reader.Buffer.Release()
	c.memory.Release()
	c.finish(err)
	end()
	c.beats.Wait()
}

type timedWriter struct{ net.Conn }

func (w timedWriter) Write(p []byte) (int, error) {
	if err := w.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return w.Conn.Write(p)
}

// read handles frames until it has a reason to stop. All the frames of one read
// are submitted together, and it reads on while they go to disk.
func (c *conn) read(ctx context.Context) error {
	c.deadline = time.Now().Add(connectTimeout)
	_ = c.socket.SetWriteDeadline(c.deadline) // for TLS's handshake; a closed socket fails the read too
	for f := new(wire.Frame); ; {
		if err := c.endRun(ctx, c.handleArrived(ctx, f)); err != nil {
			return err
		}
		if c.ahead != nil {
			return c.catchUp(ctx)
		}
		clear(f.Headers[:cap(f.Headers)]) // to let go of the read buffer, which a large frame may have grown
		if err := c.fill(ctx); err != nil {
			return err
		}
	}
}

// handleArrived handles the frames that have been read, until the client is pushed back.
func (c *conn) handleArrived(ctx context.Context, f *wire.Frame) error {
	for c.ahead == nil {
		ok, err := c.reader.Next(f)
		if err != nil {
			return faultIn(f, err)
		} else if !ok {
			return nil
		}
		if err := c.handle(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

// endRun submits a run of frames, which a fault may have cut short, and returns when more may be handled.
func (c *conn) endRun(ctx context.Context, fault error) error {
	if err := cmp.Or(c.flush(ctx), fault); err != nil {
		return err
	}
	clear(c.message.Headers[:cap(c.message.Headers)])
	c.message = message.Message{Headers: c.message.Headers}
	if err := c.reserveUncommitted(); err != nil {
		return err
	}
	return c.replies.Wait(ctx, maxOwed)
}

func (c *conn) fill(ctx context.Context) error {
	if err := c.reader.Reserve(); err != nil {
		return err
	}
	var deadline time.Time
	if c.patience > 0 {
		deadline = time.Now().Add(c.patience)
	} else if c.publisher == nil {
		deadline = c.deadline
	}
	_ = c.socket.SetReadDeadline(deadline) // a closed socket fails the read too
	if ctx.Err() != nil {                  // its deadline may just have been undone
		return ctx.Err()
	}
	switch err := c.reader.Fill(c.socket); {
	case err == nil:
		return nil
	case !errors.Is(err, os.ErrDeadlineExceeded):
		if secure, ok := c.socket.(*tls.Conn); ok && !secure.ConnectionState().HandshakeComplete && !errors.Is(err, io.EOF) {
			c.input.Refused(err, "address", c.socket.RemoteAddr().String())
		}
		return fmt.Errorf("%w: %w", errDisconnect, err)
	case c.publisher == nil:
		return fmt.Errorf("no CONNECT frame came within %v", connectTimeout)
	}
	return fmt.Errorf("no heart-beat came for %v", c.patience)
}

func (c *conn) handle(ctx context.Context, f *wire.Frame) error {
	if f.Command == wire.Subscribe || f.Command == wire.Commit {
		detach(f) // it is still needed after a flush
	}
	if err := c.perform(ctx, f); err != nil {
		return faultIn(f, err)
	}
	if f.Command == wire.Disconnect {
		return errDisconnect
	}
	if c.publisher.Due() {
		return c.flush(ctx)
	}
	return nil
}

func (c *conn) perform(ctx context.Context, f *wire.Frame) (err error) {
	if c.publisher == nil {
		return c.connect(ctx, f)
	}
	if f.Command != wire.Send && hasBody(f) {
		return fmt.Errorf("%s cannot have a body", f.Command)
	}
	switch f.Command {
	case wire.Send:
		err = c.send(ctx, f)
	case wire.Subscribe:
		err = c.subscribe(ctx, f)
	case wire.Unsubscribe:
		err = c.unsubscribe(ctx, f)
	case wire.Ack, wire.Nack:
		err = c.acknowledge(f)
	case wire.Begin:
		err = c.begin(f)
	case wire.Commit:
		err = c.commit(ctx, f)
	case wire.Abort:
		_, err = c.take(f)
	case wire.Disconnect:
	default:
		err = fmt.Errorf("a client that is connected cannot send %s", f.Command)
	}
	if err != nil {
		return err
	}
	if id, ok := f.Lookup("receipt"); ok {
		c.receipts = wire.AppendEnd(c.reader.Version.AppendHeader(wire.AppendCommand(c.receipts, wire.Receipt), "receipt-id", id))
	}
	return nil
}

func hasBody(f *wire.Frame) bool { return strings.TrimSpace(message.Borrow(f.Body)) != "" }

func (c *conn) send(ctx context.Context, f *wire.Frame) error {
	if err := c.names.read(f, &c.message); err != nil {
		return err
	}
	if err := c.expectReplies(ctx, &c.message); err != nil {
		return err
	}
	if name, ok := f.Lookup("transaction"); ok {
		return c.addToTransaction(name, func(t *transaction) { t.add(&c.message) })
	}
	if err := c.publisher.Add(&c.message); err != nil {
		return err
	}
	c.staged = true
	return nil
}

// flush submits what is staged, and queues the receipts behind it.
func (c *conn) flush(ctx context.Context) error {
	if !c.staged && len(c.receipts) == 0 {
		return nil
	}
	receipts := c.receipts
	c.receipts = c.receipts[:0]
	if c.staged {
		c.staged = false
		stored, err := c.submit(ctx)
		if err != nil {
			return err
		}
		// A RECEIPT covers all earlier frames, and a batch that wrote nothing is ready at once.
		if !stored.Ready() {
			c.stored = stored
		}
	}
	if len(receipts) > 0 {
		if err := c.syncAcks(ctx); err != nil {
			return err
		}
	}
	c.replies.After(c.stored, receipts)
	return nil
}

// finish ends the subscriptions, and sends what is owed and then the fault, if any.
func (c *conn) finish(cause error) {
	for _, sub := range c.subscriptions {
		c.end(sub)
	}
	if c.principal != nil {
		c.principal.Ended(cause)
		c.principal.Close()
	}
	if !errors.Is(cause, errDisconnect) {
		if !errors.Is(cause, errStopping) {
			c.input.Refused(cause, "address", c.socket.RemoteAddr().String())
		}
		c.replies.After(ingress.Receipt{}, c.errorFrame(cause))
	}
	// A client that has gone gives no sign of it, and a sync route can take days.
	ctx, cancel := context.WithTimeout(c.life, writeTimeout)
	defer cancel()
	if c.replies.Wait(ctx, 0) != nil {
		return
	}
	// To close with bytes unread is to send a reset, which can overtake the last frame.
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

func (c *conn) errorFrame(cause error) []byte {
	v := c.reader.Version
	b := v.AppendHeader(wire.AppendCommand(nil, wire.Error), "message", cause.Error())
	if fault, ok := errors.AsType[*frameError](cause); ok {
		if fault.receipt != "" {
			b = v.AppendHeader(b, "receipt-id", fault.receipt)
		}
		if errors.Is(fault.error, errVersion) {
			b = v.AppendHeader(b, "version", "1.0,1.1,1.2")
		}
	}
	return wire.AppendBody(v.AppendHeader(b, message.HeaderContentType, "text/plain"), []byte(cause.Error()))
}
