package zeromq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"sluice/egress"
	"sluice/internal/wire/zmtp"
)

// These bound one subscriber's subscriptions.
const (
	maxPrefix   = 1 << 10
	maxPrefixes = 1024
)

type peer struct {
	*zmtp.Conn
	prefixes [][]byte // never changed in place
	ponged   chan struct{}
	gone     chan struct{}
}

func (d *Destination) join(conn *zmtp.Conn) *peer {
	p := &peer{Conn: conn, ponged: make(chan struct{}, 1), gone: make(chan struct{})}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.peers = append(d.peers, p)
	return p
}

// read reads what a peer says until it or the destination is gone.
func (d *Destination) read(p *peer) {
	defer context.AfterFunc(d.life, func() { _ = p.Close() })()
	for {
		m, err := p.Receive()
		if err != nil || d.handle(p, m) != nil {
			break
		}
	}
	_ = p.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.peers = slices.DeleteFunc(d.peers, func(other *peer) bool { return other == p })
	close(p.gone)
}

func (d *Destination) handle(p *peer, m zmtp.Message) error {
	command, body := m.Command, m.Frames[0]
	if command == "" && len(body) > 0 && body[0] <= 1 { // as version 3.0 subscribes
		command, body = [...]string{zmtp.Cancel, zmtp.Subscribe}[body[0]], body[1:]
	}
	switch command {
	case zmtp.Ping:
		return p.Answer(body)
	case zmtp.Pong:
		select {
		case p.ponged <- struct{}{}:
		default:
		}
	case zmtp.Subscribe, zmtp.Cancel:
		d.mu.Lock()
		defer d.mu.Unlock()
		p.prefixes = slices.DeleteFunc(slices.Clone(p.prefixes), func(prefix []byte) bool { return bytes.Equal(prefix, body) })
		if command == zmtp.Subscribe {
			p.prefixes = append(p.prefixes, body)
		}
		if len(p.prefixes) > maxPrefixes || len(body) > maxPrefix {
			return errors.New("too many subscriptions")
		}
	}
	return nil
}

// receivers returns the peers that want messages, or says why there is none.
func (d *Destination) receivers() ([]*peer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	peers := slices.DeleteFunc(slices.Clone(d.peers), func(p *peer) bool { return d.cfg.Socket == "pub" && len(p.prefixes) == 0 })
	switch {
	case len(peers) > 0:
		return peers, nil
	case len(d.peers) > 0:
		return nil, errors.New("no peer has subscribed to anything")
	case d.refused != nil:
		return nil, fmt.Errorf("no peer is connected, and one was turned away: %w", d.refused)
	}
	return nil, errors.New("no peer is connected")
}

// share returns what each of the peers is to get.
func (d *Destination) share(messages [][][]byte, peers []*peer) [][][][]byte {
	shares := make([][][][]byte, len(peers))
	if d.cfg.Socket == "push" {
		for i := range shares {
			shares[i] = make([][][]byte, 0, len(messages)/len(peers)+1)
		}
		for _, frames := range messages {
			d.next = (d.next + 1) % len(peers)
			shares[d.next] = append(shares[d.next], frames)
		}
		return shares
	}
	for i, p := range peers {
		d.mu.Lock()
		prefixes := p.prefixes
		d.mu.Unlock()
		for _, frames := range messages {
			if slices.ContainsFunc(prefixes, func(prefix []byte) bool { return bytes.HasPrefix(frames[0], prefix) }) {
				shares[i] = append(shares[i], frames)
			}
		}
	}
	return shares
}

// send returns once the peer has read the messages, or has been hung up on.
func (p *peer) send(ctx context.Context, messages [][][]byte) error {
	defer context.AfterFunc(ctx, func() { _ = p.Close() })()
	for _, frames := range messages {
		p.Send(frames...)
	}
	if !p.Heartbeats {
		if p.Flush() == nil {
			return nil
		}
	} else if p.Ping() == nil {
		select {
		case <-p.ponged:
			return nil
		case <-p.gone:
			if len(p.ponged) > 0 {
				return nil
			}
		}
	}
	_ = p.Close()
	<-p.gone
	if ctx.Err() != nil {
		return fmt.Errorf("%v: %w", p.RemoteAddr(), context.Cause(ctx))
	}
	return &egress.HangUp{Cause: fmt.Errorf("%v hung up", p.RemoteAddr())}
}
