package mqtt

import (
	"context"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
)

// A Prefix says that the topics which are Local and then Match here, are Remote and then
// Match at a bridge's broker.
type Prefix struct {
	// Match is a filter. It may be empty if Local and Remote are whole topics.
	Match string `yaml:"match"`
	// Local and Remote are text with no wildcard. The default of each is none.
	Local  string `yaml:"local"`
	Remote string `yaml:"remote"`
	// Direction is in, out or both. The default is both.
	Direction string `yaml:"direction"`
}

func (p *Prefix) check(f config.Faults) {
	if strings.ContainsAny(p.Local+p.Remote, "+#") {
		f.Addf("local and remote cannot have wildcards; put those in match")
	}
	for _, filter := range []string{p.Local + p.Match, p.Remote + p.Match} {
		if err := message.CheckFilter(filter); err != nil {
			f.Addf("%q: %v", filter, err)
		}
	}
	switch p.Direction {
	case "", "in", "out", "both":
	default:
		f.At("direction").Addf("%q is not a direction; write in, out or both", p.Direction)
	}
}

// RemoteTopic returns what the broker calls a topic that goes out.
func (b *Bridge) RemoteTopic(topic string) string {
	for _, p := range b.cfg.Prefixes {
		if p.Direction != "in" && message.Match(p.Local+p.Match, topic) {
			return p.Remote + strings.TrimPrefix(topic, p.Local)
		}
	}
	return topic
}

func (b *Bridge) localTopic(topic string) string {
	for _, p := range b.cfg.Prefixes {
		if p.Direction != "out" && message.Match(p.Remote+p.Match, topic) {
			return p.Local + strings.TrimPrefix(topic, p.Remote)
		}
	}
	return topic
}

// resendTime bounds how long the retained messages hold up all else that goes out.
const resendTime = time.Minute

// resendRetained runs before the connection is shared, so that no value overwrites a newer
// one. A connection that has ended during it is followed by one without it, since the broker
// may be hanging up on one of the messages.
func (b *Bridge) resendRetained(ctx context.Context) {
	last := b.resent
	b.resent = nil
	if b.Retained == nil || last != nil && last.Lost() || b.client.Connack.NoRetain {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, resendTime)
	defer cancel()
	for i, filter := range b.cfg.ResendRetained {
		// After an error the lanes go on, or find that the connection has ended.
		_ = b.Retained(filter, func(m *message.Message) error {
			sent := slices.ContainsFunc(b.cfg.ResendRetained[:i], func(earlier string) bool { return message.Match(earlier, m.Topic) })
			m.Topic, m.QoS, m.Retain = b.RemoteTopic(m.Topic), 1, true
			// What came from the broker may have changed there since.
			if sent || m.Ingress == b.Name || b.client.Check(m) != nil {
				return nil
			}
			t, err := b.Publish(ctx, b.client, m, nil)
			if err == nil {
				b.resent = t
			}
			return err
		})
	}
}

// What a bridge's state topic says, as Mosquitto's does.
const (
	StateDown = "0"
	StateUp   = "1"
)

// state returns the message that tells the broker a state, or nil if it is not told.
func (c *BridgeConfig) state(state string) *message.Message {
	if c.StateTopic == "" || c.StateLocalOnly {
		return nil
	}
	return &message.Message{Topic: c.StateTopic, Payload: []byte(state), QoS: 1, Retain: true}
}

// reportState does not wait for the answer, since a broker may forbid the topic. If
// the connection ends instead, the will says so.
func (b *Bridge) reportState(ctx context.Context, state string) {
	if m := b.cfg.state(state); m != nil {
		_, _ = b.Publish(ctx, b.client, m, nil)
	}
}
