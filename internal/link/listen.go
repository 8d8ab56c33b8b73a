package link

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"sluice/internal/message"
)

// A Hub is what a Listener serves. Its methods are called concurrently.
type Hub interface {
	// Admit decides on an edge that has proved its name. It returns the link's
	// Receiver and what is stored of each lane, or the refusal to tell the edge.
	// It may already use the Conn, whose end it learns from Context and Ended.
	Admit(c *Conn) (Receiver, [message.Lanes]message.Cursor, error)

	// Refused is told why a handshake failed before it came to Admit.
	Refused(address string, reason error)
}

// A Listener is the hub's side of many links.
type Listener struct {
	// Enter, if it is set before Bind, may refuse a QUIC connection ahead of its handshake.
	// The context ends with the connection.
	Enter func(ctx context.Context, from net.Addr) error

	// Handlers answer the edges' requests. They must be set before the first link.
	Handlers Handlers
	// Memory pays for the edges' windows. It must be set before the first link.
	Memory Memory
	// Enroller, if it is set before the first connection, answers sites that have no certificate yet.
	Enroller Enroller
	// Stopping, if set, is called for each link when serving ends, and the link lasts until it returns.
	Stopping func(*Conn)

	site string
	hub  Hub
	tls  *tls.Config

	udp  *quic.Transport // nil without QUIC
	quic *quic.Listener

	mu      sync.Mutex
	joining map[string]chan<- joined // by site and token
}

type joined struct {
	lane message.Lane
	wire io.ReadWriteCloser
}

// NewListener returns a listener for the hub named site. The TLS configuration
// must require and verify client certificates.
func NewListener(site string, config *tls.Config, hub Hub) *Listener {
	return &Listener{site: site, hub: hub, tls: secure(config), joining: map[string]chan<- joined{}}
}

// Bind opens a port for TCP, whose connections the caller passes to ServeStream,
// and with withQUIC the same port for UDP, which ServeQUIC serves.
func (l *Listener) Bind(address string, withQUIC bool) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: tune}
	for attempt := 0; ; attempt++ {
		tcp, err := config.Listen(context.Background(), "tcp", address)
		if err != nil || !withQUIC {
			return tcp, err
		}
		err = l.bindQUIC(tcp.Addr().String())
		if err == nil {
			return tcp, nil
		}
		_ = tcp.Close()
		// A port that the system chose for TCP may be taken for UDP.
		if !strings.HasSuffix(address, ":0") || attempt == 10 {
			return nil, err
		}
	}
}

func (l *Listener) bindQUIC(address string) error {
	socket, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	udp := &quic.Transport{Conn: socket, StatelessResetKey: l.resetKey(address), ConnContext: l.watchHandshake}
	l.quic, err = udp.Listen(l.tls, quicConfig(int64(message.Lanes)))
	if err != nil {
		_ = socket.Close()
		return err
	}
	l.udp = udp
	return nil
}

// resetKey is a secret that outlives the process, with which a restarted hub
// tells its edges at once that their connections are gone.
func (l *Listener) resetKey(address string) *quic.StatelessResetKey {
	if l.tls.GetCertificate == nil {
		return nil
	}
	cert, err := l.tls.GetCertificate(new(tls.ClientHelloInfo))
	if err != nil {
		return nil
	}
	secret, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		return nil
	}
	key := quic.StatelessResetKey(sha256.Sum256(fmt.Appendf(secret, "stateless reset %q %q", l.site, address)))
	return &key
}

// watchHandshake reports the TLS failures that quic-go's Accept never shows.
func (l *Listener) watchHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	context.AfterFunc(ctx, func() {
		if reason := explain(context.Cause(ctx), "edge"); reason != nil {
			l.hub.Refused(client.RemoteAddr.String(), reason)
		}
	})
	if l.Enter == nil {
		return ctx, nil
	}
	return ctx, l.Enter(ctx, client.RemoteAddr)
}

// Close releases the UDP port.
func (l *Listener) Close() {
	if l.udp != nil {
		_ = l.udp.Close()
		_ = l.udp.Conn.Close()
	}
}

// ServeQUIC serves links over QUIC until ctx ends and they have closed.
func (l *Listener) ServeQUIC(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	for l.quic != nil {
		conn, err := l.quic.Accept(ctx)
		if err != nil {
			_ = l.quic.Close() // which refuses new connections, and leaves those that there are
			return
		}
		serving.Go(func() {
			accepting, cancel := context.WithTimeout(ctx, handshakeTimeout)
			defer cancel()
			for range message.Lanes {
				stream, err := conn.AcceptStream(accepting)
				if err != nil {
					_ = conn.CloseWithError(0, "")
					return
				}
				serving.Go(func() { l.serve(ctx, quicWire{stream, conn}, QUIC, conn.RemoteAddr(), conn.ConnectionState().TLS) })
			}
		})
	}
}

// ServeStream serves a connection that carries one lane of a link over TCP. It
// returns when the link has ended, which ctx's end brings about.
func (l *Listener) ServeStream(ctx context.Context, raw net.Conn) {
	wire := &servedWire{tcpWire: tcpWire{tls.Server(raw, l.streamTLS())}, closed: make(chan struct{})}
	limited, cancel := context.WithTimeout(ctx, handshakeTimeout)
	err := wire.HandshakeContext(limited)
	cancel()
	if err == nil && wire.ConnectionState().NegotiatedProtocol == enrolALPN {
		l.serveEnrolment(ctx, wire, raw.RemoteAddr().String())
		return
	}
	if err == nil {
		l.serve(ctx, wire, TCP, raw.RemoteAddr(), wire.ConnectionState())
		<-wire.closed
		return
	}
	if reason := explain(err, "edge"); reason != nil {
		l.hub.Refused(raw.RemoteAddr().String(), reason)
	} else if errors.As(err, new(tls.RecordHeaderError)) {
		l.hub.Refused(raw.RemoteAddr().String(), errors.New("it does not speak TLS; only a Sluice egress of type link can use this port"))
	}
	drain(raw)
}

// A servedWire tells when the link that took it over is done with it.
type servedWire struct {
	tcpWire
	once   sync.Once
	closed chan struct{}
}

func (w *servedWire) Close() error {
	w.once.Do(func() { close(w.closed) })
	return w.tcpWire.Close()
}

// drain closes a wire once the other end has had time to read the last words.
func drain(wire io.ReadCloser) {
	defer time.AfterFunc(linger, func() { _ = wire.Close() }).Stop()
	_, _ = io.Copy(io.Discard, wire)
	_ = wire.Close()
}

func (l *Listener) serve(ctx context.Context, wire io.ReadWriteCloser, transport Transport, from net.Addr, state tls.ConnectionState) {
	limited, cancel := context.WithTimeout(ctx, handshakeTimeout)
	stop := context.AfterFunc(limited, func() { _ = wire.Close() })
	c, err := l.greet(limited, wire, Peer{Hub: l.site, Address: from.String(), Transport: transport}, state)
	if err != nil {
		if !errors.As(err, new(broken)) {
			l.hub.Refused(from.String(), err)
			_, _ = wire.Write(closeFrame(err))
		}
		drain(wire)
	}
	stop()
	cancel()
	if c == nil {
		return
	}

	defer context.AfterFunc(ctx, func() {
		if l.Stopping != nil {
			l.Stopping(c)
		}
		c.Close(errors.New("the hub is stopping"))
	})()
	for _, s := range c.lanes {
		s.writing = true // This keeps back what Admit sends, since each lane must begin with its resume.
	}
	receiver, stored, err := l.hub.Admit(c)
	c.receiver = receiver
	if err != nil {
		c.Close(err)
	}
	for lane, s := range c.lanes {
		s.mu.Lock()
		s.writing = false
		if err == nil {
			s.control[slotResume] = frame(kindResume, stored[lane].Append(nil))
			s.flush()
		}
		s.mu.Unlock()
	}
	c.run()
}

// greet reads a stream's first frame. After a hello it returns the whole link.
// After a join it hands the stream to its link, and returns nothing.
func (l *Listener) greet(ctx context.Context, wire io.ReadWriteCloser, peer Peer, state tls.ConnectionState) (*Conn, error) {
	if len(state.VerifiedChains) == 0 {
		return nil, errors.New("the hub has no CA to check edges against; set its tls.ca")
	}
	name := state.PeerCertificates[0].Subject.CommonName
	k, body, err := (&frameReader{Reader: wire}).next(0)
	switch {
	case errors.As(err, new(violation)):
		return nil, err
	case err != nil:
		return nil, broken{err}
	case k == kindJoin && len(body) > 0:
		return nil, l.join(name+"/"+string(body[1:]), joined{message.Lane(body[0]), wire})
	}
	var h hello
	if k != kindHello || json.Unmarshal(body, &h) != nil {
		return nil, violation("the first frame is not a hello")
	}
	peer.Version, err = agree(h.Versions, spoken)
	if err != nil {
		return nil, fmt.Errorf("site %q: %w", name, err)
	}
	if err := CheckSite(name); err != nil {
		return nil, fmt.Errorf("the certificate's common name: %w", err)
	}
	if h.Site != name {
		return nil, fmt.Errorf("wrong name: the edge calls itself %.80q but its certificate is for site %q; set `site: %s` in its config, or issue it a certificate of its own", h.Site, name, name)
	}
	peer.Hello, peer.TLS = h.Hello, &state
	peer.EdgeIsHub = slices.Contains(state.PeerCertificates[0].ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	return l.gather(ctx, wire, peer)
}

// gather welcomes an edge and waits for its other lanes.
func (l *Listener) gather(ctx context.Context, first io.ReadWriteCloser, peer Peer) (c *Conn, err error) {
	token := rand.Text()
	key, arrivals := peer.Site+"/"+token, make(chan joined, message.Lanes)
	l.mu.Lock()
	l.joining[key] = arrivals
	l.mu.Unlock()
	wires := [message.Lanes]io.ReadWriteCloser{message.Urgent: first}
	defer func() {
		l.mu.Lock()
		delete(l.joining, key)
		l.mu.Unlock()
		for len(arrivals) > 0 {
			_ = (<-arrivals).wire.Close()
		}
		for _, wire := range wires[1:] {
			if err != nil && wire != nil {
				_ = wire.Close()
			}
		}
	}()
	if _, err := first.Write(jsonFrame(kindWelcome, welcome{peer.Version, l.site, token})); err != nil {
		return nil, broken{err}
	}
	for range message.Lanes - 1 {
		select {
		case j := <-arrivals:
			if j.lane >= message.Lanes || wires[j.lane] != nil {
				_ = j.wire.Close()
				return nil, violation("a stream joined as a lane that is not free")
			}
			wires[j.lane] = j.wire
		case <-ctx.Done():
			return nil, broken{ctx.Err()}
		}
	}
	c = newConn(peer, wires, l.Handlers)
	c.charge(l.Memory)
	return c, nil
}

func (l *Listener) join(key string, j joined) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case l.joining[key] <- j:
		return nil
	default:
		return errors.New("a lane came for a link that this hub does not have; make any load balancer send all of an edge's connections to one hub")
	}
}
