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
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/internal/backoff"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/zmtp"
)

const (
	commitBytes = 256 << 10
	// The frame of headers is bounded so that a subscriber's protocol can carry them.
	maxHeaderBytes = 8 << 10
)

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

// A Server takes messages until its context ends. One that listens also has Addr.
type Server interface{ Serve(context.Context) error }

type socket struct {
	cfg   Config
	input *ingress.Input
	limit int
}

// Listen binds the port if the config has one, and connects to nothing.
func Listen(cfg Config, input *ingress.Input) (Server, error) {
	s := socket{cfg, input, int(cmp.Or(cfg.MaxMessage, 1<<20))}
	if cfg.Listen == "" {
		return dialer{s}, nil
	}
	l, err := cfg.Bind(input)
	return listener{s, l}, err
}

type listener struct {
	socket
	net.Listener
}

func (l listener) Serve(ctx context.Context) error {
	ingress.Accept(ctx, l.Listener, func(ctx context.Context, raw net.Conn) {
		var principal *ingress.Principal
		conn, err := zmtp.Accept(ctx, raw, l.cfg.Socket, l.limit, func(user, password string) (err error) {
			principal, err = l.input.Login(ctx, ingress.Credentials{User: user, Password: password, Client: user}.Over(raw))
			return err
		})
		if principal != nil {
			defer principal.Close()
		}
		if err == nil {
			err = l.receive(ctx, conn, principal)
		}
		if ctx.Err() == nil && !errors.Is(err, io.EOF) {
			l.input.Refused(err, "address", raw.RemoteAddr().String())
		}
	})
	return nil
}

type dialer struct{ socket }

func (d dialer) Serve(ctx context.Context) error {
	var logged time.Time
	for retry := new(backoff.Timer); ctx.Err() == nil; retry.Wait(ctx) {
		if err := d.visit(ctx); ctx.Err() == nil && time.Since(logged) > time.Minute {
			logged = time.Now()
			d.input.Log.Warn("not connected to the ZeroMQ peer; it will be tried again", "cause", err)
		}
	}
	return nil
}

func (d dialer) visit(ctx context.Context) error {
	conn, err := d.cfg.Dial(ctx, d.cfg.Socket, d.limit)
	if err != nil {
		return err
	}
	defer conn.Close()
	principal, err := d.input.Login(ctx, ingress.Credentials{Address: d.cfg.Address})
	if err != nil {
		return err
	}
	defer principal.Close()
	return d.receive(ctx, conn, principal)
}

// receive stores what a peer sends, and returns why it could not go on.
func (s socket) receive(ctx context.Context, conn *zmtp.Conn, principal *ingress.Principal) error {
	defer s.input.Connected()()
	ctx, cancel := principal.Bound(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if s.cfg.Socket == "sub" {
		prefixes := s.cfg.Subscribe
		if len(prefixes) == 0 {
			prefixes = []string{""}
		}
		for _, prefix := range prefixes {
			if err := conn.SubscribeTo(prefix); err != nil {
				return err
			}
		}
	}
	p, staged := principal.Publisher(), 0
	var receipt ingress.Receipt
	for {
		got, err := conn.Receive()
		if errors.Is(err, zmtp.ErrTooLarge) {
			s.input.Refused(fmt.Errorf("%w; raise max_message, which is %v", err, config.Size(s.limit)))
			err = nil
		} else if err == nil && got.Command == "" {
			staged += s.add(p, got.Frames)
		}
		if staged > 0 && (err != nil || got.Command != "" || staged >= commitBytes || !conn.Buffered()) {
			stored, refused := p.Submit(ctx)
			if refused != nil {
				return refused
			}
			// A ping covers all before it, and a batch that wrote nothing is ready at once.
			if !stored.Ready() {
				receipt = stored
			}
			staged = 0
		}
		if err == nil && got.Command == zmtp.Ping {
			if err = receipt.Wait(ctx); err == nil {
				err = conn.Answer(got.Frames[0])
			}
		}
		if err != nil {
			return err
		}
	}
}

// add stages a message, and returns about how large it is. One that is refused is counted
// and passed over, since there is no way to tell its sender.
func (s socket) add(p *ingress.Publisher, frames [][]byte) int {
	m := message.Message{Topic: cmp.Or(s.cfg.Topic, s.input.Name), Payload: frames[len(frames)-1], QoS: 1}
	if len(frames) > 1 {
		m.Topic = message.Borrow(frames[0])
	}
	var err error
	if len(frames) > 3 {
		err = fmt.Errorf("a message has %d frames; send at most a topic, headers and a payload", len(frames))
	} else if len(frames) == 3 {
		err = readHeaders(frames[1], &m)
	}
	if err == nil {
		err = p.Add(&m)
	}
	if err != nil {
		s.input.Refused(err)
		return 0
	}
	size := len(m.Payload) + len(m.Topic)
	if len(frames) == 3 {
		size += len(frames[1])
	}
	return size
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
