package zmtp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
)

const handshakeTime = 15 * time.Second

// partners are the sockets that each of Sluice's can talk to.
var partners = map[string][]string{"PUSH": {"PULL"}, "PULL": {"PUSH"}, "PUB": {"SUB", "XSUB"}, "SUB": {"PUB", "XPUB"}}

// A Peer is the settings of a socket that connects.
type Peer struct {
	// Address is the peer's host and port.
	Address string `yaml:"address"`
	// Username and Password log in by PLAIN, which hides nothing. The default is neither.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`
	// Curve encrypts, with Sluice as the client. The default is not to.
	Curve *Curve `yaml:"curve"`
}

// Check reports what is wrong with the settings of a socket, which connects unless it listens.
func (p *Peer) Check(listens bool, f config.Faults) {
	f.Warnf("ZeroMQ has no acks, so a message on its way is lost if the receiving end stops; use it only where that is acceptable")
	switch {
	case listens == (p.Address != ""):
		f.Addf("give either listen, to bind, or address, to connect")
	case !listens && !config.IsAddress(p.Address):
		f.At("address").Addf("write a host and a port with no tcp://, like 127.0.0.1:5555")
	}
	if p.Password != "" && p.Username == "" || len(p.Username) > 255 || len(p.Password) > 255 {
		f.At("password").Addf("needs a username, and each is at most 255 bytes")
	}
	if p.Curve != nil {
		if listens || p.Username != "" {
			f.At("curve").Addf("works only with address, and without username")
		}
		p.Curve.check(f.At("curve"))
	}
}

// Dial connects as a socket of this type. The limit is on the messages that it receives.
func (p *Peer) Dial(ctx context.Context, socket string, limit int) (*Conn, error) {
	raw, err := (&net.Dialer{Timeout: handshakeTime}).DialContext(ctx, "tcp", p.Address)
	if err != nil {
		return nil, err
	}
	c, err := p.open(ctx, raw, socket, limit)
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("%s: %w", p.Address, err)
	}
	return c, nil
}

func (p *Peer) open(ctx context.Context, raw net.Conn, socket string, limit int) (*Conn, error) {
	mechanism, login := "NULL", (*Conn).null
	if p.Curve != nil {
		mechanism, login = "CURVE", p.Curve.handshake
	} else if p.Username != "" {
		mechanism, login = "PLAIN", p.plain
	}
	c := NewConn(raw, socket, limit)
	if err := c.handshake(ctx, mechanism, false, login); err != nil {
		return nil, err
	}
	return c, nil
}

// Accept is Dial for a connection that came in, and that no budget pays for. See Conn.Accept.
func Accept(ctx context.Context, raw net.Conn, socket string, limit int, login func(user, password string) error) (*Conn, error) {
	c := NewConn(raw, socket, limit)
	if err := c.Accept(ctx, login); err != nil {
		return nil, err
	}
	return c, nil
}

// NewConn returns a connection that has read nothing, so that its Memory can be given a
// budget before Accept.
func NewConn(raw net.Conn, socket string, limit int) *Conn {
	socket = strings.ToUpper(socket)
	writeSize := bufferSize
	if socket == "PULL" || socket == "SUB" { // these send only commands
		writeSize = 512
	}
	c := &Conn{Conn: raw, socket: socket, limit: limit, out: bufio.NewWriterSize(raw, writeSize)}
	c.in.Charge(&c.Memory)
	return c
}

// Accept does the handshake of a connection that came in. The peer chooses NULL or PLAIN,
// and login decides, given nothing for NULL.
func (c *Conn) Accept(ctx context.Context, login func(user, password string) error) error {
	return c.handshake(ctx, "", true, func(c *Conn, own []byte) ([]byte, error) {
		name, body, err := c.readCommand()
		var user, password []byte
		if err != nil {
			return nil, err
		} else if name == "HELLO" {
			var ok bool
			user, body, _ = cutShort(body)
			password, _, ok = cutShort(body)
			if !ok {
				return nil, errMalformed
			}
		} else if name != "READY" {
			return nil, errMalformed
		}
		if err := login(string(user), string(password)); err != nil {
			_ = c.Command("ERROR", appendShort(nil, "400")) // as ZAP refuses a login
			return nil, err
		}
		if name == "HELLO" {
			body, err = c.exchange("WELCOME", nil, "INITIATE")
			if err != nil {
				return nil, err
			}
		}
		return body, c.Command("READY", own)
	})
}

// handshake's login trades this end's properties for the peer's.
func (c *Conn) handshake(ctx context.Context, mechanism string, server bool, login func(*Conn, []byte) ([]byte, error)) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	socket := c.socket
	own := append(binary.BigEndian.AppendUint32(appendShort(nil, "Socket-Type"), uint32(len(socket))), socket...)
	var theirs []byte
	err := c.greet(mechanism, server)
	if err == nil {
		theirs, err = login(c, own)
	}
	switch partner := socketType(theirs); {
	case ctx.Err() != nil:
		return fmt.Errorf("no ZeroMQ handshake: %w", ctx.Err())
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the peer hung up in the handshake; check that it is a %s socket, and its password or keys", partners[socket][0])
	case err != nil:
		return err
	case !slices.Contains(partners[socket], partner):
		return fmt.Errorf("the peer is a %.20q socket, and a %s needs a %s", partner, socket, partners[socket][0])
	}
	return nil
}

func (c *Conn) readFull(b []byte) error {
	got, err := c.take(len(b))
	copy(b, got)
	return err
}

// greet trades greetings. A server takes up the peer's mechanism, which libzmq names once it
// has seen our version.
func (c *Conn) greet(mechanism string, server bool) error {
	const mechanismAt, serverAt = 12, 32
	own, theirs := [64]byte{0: 0xff, 8: 1, 9: 0x7f, 10: 3, 11: 1}, [64]byte{}
	copy(own[mechanismAt:], mechanism)
	first := len(own)
	if server {
		first = mechanismAt
	}
	if _, err := c.Write(own[:first]); err != nil {
		return err
	}
	if err := c.readFull(theirs[:11]); err != nil {
		return err
	}
	if theirs[0] != 0xff || theirs[9]&1 == 0 || theirs[10] < 3 {
		return errors.New("the peer does not speak ZeroMQ 4 or later; check the port")
	}
	if err := c.readFull(theirs[11:]); err != nil {
		return err
	}
	c.Heartbeats = theirs[10] > 3 || theirs[11] > 0
	asked := string(bytes.TrimRight(theirs[mechanismAt:serverAt], "\x00"))
	if server {
		mechanism = "NULL"
		if asked == "PLAIN" {
			mechanism, own[serverAt] = asked, 1
		}
		copy(own[mechanismAt:], mechanism)
		if _, err := c.Write(own[first:]); err != nil {
			return err
		}
	}
	if asked != mechanism {
		return fmt.Errorf("the peer logs in by %q and this end by %s; give both a password, both keys, or neither", asked, mechanism)
	}
	return nil
}

func (c *Conn) readCommand() (name string, body []byte, err error) {
	flags, body, err := c.readFrame(0)
	body = bytes.Clone(body)                                                 // it may be kept across the next read
	if rest, garbled := bytes.CutPrefix(body, []byte("\x5eRROR")); garbled { // as libzmq 4.3's PLAIN server spells it
		body = append(appendShort(nil, "ERROR"), rest...)
	}
	field, body, ok := cutShort(body)
	switch {
	case err != nil && !errors.Is(err, ErrTooLarge):
		return "", nil, err
	case !ok || flags&flagCommand == 0:
		return "", nil, errMalformed
	case string(field) == "ERROR":
		reason, _, _ := cutShort(body)
		return "", nil, fmt.Errorf("the peer refused the login with %q; check the password or keys", reason)
	}
	return string(field), body, nil
}

// exchange sends a command, and returns the body of the one that must answer it.
func (c *Conn) exchange(command string, body []byte, answer string) ([]byte, error) {
	if err := c.Command(command, body); err != nil {
		return nil, err
	}
	name, body, err := c.readCommand()
	if err == nil && name != answer {
		err = errMalformed
	}
	return body, err
}

func (c *Conn) null(own []byte) ([]byte, error) { return c.exchange("READY", own, "READY") }

func (p *Peer) plain(c *Conn, own []byte) ([]byte, error) {
	if _, err := c.exchange("HELLO", appendShort(appendShort(nil, p.Username), p.Password.Reveal()), "WELCOME"); err != nil {
		return nil, err
	}
	return c.exchange("INITIATE", own, "READY")
}

func socketType(properties []byte) string {
	for {
		name, rest, ok := cutShort(properties)
		if !ok || len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return ""
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		if strings.EqualFold(string(name), "Socket-Type") {
			return string(rest[4:end])
		}
		properties = rest[end:]
	}
}
