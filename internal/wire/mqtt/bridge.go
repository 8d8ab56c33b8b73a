package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/tls"
)

// BridgeConfig is another broker, and what to take from it.
type BridgeConfig struct {
	// Address is the broker's host and port, or a list of those to try in turn. An entry may
	// hold several, with commas between.
	Address []string    `yaml:"address"`
	TLS     *tls.Config `yaml:"tls"`
	// ALPN lists the protocol names that TLS offers, as some brokers want on port 443. The
	// default is none.
	ALPN []string `yaml:"alpn"`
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
	// AtMostOnce lists those of Subscribe that are asked for at QoS 0, so that the broker
	// keeps nothing of them while the bridge is away. The default is none.
	AtMostOnce []string `yaml:"at_most_once"`
	// CleanSession has the broker forget the bridge whenever its connection ends. The default is false.
	CleanSession bool `yaml:"clean_session"`
	// PreferFirst goes back to the first address as soon as that answers again. By default
	// the bridge stays where it is.
	PreferFirst bool `yaml:"prefer_first"`
	// Prefixes gives topics another prefix at the broker than they have here. The first
	// entry that matches applies. The default is none.
	Prefixes []Prefix `yaml:"prefixes"`
	// ResendRetained lists filters whose retained messages here are sent at each connection,
	// for a broker that may have lost its own. The default is none.
	ResendRetained []string `yaml:"resend_retained"`
	// StateTopic is retained as 1 while the bridge is connected and as 0 while it is not,
	// here and at the broker. The default is none.
	StateTopic string `yaml:"state_topic"`
	// StateLocalOnly keeps StateTopic from the broker. The default is false.
	StateLocalOnly bool `yaml:"state_local_only"`
	// Plain keeps a bridge on 3.1.1 from marking itself as one, for a broker that
	// accepts the mark and still sends a bridge its own messages.
	Plain bool `yaml:"plain"`
	// StrictOrder never sends a publisher's next message to a topic before the last is
	// acknowledged, even if the bridge then falls behind. The default is false.
	StrictOrder bool `yaml:"strict_order"`
}

func (c *BridgeConfig) addresses() []string {
	return strings.FieldsFunc(strings.Join(c.Address, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// ParseVersion reads the name of a version that a Client speaks.
func ParseVersion(name string) (v Version, ok bool) {
	v, ok = map[string]Version{"5": V5, "5.0": V5, "3.1.1": V311}[name]
	return v, ok
}

// Check reports what is wrong with the settings.
func (c *BridgeConfig) Check(f config.Faults) {
	addresses := c.addresses()
	if len(addresses) == 0 || slices.ContainsFunc(addresses, func(a string) bool { return !config.IsAddress(a) }) {
		f.At("address").Addf("write the broker's host and port, like broker.example:1883")
	}
	c.TLS.CheckClient(f.At("tls"))
	if len(c.ALPN) > 0 && c.TLS == nil {
		f.At("alpn").Addf("is part of TLS; add tls: {}")
	}
	for i, name := range c.ALPN {
		if name == "" || len(name) > 255 {
			f.At("alpn", i).Addf("write a protocol's name of 1 to 255 bytes, like x-amzn-mqtt-ca")
		}
	}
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
	for i, filter := range c.AtMostOnce {
		if !slices.Contains(c.Subscribe, filter) {
			f.At("at_most_once", i).Addf("%q is not listed under subscribe", filter)
		}
	}
	for i, filter := range c.ResendRetained {
		if err := message.CheckFilter(filter); err != nil {
			f.At("resend_retained", i).Addf("%v", err)
		}
	}
	for i := range c.Prefixes {
		c.Prefixes[i].check(f.At("prefixes", i))
	}
	if err := message.CheckTopic(c.StateTopic); err != nil && c.StateTopic != "" {
		f.At("state_topic").Addf("%v", err)
	}
}

// A Bridge is the one connection that both directions share, since a broker can
// spare only the connection that published a message from getting it back.
type Bridge struct {
	// Name is the bridge's, both as an egress and as an ingress.
	Name string
	// Receive is as in a Dialer, but for echoes. Set it before the first Client.
	Receive func(c *Client, p *Publish)

	// Retained, if set, visits this site's retained messages that a filter matches.
	Retained func(filter string, visit func(*message.Message) error) error
	// Connected, if set, is told of each new connection. It must not block.
	Connected func(c *Client)
	// Notes, if set, keeps from one run to the next what the session has subscribed to.
	Notes Notes

	cfg    BridgeConfig
	dialer Dialer
	echoes echoes

	addresses []string
	current   atomic.Int32 // the address that is in use, or that is to be tried next

	// subscription is the last that was asked for, or nil if that was refused.
	subscription atomic.Pointer[subscription]

	turn      chan struct{} // a lock that can be given up on, guarding all below
	client    *Client
	abandoned *Client // the last connection after which dialing went back to the first address
	resent    *Ticket // of the last retained message that was sent again
	closed    bool
	recalled  bool // the last run's note has been read
	inherited bool // it said that the session has the config's filters
}

const (
	// bridgeReceiveMaximum is how many messages a broker of version 5 may send ahead of the acks.
	bridgeReceiveMaximum = 1024
	firstAddressInterval = 5 * time.Second
)

// NewBridge does not connect.
func NewBridge(cfg BridgeConfig, site, name string) (*Bridge, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	if secure != nil {
		secure.NextProtos = cfg.ALPN
	}
	b := &Bridge{Name: name, addresses: cfg.addresses(), cfg: cfg, turn: make(chan struct{}, 1)}
	b.dialer = Dialer{TLS: secure, Renew: cfg.TLS.Renew, Receive: b.receive, Connect: Connect{
		ClientID:       cmp.Or(cfg.ClientID, "sluice-"+site+"-"+name),
		Username:       cfg.Username,
		KeepAlive:      uint16(cmp.Or(cfg.KeepAlive, 16*time.Second) / time.Second),
		CleanStart:     len(cfg.Subscribe) == 0 || cfg.CleanSession,
		Will:           cfg.state(StateDown),
		ReceiveMaximum: bridgeReceiveMaximum,
	}}
	if cfg.Password != "" {
		b.dialer.Connect.Password = []byte(cfg.Password.Reveal())
	}
	if !b.dialer.Connect.CleanStart {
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
	b.recallSubscription()
	c, err := b.dialAny(ctx)
	if err != nil {
		return nil, err
	}
	// On 3.1.1, subscribing again would bring every retained message again.
	if b.inherited && b.client == nil && c.Version != V5 {
		b.subscription.Store(new(subscription))
	}
	last := b.subscription.Load()
	resumed := c.Connack.SessionPresent && last != nil && last.wait(ctx) == nil
	if len(b.cfg.Subscribe) > 0 && !resumed {
		// The answer is not awaited here. It can come behind all that the broker has kept
		// for the session, and a refusal should not hold up what goes out.
		b.subscribe(c)
	}
	b.client = c
	b.reportState(ctx, StateUp)
	if b.Connected != nil {
		b.Connected(c)
	}
	if b.cfg.PreferFirst && b.current.Load() != 0 {
		go b.returnToFirst(c)
	}
	b.resendRetained(ctx)
	return c, nil
}

// returnToFirst ends a connection to a later address once the first one answers.
func (b *Bridge) returnToFirst(c *Client) {
	for tick := time.Tick(firstAddressInterval); ; {
		select {
		case <-c.Done():
			return
		case <-tick:
		}
		probe, err := (&net.Dialer{Timeout: firstAddressInterval}).DialContext(context.Background(), "tcp", b.addresses[0])
		if err == nil {
			_ = probe.Close()
			c.Abort(fmt.Errorf("going back to %s, which answers again", b.addresses[0]))
			return
		}
	}
}

// dialAny starts with the address that worked last, which has the session, unless the
// first is preferred.
func (b *Bridge) dialAny(ctx context.Context) (c *Client, failures error) {
	if b.cfg.PreferFirst && b.client != nil && b.client != b.abandoned {
		b.abandoned = b.client // once only, or a first address that times out would use up every try
		b.current.Store(0)
	}
	for range b.addresses {
		c, err := b.dial(ctx)
		if err == nil {
			return c, nil
		}
		if failures == nil {
			failures = b.Explain(err)
		} else {
			failures = fmt.Errorf("%w; %w", failures, b.Explain(err))
		}
		b.current.Store((b.current.Load() + 1) % int32(len(b.addresses)))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failures
}

// Address returns the address that is in use, or that is to be tried next.
func (b *Bridge) Address() string { return b.addresses[b.current.Load()] }

// StrictOrder returns the setting of that name.
func (b *Bridge) StrictOrder() bool { return b.cfg.StrictOrder }

// Explain names the broker, and ends an error with what to do where that is known.
func (b *Bridge) Explain(err error) error {
	return fmt.Errorf("MQTT broker %s: %w%s", b.Address(), err, advice(err))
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
	case SessionTakenOver:
		return "; give this bridge a client_id of its own"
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
		d.Address, d.After, d.Connect.Version = b.Address(), b.client, version
		if version == V311 && len(b.cfg.Subscribe) > 0 && !b.cfg.Plain {
			marked := d
			marked.Connect.Bridge = true
			c, err = marked.Dial(ctx)
			if reasonOf(err) != UnsupportedVersion && !errors.Is(err, errNoConnack) {
				break
			}
		}
		c, err = d.Dial(ctx)
		if reasonOf(err) != UnsupportedVersion {
			break
		}
	}
	return c, err
}

func (c *Client) getsEchoes() bool { return c.Version != V5 && !c.asBridge }

// Publish is Client.Republish for a message that must not come back in.
func (b *Bridge) Publish(ctx context.Context, c *Client, m *message.Message, lost *Ticket) (*Ticket, error) {
	if !c.getsEchoes() || !b.wants(m.Topic, false) {
		return c.Republish(ctx, m, lost)
	}
	b.echoes.expect(m)
	t, err := c.Republish(ctx, m, lost)
	if err != nil {
		b.echoes.take(m)
	}
	return t, err
}

func (b *Bridge) receive(c *Client, p *Publish) {
	// The broker's session may still have a filter that the config no longer does.
	m := &p.Message
	if b.Receive == nil || !b.wants(m.Topic, true) || c.getsEchoes() && b.echoes.take(m) {
		c.Ack(m.QoS, p.ID)
	} else {
		m.Topic = b.localTopic(m.Topic)
		b.Receive(c, p)
	}
}

// Close says goodbye to the broker, if it is listening.
func (b *Bridge) Close() error {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	b.closed = true
	if b.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		b.reportState(ctx, StateDown) // a goodbye cancels the will
		_ = b.client.Disconnect(ctx)  // what it has not acknowledged is sent again at the next start
	}
	b.noteSubscription()
	return nil
}
