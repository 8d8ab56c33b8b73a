package rocketmq

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
)

// A Conn is a connection to a name server or a broker. It is safe for concurrent use, but
// the server works on requests in any order.
type Conn struct {
	socket  net.Conn
	opaque  atomic.Int32
	waiting sync.Map // from a request's opaque to its chan *Command
	broken  context.Context
	fail    context.CancelCauseFunc
}

// Dial connects, with TLS unless that is nil.
func Dial(ctx context.Context, addr string, encryption *tls.Config) (*Conn, error) {
	dial := new(net.Dialer).DialContext
	if encryption != nil {
		dial = (&tls.Dialer{Config: encryption}).DialContext
	}
	socket, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket}
	c.broken, c.fail = context.WithCancelCause(context.Background())
	context.AfterFunc(c.broken, func() { socket.Close() })
	go c.read()
	return c, nil
}

func (c *Conn) read() {
	for r := bufio.NewReader(c.socket); ; {
		reply, err := readCommand(r)
		if err != nil {
			c.fail(err)
			return
		}
		if reply.Flag&flagReply == 0 {
			continue // a server's own requests are for consumers and transactions
		}
		if caller, ok := c.waiting.LoadAndDelete(reply.Opaque); ok {
			caller.(chan *Command) <- reply
		}
	}
}

// Call returns the response to a request. After an error the connection is closed.
func (c *Conn) Call(ctx context.Context, request Command) (*Command, error) {
	request.Language, request.Version, request.Opaque = "GO", version, c.opaque.Add(1)
	defer context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })()
	answer := make(chan *Command, 1)
	c.waiting.Store(request.Opaque, answer)
	frame, err := request.encode()
	if err == nil {
		_, err = c.socket.Write(frame) // whole, even among other writers
	}
	if err != nil {
		c.fail(err)
	}
	select {
	case reply := <-answer:
		return reply, nil
	case <-c.broken.Done():
		return nil, c.Err()
	}
}

// Err returns why the connection has ended, or nil if it has not.
func (c *Conn) Err() error { return context.Cause(c.broken) }

// Close ends the connection, and every call on it.
func (c *Conn) Close() { c.fail(net.ErrClosed) }
