// Package snmp takes traps and informs of versions 1, 2c and 3, and gives each as
// JSON. An inform is answered only once it is on disk.
//
// gosnmp is only the codec: its listener answers an inform as soon as a handler
// returns, whether or not that could store it.
package snmp

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/gosnmp/gosnmp"
	"golang.org/x/sync/errgroup"

	"sluice/ingress"
)

const (
	maxOwed   = 4096            // informs that wait for their answers; any more go unanswered
	stopGrace = 3 * time.Second // for those answers, at a stop

	notInTimeWindows = ".1.3.6.1.6.3.15.1.1.2.0"
	unknownEngineIDs = ".1.3.6.1.6.3.15.1.1.4.0"
)

// A Server is a trap receiver. The goroutine of Serve owns it.
type Server struct {
	cfg      Config
	input    *ingress.Input
	port     *ingress.Datagrams
	decoders []*gosnmp.GoSNMP // one for each user, and then one for everyone else
	engine   string
	clock    clock
	senders  map[sender]clock
	reports  map[string]uint32 // how many there have been, by OID
}

// Listen binds the port.
func Listen(cfg Config, input *ingress.Input) (*Server, error) {
	s := newServer(cfg, input.Site())
	var err error
	s.input = input
	s.port, err = input.BindDatagrams(cfg.Listen)
	return s, err
}

func newServer(cfg Config, site string) *Server {
	// An engine id of RFC 3411's form 5, which is opaque. It follows the site to a new box.
	sum := sha256.Sum256([]byte(site))
	s := &Server{cfg: cfg, engine: "\x80\x00\x00\x00\x05" + string(sum[:8]), clock: ownClock(), senders: map[sender]clock{}, reports: map[string]uint32{}}
	for name, u := range cfg.Users {
		s.decoders = append(s.decoders, u.decoder(name))
	}
	s.decoders = append(s.decoders, User{}.decoder(rand.Text()))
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
			if receipt, taken = s.port.Offer(ctx, from, e.sender, e.topic(), e, byte(min(len(answer), 1))); !taken {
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
	defer func() {
		if recover() != nil { // the codec indexes by lengths that the packet gives
			e, answer, err = nil, nil, errors.New("a malformed SNMP packet")
		}
	}()
	p, err := s.decode(data)
	if err != nil {
		return nil, nil, err
	}
	usm, _ := p.SecurityParameters.(*gosnmp.UsmSecurityParameters)
	if p.Version == gosnmp.Version3 && usm.AuthoritativeEngineID == "" {
		// The sender of an inform first asks for our engine id.
		answer, err = s.report(p, unknownEngineIDs, gosnmp.NoAuthNoPriv)
		return nil, answer, err
	}
	if p.Version == gosnmp.Version3 && p.MsgFlags&gosnmp.AuthNoPriv != 0 && !s.cfg.Users[usm.UserName].IgnoreTime && !s.timely(usm) {
		if usm.AuthoritativeEngineID != s.engine || p.PDUType != gosnmp.InformRequest {
			return nil, nil, errStale
		}
		// This is how a sender sets its notion of our clock, as after our restart.
		answer, err = s.report(p, notInTimeWindows, gosnmp.AuthNoPriv)
		return nil, answer, err
	}
	if p.PDUType != gosnmp.Trap && p.PDUType != gosnmp.SNMPv2Trap && p.PDUType != gosnmp.InformRequest {
		return nil, nil, fmt.Errorf("a %v is not a trap or an inform", p.PDUType)
	}
	e = newEvent(p, from)
	if s.cfg.KeepOriginal {
		e.Original = data
	}
	if p.Version == gosnmp.Version3 {
		e.sender = ingress.Credentials{User: usm.UserName, ProvedBy: "snmpv3"}
		if usm.AuthoritativeEngineID == s.engine {
			s.stamp(usm)
		}
		// The answer needs a salt of its own, or it would be encrypted as the inform was.
		e.User, usm.PrivacyParameters = usm.UserName, make([]byte, 8*min(len(usm.PrivacyParameters), 1))
		_, _ = rand.Read(usm.PrivacyParameters)
	} else if e.User = s.owner(p.Community); e.User != "" {
		e.sender = ingress.Credentials{User: e.User, ProvedBy: "community"}
	} else if s.cfg.asks() && !s.cfg.Anonymous {
		return nil, nil, errors.New("an SNMP community that is not in `communities`")
	}
	if e.Inform {
		p.PDUType, p.Error, p.ErrorIndex, p.MsgFlags = gosnmp.GetResponse, gosnmp.NoError, 0, p.MsgFlags&gosnmp.AuthPriv
		if answer, err = p.MarshalMsg(); err != nil {
			p.Variables = nil // a value that cannot be echoed must not cost the inform
			answer, err = p.MarshalMsg()
		}
	}
	return e, answer, err
}

// report turns a packet into the answer that says why it was not taken.
func (s *Server) report(p *gosnmp.SnmpPacket, oid string, level gosnmp.SnmpV3MsgFlags) ([]byte, error) {
	usm, _ := p.SecurityParameters.(*gosnmp.UsmSecurityParameters)
	s.stamp(usm)
	s.reports[oid]++
	usm.PrivacyParameters, p.ContextEngineID, p.PDUType, p.MsgFlags = nil, s.engine, gosnmp.Report, level
	p.Variables = []gosnmp.SnmpPDU{{Name: oid, Type: gosnmp.Counter32, Value: s.reports[oid]}}
	return p.MarshalMsg()
}

func (s *Server) stamp(usm *gosnmp.UsmSecurityParameters) {
	usm.AuthoritativeEngineID, usm.AuthoritativeEngineBoots, usm.AuthoritativeEngineTime = s.engine, s.clock.boots, uint32(s.clock.now())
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

// decode returns a packet of version 1 or 2c, one from a user of version 3, or one
// that asks for our engine id.
func (s *Server) decode(data []byte) (p *gosnmp.SnmpPacket, err error) {
	for _, d := range s.decoders {
		if p, err = d.UnmarshalTrap(bytes.Clone(data), true); err != nil {
			continue
		}
		if p.Version == gosnmp.Version1 || p.Version == gosnmp.Version2c {
			return p, nil
		}
		usm, ok := p.SecurityParameters.(*gosnmp.UsmSecurityParameters)
		if ok && p.Version == gosnmp.Version3 && p.SecurityModel == gosnmp.UserSecurityModel &&
			(usm.AuthoritativeEngineID == "" || p.MsgFlags&gosnmp.AuthPriv == d.MsgFlags) {
			return p, nil
		}
	}
	return nil, errors.New("not SNMP, or version 3 with a user, password or security level that is not in `users`")
}
