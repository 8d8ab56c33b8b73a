package ingress

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
)

// enter counts a connection toward limits.max_connections, or reports its refusal.
func (d *Input) enter(from net.Addr) error {
	m := d.gate.opts.Memory
	if m.connections.Add(1) <= m.maxConnections {
		return nil
	}
	m.connections.Add(-1)
	err := fmt.Errorf("the gateway has %d connections; raise limits.max_connections", m.maxConnections)
	d.Refused(err, "address", from.String())
	return err
}

func (d *Input) leave() { d.gate.opts.Memory.connections.Add(-1) }

// Enter is Limit for a QUIC connection, which counts until its context ends.
func (d *Input) Enter(ctx context.Context, from net.Addr) error {
	err := d.enter(from)
	if err == nil {
		context.AfterFunc(ctx, d.leave)
	}
	return err
}

// Limit makes a plain TCP listener close, unread, each connection that is one too many
// for the gateway. Any other counts until it is closed.
func (d *Input) Limit(tcp net.Listener) net.Listener { return limitedListener{tcp, d} }

type limitedListener struct {
	net.Listener
	input *Input
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.input.enter(conn.RemoteAddr()) == nil {
			return &countedConn{TCPConn: conn.(*net.TCPConn), input: l.input}, nil
		}
		_ = conn.Close()
	}
}

// A countedConn keeps all of TCP's methods, which socket.Raw and half-closing need.
type countedConn struct {
	*net.TCPConn
	input  *Input
	closed atomic.Bool
}

func (c *countedConn) Close() error {
	if !c.closed.Swap(true) {
		c.input.leave()
	}
	return c.TCPConn.Close()
}
