package http

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"

	"sluice/ingress"
)

var (
	mqttSubprotocols  = []string{"mqtt", "mqttv3.1"}
	stompSubprotocols = []string{"v12.stomp", "v11.stomp", "v10.stomp", "stomp"}
)

// tunnelFor lets a WebSocket's subprotocol decide what it carries, whatever its path, since
// every broker and client library has its own default for that. It is nil for other requests.
func tunnelFor(r *http.Request) func(*Server, http.ResponseWriter, *http.Request, string) error {
	for _, offered := range r.Header["Sec-Websocket-Protocol"] {
		for name := range strings.SplitSeq(strings.ToLower(offered), ",") {
			name = strings.TrimSpace(name)
			if slices.Contains(mqttSubprotocols, name) {
				return (*Server).mqttSocket
			} else if slices.Contains(stompSubprotocols, name) {
				return (*Server).stompSocket
			}
		}
	}
	return nil
}

func (s *Server) mqttSocket(w http.ResponseWriter, r *http.Request, _ string) error {
	return s.upgrade(w, r, mqttSubprotocols, func(ctx context.Context, c *socket) { s.tunnels.MQTT(ctx, c) })
}

func (s *Server) stompSocket(w http.ResponseWriter, r *http.Request, _ string) error {
	return s.upgrade(w, r, stompSubprotocols, func(ctx context.Context, c *socket) {
		c.text = true
		s.tunnels.STOMP(ctx, c)
	})
}

// upgrade turns a request into a WebSocket, serves it and closes it.
func (s *Server) upgrade(w http.ResponseWriter, r *http.Request, subprotocols []string, serve func(context.Context, *socket)) error {
	if !s.admitSocket() {
		return errStopping
	}
	defer s.open.Done()
	h := &hijacker{problemWriter: problemWriter{ResponseWriter: w}}
	// The origin has been checked, by the same rule as for every other request.
	ws, err := websocket.Accept(h, r, &websocket.AcceptOptions{Subprotocols: subprotocols, InsecureSkipVerify: true})
	if err != nil {
		return nil // Accept has answered
	}
	exchangeOf(r).handOver()
	ws.SetReadLimit(-1) // each protocol has a limit of its own, and refuses in its own terms
	c := &socket{Conn: h.conn, ws: ws, opener: credentials(r), status: websocket.StatusNormalClosure}
	clear(r.Header) // they are no longer paid for
	serve(s.stopping, c)
	if s.stopping.Err() != nil {
		c.status = websocket.StatusGoingAway
	}
	_ = c.Close()
	_ = h.conn.SetDeadline(time.Now().Add(time.Second))
	_ = ws.Close(c.status, c.reason) // the connection is closed whatever the peer says
	return nil
}

func (s *Server) admitSocket() bool {
	s.opening.Lock()
	defer s.opening.Unlock()
	if !s.stopped {
		s.open.Add(1)
	}
	return !s.stopped
}

// hijacker keeps the connection that it gives to the WebSocket library.
type hijacker struct {
	problemWriter
	conn net.Conn
}

func (h *hijacker) Hijack() (_ net.Conn, buffered *bufio.ReadWriter, err error) {
	h.conn, buffered, err = http.NewResponseController(h.ResponseWriter).Hijack()
	return h.conn, buffered, err
}

// A socket is a WebSocket as a stream of bytes. It differs from the library's
// NetConn in taking both text and binary messages, and in that its deadlines are
// TCP's: after a read times out, the acks that are owed can still be written.
type socket struct {
	net.Conn // under the WebSocket
	ws       *websocket.Conn
	text     bool      // whatever is UTF-8 is sent as text, as old STOMP clients need
	message  io.Reader // the one being read
	opener   ingress.Credentials

	status websocket.StatusCode // to close with
	reason string

	mu     sync.Mutex // keeps a deadline from reviving a closed socket
	closed bool
}

// Credentials returns those of the request that opened the socket.
func (c *socket) Credentials() ingress.Credentials { return c.opener }

func (c *socket) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			_, c.message, err = c.ws.Reader(context.Background())
			if err != nil {
				break
			}
		}
		n, err = c.message.Read(p)
		if errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
	}
	if websocket.CloseStatus(err) != -1 {
		err = io.EOF
	}
	return n, err
}

func (c *socket) Write(p []byte) (int, error) {
	kind := websocket.MessageBinary
	if c.text && utf8.Valid(p) {
		kind = websocket.MessageText
	}
	if err := c.ws.Write(context.Background(), kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close fails all reads and writes at once. The closing handshake, which waits for
// the peer, is left to upgrade.
func (c *socket) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	return c.Conn.SetDeadline(time.Now())
}

func (c *socket) SetDeadline(t time.Time) error      { return c.whileOpen(c.Conn.SetDeadline, t) }
func (c *socket) SetReadDeadline(t time.Time) error  { return c.whileOpen(c.Conn.SetReadDeadline, t) }
func (c *socket) SetWriteDeadline(t time.Time) error { return c.whileOpen(c.Conn.SetWriteDeadline, t) }

func (c *socket) whileOpen(set func(time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	return set(t)
}

// confirm returns once the client has read all that was written. A client may answer only the
// latest of several pings, so another is sent if no pong comes.
func (c *socket) confirm(ctx context.Context) error {
	answered := make(chan error, 1)
	for {
		// The library closes a socket whose write is cancelled, so ctx does not reach it.
		go func() {
			wait, cancel := context.WithTimeout(context.Background(), writeTimeout)
			defer cancel()
			answered <- c.ws.Ping(wait)
		}()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-answered:
			if !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
	}
}

// keepAlive pings until ctx ends, so that proxies do not close a quiet socket. No pong is
// demanded, as none may be read while the buffer is full; TCP finds a peer that has gone.
// It takes no goroutine between pings, since there can be thousands of sockets.
func (c *socket) keepAlive(ctx context.Context) {
	due, cancel := context.WithTimeout(ctx, keepAlive)
	context.AfterFunc(due, func() {
		cancel()
		if ctx.Err() != nil {
			return
		}
		c.keepAlive(ctx)
		wait, cancel := context.WithTimeout(ctx, keepAlive)
		defer cancel()
		_ = c.ws.Ping(wait)
	})
}
