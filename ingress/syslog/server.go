// Package syslog takes messages over UDP, TCP and TLS, in the forms of RFC 3164, RFC 5424 and
// the makers of network equipment, and gives each as JSON. It takes from a line what is sure,
// leaves out what is not, and always keeps the text.
// Syslog has no acks: TCP is pushed back when the buffer is full, and UDP is counted.
package syslog

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
	_ "time/tzdata" // a small box may have no zone files

	"sluice/ingress"
	"sluice/internal/budget"
	"sluice/internal/config"
)

const handshakeTimeout = 10 * time.Second

// Config is an ingress of type syslog.
type Config struct {
	// It listens on UDP and TCP, or with TLS on that alone. A certificate is the only login.
	ingress.Endpoint `yaml:",inline"`

	// TimeZone is that of senders who give none. The default is this machine's.
	TimeZone string `yaml:"time_zone"`
	// KeepOriginal adds the line as it came to each event. The default is false.
	KeepOriginal bool `yaml:"keep_original"`
}

func (c *Config) zone() (*time.Location, error) {
	if c.TimeZone == "" {
		return time.Local, nil
	}
	return time.LoadLocation(c.TimeZone)
}

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.CheckAdvising(f, "require client certificates with tls.ca")
	if _, err := c.zone(); err != nil {
		f.At("time_zone").Addf("%q is not a time zone; write it like UTC or Europe/Berlin, in that letter case", c.TimeZone)
	}
}

// A Server is a syslog listener.
type Server struct {
	input     *ingress.Input
	parser    parser
	streams   net.Listener
	datagrams *ingress.Datagrams // nil with TLS
}

// Listen binds the port.
func Listen(cfg Config, input *ingress.Input) (s *Server, err error) {
	s = &Server{input: input, parser: parser{keep: cfg.KeepOriginal}}
	s.parser.zone, err = cfg.zone()
	if err != nil {
		return nil, err
	}
	s.streams, err = cfg.Bind(input)
	if err != nil {
		return nil, err
	}
	if cfg.TLS == nil {
		s.datagrams, err = input.BindDatagrams(s.Addr().String())
		if err != nil {
			_ = s.streams.Close()
			return nil, err
		}
	}
	return s, nil
}

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.streams.Addr() }

// Serve takes messages until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	failed := make(chan error, 1)
	if s.datagrams == nil {
		failed <- nil
	} else {
		go func() {
			defer stop()
			failed <- errors.Join(s.serveDatagrams(ctx), s.datagrams.Close())
		}()
	}
	ingress.Accept(ctx, s.streams, s.serveStream)
	return <-failed
}

func (s *Server) serveDatagrams(ctx context.Context) error {
	return s.datagrams.Serve(ctx, func(data []byte, from netip.AddrPort) {
		if e, ok := s.parser.parse(data, from.Addr().String(), time.Now()); ok {
			s.datagrams.Offer(ctx, from, ingress.Credentials{}, e.topic(), e, 0)
		}
	})
}

func (s *Server) serveStream(ctx context.Context, conn net.Conn) {
	defer s.input.Connected()()
	if secure, ok := conn.(*tls.Conn); ok {
		limited, cancel := context.WithTimeout(ctx, handshakeTimeout)
		err := secure.HandshakeContext(limited)
		cancel()
		if err != nil {
			if !errors.Is(err, io.EOF) && ctx.Err() == nil { // a health check just hangs up
				s.input.Refused(err, "address", conn.RemoteAddr().String())
			}
			return
		}
	}
	source, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	principal, err := s.input.Login(ctx, ingress.Credentials{Client: source}.Over(conn))
	if err != nil {
		return
	}
	defer principal.Close()
	ctx, unbind := principal.Bound(ctx)
	defer unbind()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	publisher := principal.Publisher()
	var memory budget.Reservation
	s.input.Reserve(ctx, &memory, func(err error) {
		s.input.Refused(err, "address", source)
		unbind()
	})
	for frame, err := range frames(conn, &memory) {
		if err != nil {
			if ctx.Err() == nil {
				principal.Ended(err)
				s.input.Refused(err, "address", source)
			}
			return
		}
		e, ok := s.parser.parse(frame.line, source, time.Now())
		if !ok {
			continue
		}
		e.Truncated = frame.truncated
		if err := publisher.AddEvent(e.topic(), e, 0); err != nil {
			s.input.Refused(err, "address", source)
		} else if _, err := publisher.Submit(ctx); err != nil {
			s.input.Refused(fmt.Errorf("lines that were read could not be stored: %w", err), "address", source)
			return
		}
	}
}
