// Package rabbitmq is what the RabbitMQ ingress and egress share: the settings that
// reach a broker, a connection that can always be abandoned at once, and the
// declaring of queues.
package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/config"
	"sluice/internal/message"
	sockets "sluice/internal/wire/socket"
	"sluice/tls"
)

// MaxName is the most bytes in an AMQP short string, which every name is.
const MaxName = 255

const (
	dialTimeout  = 15 * time.Second
	closeTimeout = time.Second
)

// RoutingKeys maps topics to routing keys.
var RoutingKeys = message.Naming{Dots: true, MaxBytes: MaxName}

// Broker says how to reach a broker. Inline it in a Config.
type Broker struct {
	// URL is amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps:// for TLS.
	URL config.Secret `yaml:"url"`
	// TLS is for an amqps URL. The default trusts the system's authorities.
	TLS *tls.Config `yaml:"tls"`
}

// Check reports what is wrong with the settings. No fault quotes the URL, for its password.
func (b *Broker) Check(f config.Faults) {
	uri, err := amqp.ParseURI(b.URL.Reveal())
	switch {
	case err != nil:
		f.At("url").Addf("write it as amqp://USER:PASSWORD@HOST:5672/VHOST, with any of @ : / ? # %% or a space in the password percent-encoded")
	case b.TLS != nil && uri.Scheme != "amqps":
		f.At("tls").Addf("has no effect on an amqp:// url; write amqps://")
	}
	b.TLS.CheckClient(f.At("tls"))
}

// A Conn is a connection with one channel. The library's calls ignore their contexts
// once begun, so each must be made under Guard.
type Conn struct {
	*amqp.Channel
	Connection *amqp.Connection
	Addr       string

	socket  *socket
	watched *sockets.Watched
	closed  chan *amqp.Error
	cause   func() error
}

// Dial connects and logs in. The name is what the broker lists the connection under.
func (b *Broker) Dial(ctx context.Context, name string) (*Conn, error) {
	uri, err := amqp.ParseURI(b.URL.Reveal())
	if err != nil {
		return nil, errors.New("the rabbitmq url is malformed")
	}
	encryption, err := cmp.Or(b.TLS, new(tls.Config)).Client() // used only by amqps
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c := &Conn{Addr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), closed: make(chan *amqp.Error, 1)}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", c.Addr)
	if err != nil {
		return nil, c.Explain(err)
	}
	c.watched = &sockets.Watched{Conn: raw}
	c.socket = &socket{Conn: c.watched}
	defer c.Guard(ctx)()

	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName("sluice " + name)
	c.Connection, err = amqp.DialConfig(b.URL.Reveal(), amqp.Config{
		TLSClientConfig: encryption, Properties: properties,
		Dial: func(_, _ string) (net.Conn, error) { return c.socket, nil },
	})
	if err == nil {
		c.Channel, err = c.Connection.Channel()
	}
	if err != nil {
		c.socket.Close()
		if ctx.Err() != nil {
			err = fmt.Errorf("no answer to the login: %w", ctx.Err())
		}
		return nil, c.Explain(err)
	}
	c.NotifyClose(c.closed)
	c.cause = sync.OnceValue(func() error {
		if err := <-c.closed; err != nil {
			return err
		}
		return amqp.ErrClosed
	})
	// When heartbeats stop, the library waits for a write in progress before it closes
	// the socket, and that write waits for the peer that is gone.
	lost := c.Connection.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		<-lost
		c.socket.Close()
	}()
	return c, nil
}

// Guard cuts the connection if ctx ends before the function that it returns is called.
func (c *Conn) Guard(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.socket.Close() })
}

// Err returns why the channel has closed, or nil if it has not.
func (c *Conn) Err() error {
	if !c.IsClosed() && !c.Connection.IsClosed() {
		return nil
	}
	return c.cause()
}

// HungUp reports whether the broker has ended the connection without giving a reason, or
// with one that a message can be the cause of.
func (c *Conn) HungUp() bool {
	refusal, ok := errors.AsType[*amqp.Error](c.Err())
	if ok && refusal.Server {
		return refusal.Code == amqp.InternalError || refusal.Code == amqp.FrameError || refusal.Code == amqp.SyntaxError
	}
	return c.watched.HungUp()
}

// Close says goodbye if the broker listens, and hangs up.
func (c *Conn) Close() {
	defer time.AfterFunc(closeTimeout, func() { c.socket.Close() }).Stop()
	c.Connection.Close()
	c.socket.Close()
}

// Explain names the broker, and ends an error with what to do where that is known.
func (c *Conn) Explain(err error) error {
	advice := ""
	refusal, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok:
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrSASL):
		advice = "; check the login in the url"
	case errors.Is(err, amqp.ErrVhost):
		advice = "; create the url's virtual host, and give the user permissions on it"
	case refusal.Code == amqp.AccessRefused:
		advice = "; grant the user that permission"
	case refusal.Code == amqp.NotFound:
		advice = "; create it, or give its type in the config so that Sluice does"
	}
	return fmt.Errorf("rabbitmq at %s: %w%s", c.Addr, err, advice)
}
