package mqtt

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const (
	// maxAliases is how many topic aliases a connection has in each direction.
	maxAliases = 64
	// maxConnect is the largest packet that is read from a client who has not logged in.
	maxConnect = 4 * ingress.SmallPacket
	// takeoverGrace lets a connection read the last packets of a client that has
	// hung up and come straight back, its DISCONNECT above all.
	takeoverGrace = 100 * time.Millisecond
)

// handshake answers the client's CONNECT. It leaves c with a session, or ended.
func (c *conn) handshake() {
	c.out.wakes.Store(1) // nothing is delivered before the CONNACK
	c.out.run, c.out.turn = c.deliver, make(chan struct{}, 1)
	connect, err := c.readConnect()
	if err != nil {
		c.end(err)
		return
	}
	_ = c.net.SetReadDeadline(time.Time{})
	ack, err := c.attach(connect)
	if err != nil {
		c.end(err)
		return
	}
	_ = c.net.SetWriteDeadline(time.Now().Add(flushTime))
	c.server.broker.Traffic().Connections.Add(1)
	if err := c.write(ack.Append(nil, c.version), 0); err != nil {
		c.end(err)
	}
	_ = c.net.SetWriteDeadline(time.Time{})
	c.reader.SetLimit(int(c.server.cfg.MaxPacket))
	c.principal.Watch(func(err error) { c.end(c.refusal(err, mqtt.NotAuthorized)) })
	c.startPulse(time.Duration(*cmp.Or(ack.KeepAlive, &connect.KeepAlive)) * time.Second)
	go c.out.run()
}

func (c *conn) readConnect() (*mqtt.Connect, error) {
	f, err := c.reader.Read()
	switch _, refused := errors.AsType[*mqtt.Error](err); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, mqtt.Errorf(mqtt.ProtocolError, "no CONNECT came within %v", c.server.cfg.ConnectTimeout)
	case refused, errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET): // a health check just hangs up
		return nil, err
	case err != nil:
		return nil, mqtt.Errorf(mqtt.ProtocolError, "no CONNECT could be read: %v", err)
	}
	c.server.broker.Traffic().Received.Add(broker.Tally{Packets: 1, Bytes: f.Size()})
	p := new(mqtt.Connect)
	err = p.Decode(f)
	c.version, c.clientID, c.quiet, c.bridge = p.Version, strings.Clone(p.ClientID), p.NoProblemInfo, p.Bridge
	if p.MaxPacketSize != 0 {
		c.maxPacket = int(min(p.MaxPacketSize, mqtt.MaxPacket))
	}
	switch {
	case err != nil:
		return nil, err
	case p.AuthMethod != "":
		return nil, mqtt.Errorf(mqtt.BadAuthMethod, "the authentication method %.64q is not offered", p.AuthMethod)
	case p.ClientID == "" && p.Version != mqtt.V5 && !p.CleanStart:
		return nil, mqtt.Errorf(mqtt.ClientIDNotValid, "a session that is to be kept needs a client id")
	case p.ClientID == "" && c.server.cfg.RequireClientID:
		return nil, mqtt.Errorf(mqtt.ClientIDNotValid, "this listener requires a client id")
	case !strings.HasPrefix(p.ClientID, c.server.cfg.ClientIDPrefix):
		return nil, mqtt.Errorf(mqtt.NotAuthorized, "the client id does not begin with the listener's client_id_prefix")
	case p.Will != nil:
		return p, c.checkWill(p.Will)
	}
	return p, nil
}

// checkWill holds a will to the limits on messages, and mounts it.
func (c *conn) checkWill(will *message.Message) error {
	cfg := &c.server.cfg
	err := message.CheckTopic(will.Topic)
	if err == nil {
		will.Topic = cfg.MountPoint + will.Topic
		err = message.CheckTopic(will.Topic)
	}
	if err != nil {
		return mqtt.Errorf(mqtt.TopicNameInvalid, "the will cannot be published: %v", err)
	}
	if err := cfg.checkPayload(will); err != nil {
		reason := mqtt.PacketTooLarge
		if c.version != mqtt.V5 {
			reason = mqtt.NotAuthorized
		}
		return mqtt.Errorf(reason, "the will cannot be published: %v", err)
	}
	return cfg.checkFlags(will)
}

// attach takes the client's session from the broker, and returns the terms.
func (c *conn) attach(p *mqtt.Connect) (*mqtt.Connack, error) {
	cfg := &c.server.cfg
	ack := &mqtt.Connack{
		ReceiveMaximum: uint16(cfg.ReceiveMaximum), MaxPacketSize: uint32(cfg.MaxPacket), TopicAliasMaximum: maxAliases,
		NoRetain: cfg.RefuseRetained,
	}
	if most := cfg.maxQoS(); most < 2 {
		ack.MaxQoS = &most
	}
	if p.Version == mqtt.V5 {
		if c.clientID == "" {
			c.clientID = "auto-" + rand.Text()
			ack.AssignedClientID = c.clientID
		}
		if limit := uint16(cfg.MaxKeepAlive / time.Second); limit > 0 && (p.KeepAlive == 0 || p.KeepAlive > limit) {
			ack.KeepAlive = &limit
		}
	} else if !p.CleanStart {
		p.SessionExpiry = mqtt.NeverExpires
	}
	if err := c.login(p); err != nil {
		return nil, err
	}
	c.transient, c.out.maxAliases = p.SessionExpiry == 0, int(min(p.TopicAliasMaximum, maxAliases))
	name, view := c.principal.Own(c.clientID), broker.View(c.principal)
	if cfg.SharedClientIDs {
		name = c.principal.Shared(c.clientID)
	}
	if cfg.LenientACL || cfg.MountPoint != "" {
		view = listenerView{c.principal, &cfg.Protocol}
	}
	session, err := c.server.broker.Attach(c.ctx, broker.Client{
		Name: name, View: view, Clean: p.CleanStart, Expiry: expiry(p.SessionExpiry),
		Window: int(p.ReceiveMaximum),
		Will:   p.Will, WillDelay: time.Duration(p.WillDelay) * time.Second,
		Wake: c.wake, Evict: c.evict, End: c.ended,
	})
	if errors.Is(err, broker.ErrLimit) && p.Version == mqtt.V5 {
		return nil, mqtt.Errorf(mqtt.QuotaExceeded, "%v", err)
	} else if err != nil {
		return nil, mqtt.Errorf(mqtt.ServerUnavailable, "%v", err)
	}
	c.session, ack.SessionPresent = session, session.Resumed()
	c.in.publisher = c.principal.Publisher()
	return ack, nil
}

// login comes before the session is touched, so that a stranger can end nobody's.
func (c *conn) login(p *mqtt.Connect) (err error) {
	cfg := &c.server.cfg
	offered := ingress.Credentials{
		User: p.Username, Password: message.Borrow(p.Password), Client: c.clientID,
		UserAsClient: cfg.UserAsClientID, AnyReplyAddress: cfg.LenientACL,
	}
	if cfg.TrustUserNames && p.Username != "" {
		offered.User, offered.ProvedBy = strings.Clone(p.Username), "trusted"
	}
	c.principal, err = c.server.input.Login(c.ctx, offered.Over(c.net))
	if err == nil {
		c.clientID = c.principal.Client()
	}
	if err == nil && p.Will != nil {
		err = c.principal.Will(p.Will)
		if errors.Is(err, ingress.ErrForbidden) {
			// It has been logged. A Mosquitto bridge brings a will under $SYS, whatever its rights.
			p.Will, err = nil, nil
		}
	}
	if err != nil {
		return c.refusal(err, mqtt.TopicNameInvalid)
	}
	return nil
}

// ended tells the client that the broker has ended its session.
func (c *conn) ended(cause error) { c.end(mqtt.Errorf(mqtt.AdministrativeAction, "%v", cause)) }

// evict returns once the connection can submit no more under its session.
func (c *conn) evict() {
	defer time.AfterFunc(takeoverGrace, func() { c.end(errTakenOver) }).Stop()
	c.attached.Wait()
}

func expiry(seconds uint32) time.Duration {
	if seconds == mqtt.NeverExpires {
		return broker.Forever
	}
	return time.Duration(seconds) * time.Second
}
