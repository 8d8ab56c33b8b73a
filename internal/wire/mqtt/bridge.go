package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/tls"
)

// BridgeConfig is another broker, and what to take from it.
type BridgeConfig struct {
	// Address is the broker's host and port.
	Address string      `yaml:"address"`
	TLS     *tls.Config `yaml:"tls"`
	// Username and Password log in. The default is neither.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`
	// ClientID must be this bridge's alone. The default is sluice-SITE-NAME.
	ClientID string `yaml:"client_id"`
	// Version is "5" or "3.1.1". The default is 5, or 3.1.1 if the broker refuses that.
	Version string `yaml:"version"`
	// KeepAlive is from 1s to 18h. A broker that is silent for half as long again is
	// taken to be gone. The default is 16s.
	KeepAlive time.Duration `yaml:"keep_alive"`
	// Subscribe lists the filters whose messages come in. The default is none.
	Subscribe []string `yaml:"subscribe"`
	// Plain keeps a bridge on 3.1.1 from marking itself as one, for a broker that
	// accepts the mark and still sends a bridge its own messages.
	Plain bool `yaml:"plain"`
}

// ParseVersion reads the name of a version that a Client speaks.
func ParseVersion(name string) (v Version, ok bool) {
	v, ok = map[string]Version{"5": V5, "5.0": V5, "3.1.1": V311}[name]
	return v, ok
}

// Check reports what is wrong with the settings.
func (c *BridgeConfig) Check(f config.Faults) {
	if !config.IsAddress(c.Address) {
		f.At("address").Addf("write the broker's host and port, like broker.example:1883")
	}
	c.TLS.CheckClient(f.At("tls"))
	if _, ok := ParseVersion(c.Version); !ok && c.Version != "" {
		f.At("version").Addf("%q is not a version that a bridge speaks; write 5 or 3.1.1", c.Version)
	}
	if c.KeepAlive != 0 && (c.KeepAlive < time.Second || c.KeepAlive > 18*time.Hour) {
		f.At("keep_alive").Addf("must be from 1s to 18h")
	}
	if c.Password != "" && c.Username == "" {
		f.At("password").Addf("needs a username")
	}
	for i, filter := range c.Subscribe {
		if err := message.CheckFilter(filter); err != nil {
			f.At("subscribe", i).Addf("%v", err)
		}
	}
}

// A Bridge is the one connection that both directions share, since a broker can
// spare only the connection that published a message from getting it back.
type Bridge struct {
	// Name is the bridge's, both as an egress and as an ingress.
	Name    string
	Address string
	// Receive is as in a Dialer, but for echoes. Set it before the first Client.
	Receive func(c *Client, p *Publish)

	cfg    BridgeConfig
	dialer Dialer
	echoes echoes

	turn       chan struct{} // a lock that can be given up on, guarding all below
	client     *Client
	subscribed bool
	closed     bool
}

// bridgeReceiveMaximum is how many messages a broker of version 5 may send ahead of the acks.
const bridgeReceiveMaximum = 1024

// NewBridge does not connect.
func NewBridge(cfg BridgeConfig, site, name string) (*Bridge, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	b := &Bridge{Name: name, Address: cfg.Address, cfg: cfg, turn: make(chan struct{}, 1)}
	b.dialer = Dialer{Address: cfg.Address, TLS: secure, Renew: cfg.TLS.Renew, Receive: b.receive, Connect: Connect{
		ClientID:       cmp.Or(cfg.ClientID, "sluice-"+site+"-"+name),
		Username:       cfg.Username,
		KeepAlive:      uint16(cmp.Or(cfg.KeepAlive, 16*time.Second) / time.Second),
		CleanStart:     len(cfg.Subscribe) == 0,
		ReceiveMaximum: bridgeReceiveMaximum,
	}}
	if cfg.Password != "" {
		b.dialer.Connect.Password = []byte(cfg.Password.Reveal())
	}
	if len(cfg.Subscribe) > 0 {
		b.dialer.Connect.SessionExpiry = NeverExpires // so that the broker holds what comes while we are away
	}
	return b, nil
}

// Client returns the connection, making a new one if the last has ended.
func (b *Bridge) Client(ctx context.Context) (*Client, error) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b.closed {
		return nil, net.ErrClosed
	}
	if b.client != nil && b.client.Err() == nil {
		return b.client, nil
	}
	c, err := b.dial(ctx)
	if err == nil {
		err = b.subscribe(ctx, c)
	}
	if err != nil {
		return nil, fmt.Errorf("MQTT broker %s: %w%s", b.Address, err, advice(err))
	}
	b.client = c
	return c, nil
}

func reasonOf(err error) Reason {
	if refused := new(Error); errors.As(err, &refused) {
		return refused.Reason
	}
	return Success
}

func advice(err error) string {
	switch reasonOf(err) {
	case BadUserNameOrPassword, NotAuthorized:
		return "; check username and password, and what the broker allows that user"
	case ClientIDNotValid:
		return "; set a client_id that it accepts"
	case UnsupportedVersion:
		return "; change version"
	default:
		return ""
	}
}

// dial tries the best way to connect first.
func (b *Bridge) dial(ctx context.Context) (c *Client, err error) {
	versions := []Version{V5, V311}
	if only, ok := ParseVersion(b.cfg.Version); ok {
		versions = []Version{only}
	}
	for _, version := range versions {
		d := b.dialer
		d.Connect.Version = version
		if d.Connect.Bridge = version == V311 && len(b.cfg.Subscribe) > 0 && !b.cfg.Plain; d.Connect.Bridge {
			if c, err = d.Dial(ctx); reasonOf(err) != UnsupportedVersion && !errors.Is(err, errHungUp) {
				break
			}
			d.Connect.Bridge = false
		}
		if c, err = d.Dial(ctx); reasonOf(err) != UnsupportedVersion {
			break
		}
	}
	return c, err
}

func (b *Bridge) subscribe(ctx context.Context, c *Client) error {
	// On 3.1.1, subscribing again would bring every retained message again.
	if len(b.cfg.Subscribe) == 0 || b.subscribed && c.Connack.SessionPresent {
		return nil
	}
	var subs []Subscription
	for _, filter := range b.cfg.Subscribe {
		_, shared := CutShare(filter)
		subs = append(subs, Subscription{
			Filter: filter, QoS: 1, NoLocal: !shared, RetainAsPublished: true, RetainHandling: RetainedIfNew,
		})
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := c.Subscribe(ctx, subs...)
	if b.subscribed = err == nil; err != nil {
		c.fail(err)
	}
	return err
}

// wants reports whether a topic is one that the config subscribes to.
func (b *Bridge) wants(topic string, shared bool) bool {
	return slices.ContainsFunc(b.cfg.Subscribe, func(filter string) bool {
		plain, isShared := CutShare(filter)
		return (shared || !isShared) && message.Match(plain, topic)
	})
}

func (c *Client) getsEchoes() bool { return c.Version != V5 && !c.asBridge }

// Publish is Client.Publish for a message that must not come back in.
func (b *Bridge) Publish(ctx context.Context, c *Client, m *message.Message) (*Ticket, error) {
	if !c.getsEchoes() || !b.wants(m.Topic, false) {
		return c.Publish(ctx, m)
	}
	b.echoes.expect(m)
	t, err := c.Publish(ctx, m)
	if err != nil {
		b.echoes.take(m)
	}
	return t, err
}

func (b *Bridge) receive(c *Client, p *Publish) {
	// The broker's session may still have a filter that the config no longer does.
	if m := &p.Message; b.Receive == nil || !b.wants(m.Topic, true) || c.getsEchoes() && b.echoes.take(m) {
		c.Ack(m.QoS, p.ID)
	} else {
		b.Receive(c, p)
	}
}

// Close says goodbye to the broker, if it is listening.
func (b *Bridge) Close() error {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if b.closed = true; b.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = b.client.Disconnect(ctx) // what it has not acknowledged is sent again at the next start
	}
	return nil
}
