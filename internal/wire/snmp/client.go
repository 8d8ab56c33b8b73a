package snmp

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A Client asks one agent, by version 3 if it has a User and by version 2c if not. One goroutine
// at a time may use it.
type Client struct {
	Address   string
	Community string
	User      *User
	Context   string
	Timeout   time.Duration // for each attempt
	Retries   int

	conn    net.Conn
	unwatch func() bool

	// These are what has been learnt of the agent's engine. They outlive a connection.
	engine         string
	keys           *Keys
	boots, seconds uint32
	heard          time.Time
}

// Dial looks the agent's name up and opens a socket, which is of use until ctx ends.
func (c *Client) Dial(ctx context.Context) error {
	dialer := net.Dialer{Timeout: 10 * time.Second}
	conn, err := dialer.DialContext(ctx, "udp", c.Address)
	if err != nil {
		return err
	}
	c.conn, c.unwatch = conn, context.AfterFunc(ctx, func() { _ = conn.Close() })
	return nil
}

// Close frees the socket. The client may dial again.
func (c *Client) Close() {
	c.unwatch()
	_ = c.conn.Close() // nothing waits to be written
}

// A StatusError is an agent's refusal of a request that it has read.
type StatusError struct {
	Status int64
	Index  int64 // of the variable at fault, from 1; or 0
}

// The statuses that a reader meets.
const (
	TooBig       = 1
	NoSuchName   = 2
	GenErr       = 5
	NoAccess     = 6
	Unauthorized = 16
)

func (e *StatusError) Error() string {
	names := map[int64]string{
		TooBig: "tooBig", NoSuchName: "noSuchName", GenErr: "genErr", NoAccess: "noAccess",
		Unauthorized: "authorizationError; check the user's rights and security level",
	}
	if name, ok := names[e.Status]; ok {
		return "the agent answers " + name
	}
	return fmt.Sprintf("the agent answers with error status %d", e.Status)
}

// Get asks for the variables. The answer is as the agent gives it, and may not match them.
func (c *Client) Get(oids []OID) ([]Varbind, error) {
	request := PDU{Type: Get, Varbinds: make([]Varbind, len(oids))}
	for i, oid := range oids {
		request.Varbinds[i] = Varbind{OID: oid, Type: Null}
	}
	return c.ask(request)
}

// Walk visits the variables under root in order, so many to a request, until visit returns an error.
// A variable whose name cannot be read is visited too, with no OID.
func (c *Client) Walk(root OID, repetitions int, visit func(Varbind) error) error {
	for last := root; ; {
		answer, err := c.ask(PDU{Type: GetBulk, ErrorIndex: int64(repetitions), Varbinds: []Varbind{{OID: last, Type: Null}}})
		_, refused := errors.AsType[*StatusError](err)
		switch {
		case (refused || err == nil && len(answer) == 0) && repetitions > 1:
			repetitions /= 2 // so that all before the variable at fault is still read
			continue
		case err != nil:
			return err
		}
		asked := last
		for _, v := range answer {
			switch {
			case v.OID == nil:
			case v.Type == EndOfMibView:
				return nil
			case slices.Compare(v.OID, last) <= 0:
				return fmt.Errorf("the agent gives %v after %v, so its walk would never end", v.OID, last)
			case !v.OID.Under(root):
				return nil
			default:
				last = v.OID
			}
			if err := visit(v); err != nil {
				return err
			}
		}
		if slices.Equal(last, asked) {
			return fmt.Errorf("the agent's answer has no variable after %v", last)
		}
	}
}

func (c *Client) ask(request PDU) ([]Varbind, error) {
	// Version 3 may first have to learn the agent's engine, and then its clock.
	for range 4 {
		answer, err := c.exchange(c.envelope(request))
		switch {
		case err != nil:
			return nil, err
		case answer.Type == Response && answer.ErrorStatus != 0:
			return nil, &StatusError{answer.ErrorStatus, answer.ErrorIndex}
		case answer.Type == Response:
			return answer.Varbinds, nil
		}
		if err := c.learn(answer); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the agent keeps refusing its own engine id or time")
}

func (c *Client) envelope(request PDU) *Message {
	var random [4]byte
	_, _ = rand.Read(random[:]) // it never fails
	request.RequestID = int64(binary.BigEndian.Uint32(random[:]) >> 1)
	switch {
	case c.User == nil:
		return &Message{Version: V2c, Community: c.Community, PDU: request}
	case c.keys == nil:
		return &Message{Version: V3, MessageID: request.RequestID, PDU: PDU{Type: Get, RequestID: request.RequestID}}
	}
	return &Message{
		Version: V3, MessageID: request.RequestID, Level: c.User.Level, User: c.User.Name, PDU: request,
		Engine: c.engine, Boots: c.boots, Seconds: c.seconds + uint32(time.Since(c.heard)/time.Second), ContextEngine: c.engine, Context: c.Context,
	}
}

// learn takes the agent's engine from a report, or returns the refusal that the report is.
func (c *Client) learn(report *Message) error {
	var reason OID
	if len(report.Varbinds) > 0 {
		reason = report.Varbinds[0].OID
	}
	switch {
	case report.Engine != "" && report.Engine != c.engine:
		c.engine, c.keys = report.Engine, c.User.Keys(report.Engine)
	case reason.Under(NotInTimeWindows):
	case reason.Under(UnknownUserNames):
		return fmt.Errorf("the agent has no user %q", c.User.Name)
	case reason.Under(WrongDigests):
		return errors.New("the agent finds the digest wrong; check auth and auth_password")
	case reason.Under(DecryptionErrors):
		return errors.New("the agent cannot decrypt the request; check privacy and privacy_password")
	case reason.Under(UnsupportedLevels):
		return errors.New("the agent does not take this security level from the user; check which passwords it has")
	default:
		return fmt.Errorf("the agent refuses the request, with the report %v", reason)
	}
	c.boots, c.seconds, c.heard = report.Boots, report.Seconds, time.Now()
	return nil
}

var packets = sync.Pool{New: func() any { return new([MaxPacket + 32]byte) }}

// exchange returns the answer to a request. Whatever else arrives is passed over, since it may be
// late, or not from the agent at all.
func (c *Client) exchange(request *Message) (*Message, error) {
	packet, _ := packets.Get().(*[MaxPacket + 32]byte)
	defer packets.Put(packet)
	encoded := request.Encode(c.keys)
	var odd error
	for range c.Retries + 1 {
		_, err := c.conn.Write(encoded)
		if err == nil {
			err = c.conn.SetReadDeadline(time.Now().Add(c.Timeout))
		}
		for err == nil {
			var size int
			size, err = c.conn.Read(packet[:])
			if err != nil {
				break
			}
			answer, why := c.match(request, bytes.Clone(packet[:size]))
			if answer != nil {
				return answer, nil
			}
			if why != nil {
				odd = why
			}
		}
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil, errors.New("connection refused: no agent listens on its port")
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
	}
	if odd != nil {
		return nil, fmt.Errorf("its answer is of no use: %w", odd)
	}
	silentOn := "community"
	if c.User != nil {
		silentOn = "privacy_password"
	}
	return nil, fmt.Errorf("no answer within the timeout of %v; check the address, the firewall and the %s", c.Timeout, silentOn)
}

// match returns the answer in a packet, or why there is none. A late answer gives neither.
func (c *Client) match(request *Message, packet []byte) (*Message, error) {
	m, err := Decode(packet)
	switch {
	case err != nil:
		return nil, err
	case m.Version != request.Version:
		return nil, fmt.Errorf("it is of version %v", m.Version)
	case m.MessageID != request.MessageID:
		return nil, nil
	case m.Level != NoAuth && c.keys == nil:
		return nil, errAuth
	}
	if err := m.Open(c.keys); err != nil {
		return nil, err
	}
	switch {
	case m.Type == Report && m.Version == V3:
		return m, nil
	case m.Type != Response || m.Version == V3 && c.keys == nil:
		return nil, fmt.Errorf("it is a %v", m.Type)
	case m.Level != request.Level:
		return nil, errors.New("it is not protected as the request was")
	case m.RequestID != request.RequestID:
		return nil, nil
	}
	return m, nil
}
