package ingress

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/access"
)

// handshakes is the process's, as the processors are.
var handshakes = access.NewTurns()

// unseenTurn is the length of a turn whose end cannot be seen, as over QUIC.
const unseenTurn = 5 * time.Millisecond

// PaceHandshakes makes a listener's handshakes take turns at their costly part, so
// that a storm of them leaves processors for the clients that are connected. A turn
// lasts from a ClientHello to its answer, so a slow client cannot hold one.
func PaceHandshakes(secure *tls.Config) {
	next := secure.GetConfigForClient
	secure.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if err := handshakes.Take(hello.Context()); err != nil {
			return nil, err
		}
		give := sync.OnceFunc(handshakes.Give)
		if conn, ok := hello.Conn.(*pacedConn); ok {
			conn.endTurn.Store(&give)
			context.AfterFunc(hello.Context(), give)
		} else {
			time.AfterFunc(unseenTurn, give)
		}
		if next == nil {
			return nil, nil
		}
		return next(hello)
	}
}

// listenTLS is tls.NewListener with paced handshakes.
func listenTLS(l net.Listener, secure *tls.Config) net.Listener {
	PaceHandshakes(secure)
	return tls.NewListener(Paced(l), secure)
}

// Paced lets PaceHandshakes see when the turn of each of l's connections is over.
func Paced(l net.Listener) net.Listener { return pacedListener{l} }

type pacedListener struct{ net.Listener }

func (l pacedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &pacedConn{Conn: conn}, nil
}

type pacedConn struct {
	net.Conn
	endTurn atomic.Pointer[func()]
}

// NetConn returns the connection under c.
func (c *pacedConn) NetConn() net.Conn { return c.Conn }

func (c *pacedConn) Write(b []byte) (int, error) {
	if end := c.endTurn.Swap(nil); end != nil {
		(*end)()
	}
	return c.Conn.Write(b)
}
