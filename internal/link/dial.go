package link

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/sync/errgroup"

	"sluice/internal/message"
)

// headStart is how long QUIC has to connect before TCP is tried as well.
const headStart = 1500 * time.Millisecond

// A Dialer makes an edge's links.
type Dialer struct {
	Hello     Hello
	TLS       *tls.Config
	Renew     func(*tls.Config) // updates a copy of TLS before each dial; may be nil
	Transport Transport
	Receiver  Receiver
	Handlers  Handlers
	Memory    Memory        // pays for the hubs' windows
	Report    func() Report // asked every few seconds; may be nil

	// Stream, if set, replaces the network. Links then use only its byte streams.
	Stream func(ctx context.Context, address string) (net.Conn, error)

	versions span // the zero span is those spoken
}

// A path is a way to a hub that has answered: its first stream, and how to get more.
type path struct {
	transport Transport
	first     io.ReadWriteCloser
	another   func(context.Context) (io.ReadWriteCloser, error)
}

// Dial returns a link that the hub has admitted. The context bounds only the dialing.
func (d *Dialer) Dial(ctx context.Context, address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	began := time.Now()
	p, err := d.reach(ctx, address)
	if err == nil {
		var c *Conn
		c, err = d.greet(ctx, address, p)
		if err == nil {
			c.Handshake = time.Since(began)
			go c.run()
			return c, nil
		}
	}
	var refusal goodbye
	if clearer := explain(err, "hub"); clearer != nil {
		err = clearer
	} else if errors.As(err, &refusal) {
		err = fmt.Errorf("refused: %s", string(refusal))
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = errors.New("no answer in time; check the line, and that the port is open for UDP or TCP")
	}
	return nil, fmt.Errorf("hub %s: %w", address, err)
}

func (d *Dialer) reach(ctx context.Context, address string) (path, error) {
	config := secure(d.TLS)
	if d.Renew != nil {
		d.Renew(config)
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	switch {
	case d.Transport == TCP || d.Stream != nil:
		return d.reachTCP(ctx, address, config)
	case d.Transport == QUIC:
		return reachQUIC(ctx, address, config)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		path
		err error
	}
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	try := func(reach func(context.Context, string, *tls.Config) (path, error)) {
		p, err := reach(ctx, address, config)
		select {
		case outcomes <- outcome{p, err}:
		case <-decided:
			if err == nil {
				_ = p.first.Close()
			}
		}
	}
	go try(reachQUIC)
	fallback := time.AfterFunc(headStart, func() { try(d.reachTCP) })
	defer fallback.Stop()
	first := <-outcomes
	if first.err == nil || explain(first.err, "hub") != nil {
		return first.path, first.err
	}
	if fallback.Stop() {
		go try(d.reachTCP)
	}
	// A hub that refuses TCP is most likely down: do not wait long for its QUIC.
	if errors.As(first.err, new(tcpError)) {
		defer time.AfterFunc(headStart, cancel).Stop()
	}
	second := <-outcomes
	if second.err != nil && errors.As(first.err, new(tcpError)) {
		return path{}, first.err
	}
	return second.path, second.err
}

type tcpError struct{ error }

func (e tcpError) Unwrap() error { return e.error }

func reachQUIC(ctx context.Context, address string, config *tls.Config) (path, error) {
	conn, err := quic.DialAddr(ctx, address, config, quicConfig(-1))
	if err != nil {
		return path{}, err
	}
	p := path{transport: QUIC, another: func(ctx context.Context) (io.ReadWriteCloser, error) {
		stream, err := conn.OpenStreamSync(ctx)
		return quicWire{stream, conn}, err
	}}
	p.first, err = p.another(ctx)
	if err != nil {
		_ = conn.CloseWithError(0, "")
	}
	return p, err
}

func (d *Dialer) reachTCP(ctx context.Context, address string, config *tls.Config) (p path, err error) {
	dial := d.Stream
	if dial == nil {
		dial = func(ctx context.Context, address string) (net.Conn, error) {
			return (&net.Dialer{KeepAliveConfig: keepAlive, Control: tune}).DialContext(ctx, "tcp", address)
		}
	}
	p = path{transport: TCP, another: func(ctx context.Context) (io.ReadWriteCloser, error) {
		raw, err := dial(ctx, address)
		if err != nil {
			return nil, tcpError{err}
		}
		wire := tcpWire{tls.Client(raw, config)}
		if err := wire.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, tcpError{err}
		}
		return wire, nil
	}}
	p.first, err = p.another(ctx)
	if err == nil && d.Stream == nil {
		// The other lanes must reach the same hub, if its name has several.
		address = p.first.(tcpWire).RemoteAddr().String()
	}
	return p, err
}

// greet agrees on a version, joins the other lanes, and reads where each resumes.
func (d *Dialer) greet(ctx context.Context, address string, p path) (c *Conn, err error) {
	abandon := make(chan struct{})
	wires := [message.Lanes]io.ReadWriteCloser{message.Urgent: p.first}
	stop := context.AfterFunc(ctx, func() { close(abandon) })
	kept := make(chan struct{})
	guard := func(wire io.Closer) {
		select {
		case <-abandon:
			_ = wire.Close()
		case <-kept:
		}
	}
	defer func() {
		switch {
		case !stop():
			c, err = nil, errors.Join(err, ctx.Err())
		case err != nil:
			close(abandon)
		default:
			close(kept)
		}
	}()
	go guard(p.first)

	w, err := d.introduce(p.first)
	if err != nil {
		return nil, err
	}
	var joining errgroup.Group
	for lane := message.Urgent + 1; lane < message.Lanes; lane++ {
		joining.Go(func() (err error) {
			wires[lane], err = p.another(ctx)
			if err == nil {
				go guard(wires[lane])
				_, err = wires[lane].Write(joinFrame(lane, w.Token))
			}
			return err
		})
	}
	if err := joining.Wait(); err != nil {
		return nil, err
	}
	c = newConn(Peer{Hello: d.Hello, Hub: w.Site, Address: address, Transport: p.transport, Version: w.Version}, wires, d.Handlers)
	c.charge(d.Memory)
	c.receiver, c.report = d.Receiver, d.Report
	if c.report == nil {
		c.report = func() Report { return Report{} }
	}
	for _, s := range c.lanes {
		body, err := expect(s.wire, kindResume)
		if err != nil {
			return nil, err
		}
		s.stored, err = message.ParseCursor(body)
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (d *Dialer) introduce(wire io.ReadWriter) (w welcome, err error) {
	versions := d.versions
	if versions == (span{}) {
		versions = spoken
	}
	// If this write fails, the read finds the hub's reason.
	_, _ = wire.Write(jsonFrame(kindHello, hello{versions, d.Hello}))
	body, err := expect(wire, kindWelcome)
	if err != nil {
		return w, err
	}
	if json.Unmarshal(body, &w) != nil || w.Version < versions.Min || w.Version > versions.Max {
		return w, violation("the welcome is malformed, or names a version that was not offered")
	}
	return w, nil
}
