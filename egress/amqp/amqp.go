// Package amqp delivers to the queues or topics of ActiveMQ Classic or Artemis by AMQP 1.0, at
// least once and in order. Messages are durable, and one counts as delivered only when the
// broker has settled it as accepted.
package amqp

import (
	"cmp"
	"context"
	gotls "crypto/tls"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/socket"
	"sluice/tls"
)

const (
	openTimeout  = 15 * time.Second
	idleTimeout  = 20 * time.Second
	writeTimeout = time.Hour // guard ends a write sooner; the library takes "none" for "at once"
	closeTimeout = time.Second
)

var ports = map[string]string{"amqp": "5672", "amqps": "5671"}

// Config is an egress of type amqp.
type Config struct {
	// URL is amqp://USER:PASSWORD@HOST:PORT, or amqps:// for TLS.
	URL config.Secret `yaml:"url"`
	// TLS is for an amqps URL. Its certificate is the login if the URL has none.
	TLS *tls.Config `yaml:"tls"`
	// Kind is what a message's topic names at the broker: a queue, the default, or a topic.
	Kind string `yaml:"kind"`
	// Delay holds messages back from consumers. The default is none.
	Delay time.Duration `yaml:"delay"`
	// StrictOrder never sends a publisher's next message to a topic before the last is
	// accepted, even if the egress then falls behind. The default is false.
	StrictOrder bool `yaml:"strict_order"`
}

func (c *Config) kind() string { return cmp.Or(strings.ToLower(c.Kind), "queue") }

// Check reports what is wrong with the settings. No fault quotes the URL, for its password.
func (c *Config) Check(f config.Faults) {
	switch u, err := url.Parse(c.URL.Reveal()); {
	case err != nil || ports[u.Scheme] == "" || u.Hostname() == "" || len(u.Path) > 1 || u.RawQuery != "" || u.Fragment != "":
		f.At("url").Addf("write it as amqp://USER:PASSWORD@HOST:5672, with any of @ : / ? # %% or a space in the password percent-encoded")
	case c.TLS != nil && u.Scheme != "amqps":
		f.At("tls").Addf("has no effect on an amqp:// url; write amqps://")
	}
	c.TLS.CheckClient(f.At("tls"))
	f.At("kind").OneOf(c.kind(), "queue", "topic")
	if c.Delay < 0 {
		f.At("delay").Addf("cannot be negative; write it like 30s")
	}
}

// A Destination is one broker.
type Destination struct {
	cfg   Config
	url   *url.URL
	lanes [message.Lanes]egress.Pipeline
}

// New returns a destination for a config that has passed Check. It connects to nothing.
func New(cfg Config) *Destination {
	u, _ := url.Parse(cfg.URL.Reveal())
	d := &Destination{cfg: cfg, url: u}
	for lane := range d.lanes {
		d.lanes[lane].Lockstep = egress.Lockstep{On: true, Always: cfg.StrictOrder}
	}
	return d
}

// Open gives the lane a connection of its own.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := &session{
		Pipeline: &d.lanes[lane], cfg: &d.cfg, lane: lane, senders: map[string]*amqp.Sender{},
		addr: net.JoinHostPort(d.url.Hostname(), cmp.Or(d.url.Port(), ports[d.url.Scheme])),
	}
	if err := d.connect(ctx, s); err != nil {
		return nil, s.explain(err)
	}
	// ActiveMQ Classic tells a topic by its address, and others by the link's capability.
	if s.conn.Properties()["product"] == "ActiveMQ" {
		s.prefix = d.cfg.kind() + "://"
	}
	return s, nil
}

func (d *Destination) connect(ctx context.Context, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	opts := &amqp.ConnOptions{HostName: d.url.Hostname(), IdleTimeout: idleTimeout, WriteTimeout: writeTimeout, SASLType: amqp.SASLTypeAnonymous()}
	if user := d.url.User; user != nil {
		password, _ := user.Password()
		opts.SASLType = amqp.SASLTypePlain(user.Username(), password)
	} else if d.cfg.TLS != nil && d.cfg.TLS.Cert != "" {
		opts.SASLType = amqp.SASLTypeExternal("")
	}
	encryption, err := d.cfg.TLS.Client()
	if err != nil {
		return err
	}
	dial := new(net.Dialer).DialContext
	if d.url.Scheme == "amqps" {
		dial = (&gotls.Dialer{Config: encryption}).DialContext
	}
	raw, err := dial(ctx, "tcp", s.addr)
	if err != nil {
		return err
	}
	s.socket = &socket.Watched{Conn: raw}
	defer s.guard(ctx)()
	s.conn, err = amqp.NewConn(ctx, s.socket, opts)
	if err != nil {
		s.socket.Close()
		return fmt.Errorf("%w; check the login in the url, and that the port speaks AMQP 1.0", err)
	}
	s.channel, err = s.conn.NewSession(ctx, nil)
	if err != nil {
		s.Close()
	}
	return err
}
