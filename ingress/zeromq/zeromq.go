// Package zeromq takes messages on a PULL or a SUB socket. ZeroMQ has no acks, so a sender
// cannot know what was stored, unless it pings: the answer waits for the disk. Nothing is
// queued in memory: while the buffer is full, nothing is read.
package zeromq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/zmtp"
)

// The frame of headers is bounded so that a subscriber's protocol can carry them.
const maxHeaderBytes = 8 << 10

// Config is an ingress of type zeromq.
type Config struct {
	// Socket is pull, the default, or sub.
	Socket           string `yaml:"socket"`
	ingress.Endpoint `yaml:",inline"`
	zmtp.Peer        `yaml:",inline"`
	// Subscribe lists the prefixes that a sub socket asks for. The default is everything.
	Subscribe []string `yaml:"subscribe"`
	// Topic is that of a message of one frame. The default is the ingress's name.
	Topic string `yaml:"topic"`
	// MaxMessage bounds a message's frames together. The default is 1MiB.
	MaxMessage config.Size `yaml:"max_message"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Socket = cmp.Or(strings.ToLower(c.Socket), "pull")
	f.At("socket").OneOf(c.Socket, "pull", "sub")
	c.Peer.Check(c.Listen != "", f)
	if c.Listen != "" {
		c.Endpoint.Check(f)
		if c.Username != "" {
			f.At("username").Addf("is for connecting; a listener takes its logins from auth")
		}
	} else if c.TLS != nil || c.Auth != nil {
		f.Addf("tls and auth are for a listener; to connect, use username and password, or curve")
	}
	if len(c.Subscribe) > 0 && c.Socket != "sub" {
		f.At("subscribe").Addf("applies only to socket: sub")
	}
	if err := message.CheckTopic(cmp.Or(c.Topic, "default")); err != nil {
		f.At("topic").Addf("%v", err)
	}
	if c.MaxMessage < 0 || c.MaxMessage > 64<<20 {
		f.At("max_message").Addf("must be at most 64MiB")
	}
}

type socket struct {
	cfg   Config
	input *ingress.Input
	limit int
}

func newSocket(cfg Config, input *ingress.Input) socket {
	return socket{cfg, input, int(cmp.Or(cfg.MaxMessage, 1<<20))}
}

// A Server takes messages from the peers that call in.
type Server struct {
	socket   socket
	listener net.Listener
}

// Listen binds the port.
func Listen(cfg Config, input *ingress.Input) (*Server, error) {
	l, err := cfg.Bind(input)
	return &Server{newSocket(cfg, input), l}, err
}

// Addr returns the address that it listens on.
func (l *Server) Addr() net.Addr { return l.listener.Addr() }

// Serve takes messages until ctx ends.
func (l *Server) Serve(ctx context.Context) error {
	ingress.Accept(ctx, l.listener, func(ctx context.Context, raw net.Conn) {
		// The handshake's reads can take in the first messages too, so the budget pays from the start.
		live, end := context.WithCancel(ctx)
		defer end()
		s := &session{socket: l.socket, conn: zmtp.NewConn(raw, l.socket.cfg.Socket, l.socket.limit)}
		s.reserve(live)
		defer s.conn.Release()
		err := s.conn.Accept(live, func(user, password string) (err error) {
			s.principal, err = l.socket.input.Login(ctx, ingress.Credentials{User: user, Password: password, Client: user}.Over(raw))
			return err
		})
		if s.principal != nil {
			defer s.principal.Close()
		}
		if err == nil {
			err = l.receive(live, end, s)
			s.principal.Ended(err)
		}
		if ctx.Err() == nil && !errors.Is(err, io.EOF) {
			l.socket.input.Refused(err, "address", raw.RemoteAddr().String())
		}
	})
	return nil
}

// receive stores what a peer that has called in sends, and returns why it could not go on.
// If the login is ended, it calls endWait to end any wait for memory.
func (l *Server) receive(ctx context.Context, endWait func(), s *session) error {
	defer l.socket.input.Connected()()
	ctx, cancel := s.principal.Bound(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		endWait()
		_ = s.conn.Close()
	})()
	if err := s.subscribe(); err != nil {
		return err
	}
	return source.Pump(ctx, ctx, s, s.Publisher())
}

// Open connects to the peer that the config names.
func (s socket) Open(ctx context.Context) (source.Session, error) {
	conn, err := s.cfg.Dial(ctx, s.cfg.Socket, s.limit)
	if err != nil {
		return nil, fmt.Errorf("ZeroMQ peer %s: %w; check `address`, and that the peer is running", s.cfg.Address, err)
	}
	principal, err := s.input.Login(ctx, ingress.Credentials{Address: s.cfg.Address})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	opened := &session{s, conn, principal}
	opened.reserve(ctx)
	return opened, nil
}

// A session is one peer, whichever side has dialled.
type session struct {
	socket    socket
	conn      *zmtp.Conn
	principal *ingress.Principal
}

func (s *session) Publisher() *ingress.Publisher { return s.principal.Publisher() }

func (s *session) Close() {
	s.conn.Release()
	s.principal.Close()
}

// reserve has the site's budget pay for what the peer sends, until ctx ends.
func (s *session) reserve(ctx context.Context) {
	s.socket.input.Reserve(ctx, &s.conn.Memory, func(err error) {
		s.socket.input.Refused(err, "address", s.conn.RemoteAddr().String())
		_ = s.conn.Close()
	})
}

// Watch hangs up when it returns, which is what ends a Read.
func (s *session) Watch(ctx context.Context, up func(error)) error {
	ctx, cancel := s.principal.Bound(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = s.conn.Close() })
	if err := s.subscribe(); err != nil {
		return err
	}
	up(nil)
	<-ctx.Done()
	return context.Cause(ctx)
}

func (s *session) subscribe() error {
	prefixes := s.socket.cfg.Subscribe
	if len(prefixes) == 0 && s.socket.cfg.Socket == "sub" {
		prefixes = []string{""}
	}
	for _, prefix := range prefixes {
		if err := s.conn.SubscribeTo(prefix); err != nil {
			return err
		}
	}
	return nil
}

// Read stages the messages that have arrived. A ping ends the batch, and its answer is the ack.
func (s *session) Read(_ context.Context, batch *source.Batch) error {
	for {
		got, err := s.conn.Receive()
		switch {
		case errors.Is(err, zmtp.ErrTooLarge):
			s.socket.input.Refused(fmt.Errorf("%w; raise max_message, which is %v", err, config.Size(s.socket.limit)))
		case errors.Is(err, io.EOF):
			return fmt.Errorf("the ZeroMQ peer hung up: %w", err)
		case err != nil:
			return err
		case got.Command == zmtp.Ping:
			batch.Ack = func() error { return s.conn.Answer(got.Frames[0]) }
			return nil
		case got.Command == "":
			// There is no way to tell a sender of a refusal, so it is only counted.
			if err := s.socket.add(batch.Publisher, got.Frames); err != nil {
				s.socket.input.Refused(err)
			}
		}
		if batch.Full() || !s.conn.Buffered() {
			return nil
		}
	}
}

// add stages a message, or says why it is refused.
func (s socket) add(p *ingress.Publisher, frames [][]byte) error {
	if len(frames) > 3 {
		return fmt.Errorf("a message has %d frames; send at most a topic, headers and a payload", len(frames))
	}
	m := message.Message{Topic: cmp.Or(s.cfg.Topic, s.input.Name), Payload: frames[len(frames)-1], QoS: 1}
	if len(frames) > 1 {
		m.Topic = message.Borrow(frames[0])
	}
	if len(frames) == 3 {
		if err := readHeaders(frames[1], &m); err != nil {
			return err
		}
	}
	return p.Add(&m)
}

func readHeaders(frame []byte, m *message.Message) error {
	var object gjson.Result
	if len(frame) <= maxHeaderBytes && utf8.Valid(frame) && gjson.ValidBytes(frame) {
		object = gjson.ParseBytes(frame)
	}
	if !object.IsObject() {
		return fmt.Errorf("the second of three frames must be a JSON object of headers, of at most %d bytes", maxHeaderBytes)
	}
	for name, value := range object.ForEach {
		text := value.Raw // a number stays as it was written: spelled out, 1e308 has 309 digits
		if value.Type != gjson.Number {
			text = value.String()
		}
		if name.Str == message.HeaderKey {
			m.Recall(name.Str, text)
		} else {
			m.AddHeader(name.Str, text)
		}
	}
	if m.ReplyTo != "" {
		return message.CheckTopic(m.ReplyTo)
	}
	return nil
}
