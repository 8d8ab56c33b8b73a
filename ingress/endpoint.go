package ingress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/tls"
)

// An Endpoint is the settings that every listener has.
type Endpoint struct {
	// Listen is a host and a port. It is required.
	Listen string `yaml:"listen"`
	// ProxyFrom names the load balancers that begin each TCP connection with a PROXY
	// protocol header. The default is none.
	ProxyFrom []Network `yaml:"proxy_from"`
	// TLS is off by default.
	TLS *tls.Config `yaml:"tls"`
	// Auth says who may log in and what they may do. By default nobody is asked.
	Auth *access.Config `yaml:"auth"`
	// Anonymous allows a listener off loopback that does not ask who is calling, and
	// lets a client with no credentials into one that has Auth.
	Anonymous bool `yaml:"anonymous"`
}

func (e *Endpoint) checkAuth(f config.Faults, exposed bool, ways string) {
	e.Auth.Check(f)
	switch certified := e.TLS != nil && e.TLS.CA != ""; {
	case e.Auth == nil:
	case e.Auth.Certificates && !certified:
		f.At("certificates").Addf("needs tls.ca, the authority that signs the clients' certificates")
	case !e.Auth.AsksForSecret() && !certified && !e.Anonymous:
		f.Addf("nobody could log in; %s, or let everyone in with anonymous: true", ways)
	case e.Auth.AsksForSecret() && e.TLS == nil && exposed:
		f.Warnf("passwords and tokens cross the network unencrypted; add tls")
	}
}

// Check records what is wrong with the settings. f stands at the listener.
func (e *Endpoint) Check(f config.Faults) {
	e.check(f, "add auth, require client certificates with tls.ca", "add passwords, tokens, jwt or tls.ca")
}

// CheckAdvising is Check for a protocol that has no place for a password or a token.
// The advice is how else it can ask who is calling.
func (e *Endpoint) CheckAdvising(f config.Faults, advice string) {
	if e.Auth.AsksForSecret() {
		f.At("auth").Addf("this protocol cannot send a password or a token; %s instead", advice)
		return
	}
	e.check(f, advice, advice)
}

func (e *Endpoint) check(f config.Faults, advice, ways string) {
	e.TLS.CheckServer(f.At("tls"))
	host, port, err := net.SplitHostPort(e.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	e.checkAuth(f.At("auth"), err == nil && !isLoopback(host), ways)
	switch {
	case e.Listen == "":
		f.At("listen").Addf(`needs an address, such as "127.0.0.1:1883"`)
	case err != nil || host != "" && !config.IsHost(host):
		f.At("listen").Addf(`%q is not a host and a port, such as "127.0.0.1:1883"`, e.Listen)
	case !isLoopback(host) && !e.Anonymous && e.Auth == nil && (e.TLS == nil || e.TLS.CA == ""):
		f.At("listen").Addf("anyone who can reach %s could use it; %s, or allow that with anonymous: true", e.Listen, advice)
	}
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// Bind listens on TCP, under the input's Limit. With TLS it offers these application
// protocols, and each connection's handshake happens at its first read or write.
func (e *Endpoint) Bind(input *Input, protocols ...string) (net.Listener, error) {
	return e.bind(input.listen, nil, protocols)
}

// BindMetered is Bind for a server whose library does the reading. See MeterOf.
func (e *Endpoint) BindMetered(input *Input, protocols ...string) (net.Listener, error) {
	return e.bind(input.listen, input, protocols)
}

func (d *Input) listen(address string) (net.Listener, error) {
	if standIn := d.gate.opts.Listen; standIn != nil {
		return standIn(address)
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return d.Limit(l), nil
}

// BindWith is Bind for a listener that is no ingress.
func (e *Endpoint) BindWith(listen func(address string) (net.Listener, error), protocols ...string) (net.Listener, error) {
	return e.bind(listen, nil, protocols)
}

// bind meters the connections for an input, unless that is nil.
func (e *Endpoint) bind(listen func(address string) (net.Listener, error), metered *Input, protocols []string) (net.Listener, error) {
	secure, err := e.TLS.Server()
	if err != nil {
		return nil, err
	}
	l, err := listen(e.Listen)
	if err != nil {
		return nil, err
	}
	l = BehindProxies(l, e.ProxyFrom)
	if metered != nil {
		l = metered.Metered(l)
	}
	if secure == nil {
		return l, nil
	}
	secure.NextProtos = protocols
	return listenTLS(l, secure), nil
}

// WithGrace returns a context that ends this long after stop does, for the acks that are owed.
func WithGrace(stop context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	unhook := context.AfterFunc(stop, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { unhook(); cancel() }
}

// Accept serves each connection in a goroutine of its own, and closes it when
// serve returns. When ctx ends it closes the listener, and waits for them all.
func Accept(ctx context.Context, l net.Listener, serve func(context.Context, net.Conn)) {
	var serving sync.WaitGroup
	defer serving.Wait()
	// Accept can fail before Close has freed the port, which a reload binds again at once.
	free := sync.OnceFunc(func() { _ = l.Close() })
	defer free()
	defer context.AfterFunc(ctx, free)()
	for {
		conn, err := l.Accept()
		if err == nil {
			serving.Go(func() {
				defer conn.Close()
				serve(ctx, conn)
			})
			continue
		}
		if ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		time.Sleep(50 * time.Millisecond) // out of descriptors, most likely, until a connection ends
	}
}
