// Package snmp takes traps and informs of versions 1, 2c and 3, and gives each as
// JSON. An inform is answered only once it is on disk.
package snmp

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/ingress"
	"sluice/internal/mib"
	wire "sluice/internal/wire/snmp"
)

const (
	maxOwed     = 4096            // informs that wait for their answers; any more go unanswered
	stopGrace   = 3 * time.Second // for those answers, at a stop
	maxEngineID = 64              // bytes; RFC 3411 allows 32
	maxKeys     = 4096            // pairs of a user and an engine whose keys are kept; one more clears them
)

// A Server is a trap receiver. The goroutine of Serve owns it.
type Server struct {
	cfg     Config
	input   *ingress.Input
	port    *ingress.Datagrams
	mibs    *mib.Tree
	users   map[string]*wire.User
	keys    map[sender]*wire.Keys
	engine  string
	clock   clock
	senders map[sender]clock
	reports map[string]uint32 // how many there have been, by OID
}

// Listen binds the port.
func Listen(cfg Config, input *ingress.Input) (*Server, error) {
	mibs, _ := mib.Load(cfg.MIBs) // Check has warned of its faults
	s := newServer(cfg, input.Site(), mibs)
	var err error
	s.input = input
	s.port, err = input.BindDatagrams(cfg.Listen)
	return s, err
}

func newServer(cfg Config, site string, mibs *mib.Tree) *Server {
	// An engine id of RFC 3411's form 5, which is opaque. It follows the site to a new box.
	sum := sha256.Sum256([]byte(site))
	s := &Server{
		cfg: cfg, mibs: mibs, engine: "\x80\x00\x00\x00\x05" + string(sum[:8]), clock: ownClock(),
		users: map[string]*wire.User{}, keys: map[sender]*wire.Keys{}, senders: map[sender]clock{}, reports: map[string]uint32{},
	}
	for name, u := range cfg.Users {
		s.users[name] = u.User(name)
	}
	return s
}

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.port.LocalAddr() }

// Serve takes notifications until ctx ends, and then sends the answers that it owes.
func (s *Server) Serve(ctx context.Context) error {
	owing, giveUp := ingress.WithGrace(ctx, stopGrace)
	defer giveUp()
	var owed errgroup.Group
	owed.SetLimit(maxOwed)
	err := s.port.Serve(ctx, func(data []byte, from netip.AddrPort) {
		e, answer, err := s.read(data, from.Addr())
		if err != nil {
			s.input.Refused(err, "address", from.Addr())
			return
		}
		var receipt ingress.Receipt
		if e != nil {
			var taken bool
			receipt, taken = s.port.Offer(ctx, from, e.sender, e.topic(), e, byte(min(len(answer), 1)))
			if !taken {
				return
			}
		}
		if answer != nil {
			owed.TryGo(func() error {
				if receipt.Wait(owing) == nil {
					_, _ = s.port.WriteToUDPAddrPort(answer, from) // the sender tries again
				}
				return nil
			})
		}
	})
	return errors.Join(err, owed.Wait(), s.port.Close())
}

// read returns the event in a packet, if it has one, and the answer that it asks for.
func (s *Server) read(data []byte, from netip.Addr) (e *event, answer []byte, err error) {
	m, err := wire.Decode(data)
	if err != nil {
		return nil, nil, err
	}
	var keys *wire.Keys
	if m.Version == wire.V3 {
		if m.Engine == "" { // the sender of an inform first asks for our engine id
			return nil, s.report(m, wire.UnknownEngineIDs, nil), nil
		}
		keys, err = s.open(m)
		if err != nil {
			return nil, nil, fmt.Errorf("an SNMP packet from user %.40q: %w", m.User, err)
		}
	}
	if m.Level != wire.NoAuth && !s.cfg.Users[m.User].IgnoreTime && !s.timely(m) {
		if m.Engine != s.engine || m.Type != wire.Inform {
			return nil, nil, errStale
		}
		// This is how a sender sets its notion of our clock, as after our restart.
		return nil, s.report(m, wire.NotInTimeWindows, keys), nil
	}
	if m.Type != wire.TrapV1 && m.Type != wire.Trap && m.Type != wire.Inform {
		return nil, nil, fmt.Errorf("a %v is not a trap or an inform", m.Type)
	}
	sender := ingress.Credentials{User: m.User, ProvedBy: "snmpv3"}
	if m.Version != wire.V3 {
		sender = ingress.Credentials{User: s.owner(m.Community), ProvedBy: "community"}
	}
	if sender.User == "" {
		if s.cfg.asks() && !s.cfg.Anonymous {
			return nil, nil, errors.New("an SNMP community that is not in `communities`")
		}
		sender = ingress.Credentials{}
	}
	e = newEvent(m, from, s.mibs)
	e.sender, e.User = sender, sender.User
	if s.cfg.KeepOriginal {
		e.Original = data
	}
	if e.Inform {
		if m.Engine == s.engine {
			s.stamp(m)
		}
		m.Type, m.ErrorStatus, m.ErrorIndex = wire.Response, 0, 0
		answer = m.Encode(keys)
	}
	return e, answer, nil
}

// open proves that a packet of version 3 is from its user, and returns the keys for an answer.
func (s *Server) open(m *wire.Message) (*wire.Keys, error) {
	user, from := s.users[m.User], sender{m.User, m.Engine}
	switch {
	case user == nil:
		return nil, errors.New("that user is not in `users`")
	case m.Level != user.Level:
		return nil, errors.New("its security level is not the one that the user's passwords give")
	case len(m.Engine) > maxEngineID:
		return nil, fmt.Errorf("its engine id is longer than %d bytes", maxEngineID)
	}
	keys := s.keys[from]
	if keys == nil {
		keys = user.Keys(m.Engine)
	}
	if err := m.Open(keys); err != nil {
		return nil, err
	}
	if len(s.keys) == maxKeys {
		clear(s.keys)
	}
	s.keys[from] = keys
	return keys, nil
}

// report returns the answer that says why a packet was not taken. It is signed if there are keys.
func (s *Server) report(m *wire.Message, reason wire.OID, keys *wire.Keys) []byte {
	s.stamp(m)
	s.reports[reason.String()]++
	m.ContextEngine, m.Level = s.engine, wire.NoAuth
	if keys != nil {
		m.Level = wire.AuthOnly
	}
	m.PDU = wire.PDU{Type: wire.Report, RequestID: m.RequestID, Varbinds: []wire.Varbind{wire.Number(reason, wire.Counter32, s.reports[reason.String()])}}
	return m.Encode(keys)
}

func (s *Server) stamp(m *wire.Message) {
	m.Engine, m.Boots, m.Seconds = s.engine, s.clock.boots, uint32(s.clock.now())
}

// owner returns the user that has a community, or "".
func (s *Server) owner(community string) (user string) {
	for name, c := range s.cfg.Communities {
		if subtle.ConstantTimeCompare([]byte(c.Reveal()), []byte(community)) == 1 {
			user = name
		}
	}
	return user
}
