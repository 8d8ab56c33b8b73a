package mqtt

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
)

const (
	subscribeTimeout = time.Minute
	// filtersInPacket is the most that AWS IoT Core takes in one SUBSCRIBE.
	filtersInPacket = 8
)

// A subscription is the answers to the SUBSCRIBE packets that ask for a bridge's filters.
type subscription struct{ tickets []*Ticket }

// wait returns nil once the broker has granted every filter.
func (s *subscription) wait(ctx context.Context) (first error) {
	for _, t := range s.tickets {
		err := t.Wait(ctx)
		if !t.Done() {
			err = fmt.Errorf("no answer to SUBSCRIBE: %w", err)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// cutMode takes off a filter the prefix that says how to subscribe, which the topics of its
// messages do not have. Beside the standard's $share/GROUP/, EMQX has $queue/ and $exclusive/.
func cutMode(filter string) (plain string, shared bool) {
	if plain, ok := strings.CutPrefix(filter, "$queue/"); ok {
		return plain, true
	}
	return CutShare(strings.TrimPrefix(filter, "$exclusive/"))
}

func (b *Bridge) subscribe(c *Client) *subscription {
	s := new(subscription)
	for filters := range slices.Chunk(b.cfg.Subscribe, filtersInPacket) {
		var subs []Subscription
		for _, filter := range filters {
			_, shared := cutMode(filter)
			qos := byte(1)
			if slices.Contains(b.cfg.AtMostOnce, filter) {
				qos = 0
			}
			subs = append(subs, Subscription{
				Filter: filter, QoS: qos, NoLocal: !shared, RetainAsPublished: true, RetainHandling: RetainedIfNew,
			})
		}
		s.tickets = append(s.tickets, c.Subscribe(subs...))
	}
	b.subscription.Store(s)
	return s
}

// Subscribed returns once the broker has granted the config's subscriptions. After a
// refusal, the next call asks for them again.
func (b *Bridge) Subscribed(ctx context.Context, c *Client) error {
	s := b.subscription.Load()
	if s == nil {
		s = b.subscribe(c)
	}
	ctx, cancel := context.WithTimeout(ctx, subscribeTimeout)
	defer cancel()
	if err := s.wait(ctx); err != nil {
		b.subscription.CompareAndSwap(s, nil)
		return b.Explain(err)
	}
	return nil
}

// Notes are values on disk, by name.
type Notes interface {
	Get(name string) ([]byte, error)
	Put(notes map[string][]byte) error
}

// subscribedNote is written when a bridge closes with all its filters granted. The next run
// erases it before it connects, since it may crash with a new session that has none yet.
// Whenever the note is not there, the bridge subscribes, which at worst repeats retained messages.
const subscribedNote = "subscribed"

func (b *Bridge) describeSubscription() []byte {
	return fmt.Appendf(nil, "%q %q %q %q %q %v", b.addresses, b.dialer.Connect.ClientID, b.cfg.Username, b.cfg.Subscribe, b.cfg.AtMostOnce, b.cfg.Plain)
}

// recallSubscription and noteSubscription are called with the turn.
func (b *Bridge) recallSubscription() {
	if b.recalled || b.Notes == nil {
		return
	}
	b.recalled = true
	note, err := b.Notes.Get(subscribedNote)
	if err == nil && len(note) > 0 {
		err = b.Notes.Put(map[string][]byte{subscribedNote: nil})
	}
	b.inherited = err == nil && bytes.Equal(note, b.describeSubscription())
}

func (b *Bridge) noteSubscription() {
	granted := b.inherited
	if b.client != nil { // It has ended, so nothing waits.
		s := b.subscription.Load()
		granted = b.client.Version != V5 && s != nil && s.wait(context.Background()) == nil
	}
	if granted && b.Notes != nil {
		_ = b.Notes.Put(map[string][]byte{subscribedNote: b.describeSubscription()})
	}
}

// wants reports whether a topic is one that the config subscribes to. A broker that does not
// know a filter's prefix takes it for a level like any other.
func (b *Bridge) wants(topic string, shared bool) bool {
	return slices.ContainsFunc(b.cfg.Subscribe, func(filter string) bool {
		plain, isShared := cutMode(filter)
		return message.Match(filter, topic) || (shared || !isShared) && message.Match(plain, topic)
	})
}
