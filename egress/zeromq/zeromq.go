// Package zeromq sends from a PUSH or a PUB socket. ZeroMQ has no acks, so a message
// counts as delivered once the peer's library has read it, which the answer to a ping
// shows. With no peer, messages wait. Nothing is queued in memory.
package zeromq

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/zmtp"
)

const (
	// A peer that takes longer over a batch is hung up on. Only a subscriber holds others up.
	pullerPatience     = time.Minute
	subscriberPatience = 10 * time.Second
	peerWait           = 2 * time.Second // before Open says that there is none
	maxPeers           = 1024
)

// Config is an egress of type zeromq.
type Config struct {
	// Socket is push, the default, or pub.
	Socket string `yaml:"socket"`
	// Listen is a host and port to bind. Peers must then give Username and Password, if those are set.
	Listen string `yaml:"listen"`
	// Anonymous allows a listener off loopback that has no Username.
	Anonymous bool `yaml:"anonymous"`
	zmtp.Peer `yaml:",inline"`
	// Frames is 1 for the payload alone, 2 for the topic and the payload, and 3 for headers
	// between those. The default is 2.
	Frames int `yaml:"frames"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Socket = cmp.Or(strings.ToLower(c.Socket), "push")
	f.At("socket").OneOf(c.Socket, "push", "pub")
	c.Peer.Check(c.Listen != "", f)
	if c.Listen != "" {
		host, _, err := net.SplitHostPort(c.Listen)
		if ip, _ := netip.ParseAddr(host); err != nil || strings.Contains(host, "/") {
			f.At("listen").Addf("write a host and a port with no tcp://, like 127.0.0.1:5555")
		} else if !ip.IsLoopback() && !strings.EqualFold(host, "localhost") && c.Password == "" && !c.Anonymous {
			f.At("listen").Addf("anyone who can reach %s could take messages; set username and password, or allow that with anonymous: true", c.Listen)
		}
	}
	if c.Frames < 0 || c.Frames > 3 {
		f.At("frames").Addf("must be 1, 2 or 3")
	}
}

// A Destination is one socket, which its lanes share.
type Destination struct {
	cfg     Config
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	turn    chan struct{} // held to dial, send or ping, and guards next
	next    int           // the puller that got the last message
	lanes   [message.Lanes]egress.Attempts

	mu      sync.Mutex // guards these, and the peers' prefixes
	peers   []*peer
	refused error // why the last peer to call was not let in
}

// New binds the port if the config has one, and connects to nothing.
func New(cfg Config) (*Destination, error) {
	d := &Destination{cfg: cfg, turn: make(chan struct{}, 1)}
	d.life, d.end = context.WithCancel(context.Background())
	if cfg.Listen != "" {
		listener, err := net.Listen("tcp", cfg.Listen)
		if err != nil {
			return nil, err
		}
		d.running.Go(func() { d.accept(listener) })
	}
	return d, nil
}

// Close frees the port and hangs up.
func (d *Destination) Close() error {
	d.end()
	d.running.Wait()
	return nil
}

func (d *Destination) accept(listener net.Listener) {
	d.running.Go(func() {
		<-d.life.Done()
		_ = listener.Close()
	})
	places := make(chan struct{}, maxPeers)
	for d.life.Err() == nil {
		raw, err := listener.Accept()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, or closed
			continue
		}
		select {
		case places <- struct{}{}:
		default:
			_ = raw.Close()
			continue
		}
		d.running.Go(func() {
			defer func() { _ = raw.Close(); <-places }()
			conn, err := zmtp.Accept(d.life, raw, d.cfg.Socket, maxPrefix, d.login)
			d.mu.Lock()
			d.refused = err
			d.mu.Unlock()
			if err == nil {
				d.read(d.join(conn))
			}
		})
	}
}

func (d *Destination) login(user, password string) error {
	if d.cfg.Username != "" && (user != d.cfg.Username || subtle.ConstantTimeCompare([]byte(password), []byte(d.cfg.Password.Reveal())) != 1) {
		return errors.New("it gave the wrong username or password")
	}
	return nil
}

func (d *Destination) take(ctx context.Context) (release func(), err error) {
	select {
	case d.turn <- struct{}{}:
		return func() { <-d.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Open waits a little for a peer that wants messages.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	release, err := d.take(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	d.mu.Lock()
	dial := d.cfg.Address != "" && len(d.peers) == 0
	d.mu.Unlock()
	if dial {
		conn, err := d.cfg.Dial(ctx, d.cfg.Socket, maxPrefix)
		if err != nil {
			return nil, err
		}
		p := d.join(conn)
		d.running.Go(func() { d.read(p) })
	}
	for deadline := time.Now().Add(peerWait); ; time.Sleep(20 * time.Millisecond) {
		_, err = d.receivers()
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return session{d, &d.lanes[lane]}, err
		}
	}
}

type session struct {
	*Destination
	attempts *egress.Attempts
}

func (session) Terms() egress.Terms { return egress.Terms{Messages: 1000} }

func (session) Close() {}

func (s session) Alive(ctx context.Context) error { return s.deliver(ctx, nil, 0) }

func (s session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	each := cmp.Or(s.cfg.Frames, 2)
	frames := make([][]byte, 0, each*len(batch.Items))
	var topics []byte
	for i := range batch.Items {
		item := &batch.Items[i]
		if each > 1 {
			topics = append(topics, item.Topic...)
			frames = append(frames, topics[len(topics)-len(item.Topic):])
		}
		if each > 2 {
			headers, _ := json.Marshal(egress.Table[string](item.Properties(), message.Naming{MaxBytes: 255})) // only texts
			frames = append(frames, headers)
		}
		frames = append(frames, item.Message.Payload)
	}
	messages := slices.AppendSeq(make([][][]byte, 0, len(batch.Items)), slices.Chunk(frames, each))
	return func(ctx context.Context) error {
		err := s.deliver(ctx, messages, egress.PayloadBytes(batch.Items))
		return s.attempts.Judge(batch.Items[0].Mark, len(batch.Items), err)
	}, nil
}

// deliver deals messages to pullers in turn, or copies them to their subscribers. It
// fails if any puller did not read its share, or if no subscriber did.
func (s session) deliver(ctx context.Context, messages [][][]byte, bytes int) error {
	d := s.Destination
	release, err := d.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	peers, err := d.receivers()
	if err != nil {
		return err
	}
	shares, patience := d.share(messages, peers), pullerPatience
	if d.cfg.Socket == "pub" {
		patience = subscriberPatience
	}
	// One of several subscribers must not hold the others up, even on a slow line.
	if bytes > 0 && (d.cfg.Socket == "push" || len(peers) == 1) {
		patience = s.attempts.Patience(patience, bytes).Round(time.Second)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it has not read its messages for %v: %w", patience, context.DeadlineExceeded))
	defer cancel()
	errs := make([]error, len(peers))
	var sending sync.WaitGroup
	for i, p := range peers {
		sending.Go(func() { errs[i] = p.send(ctx, shares[i]) })
	}
	sending.Wait()
	if d.cfg.Socket == "pub" && slices.Contains(errs, nil) {
		return nil
	}
	return cmp.Or(errs...)
}
