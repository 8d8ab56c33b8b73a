package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"sluice/buffer"
	"sluice/internal/message"
)

const (
	// queueRoot begins the topic of a durable queue. Its messages wait on disk
	// with or without a consumer, and each goes to one of the sessions that
	// subscribe to that very topic.
	queueRoot = "$queue/"

	sharePrefix = "$share/"
)

// When a subscription is sent the retained messages that it matches.
const (
	RetainedAlways = iota
	RetainedIfNew
	RetainedNever
)

// A Subscription is a filter with MQTT 5's options. The filter may also be
// $share/GROUP/FILTER, or the topic of a queue.
type Subscription struct {
	Filter            string
	QoS               byte // the highest to deliver at
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    byte
	ID                uint32 // given back with each delivery, unless zero
}

// A subscription is a Subscription in force, or a shared group's entry in the
// index. Only its counts change.
type subscription struct {
	Subscription
	serial  uint64 // rises with each subscription made
	holder  uint64 // the serial of its session, or else of its group
	session *session
	group   *group

	held, heldBytes atomic.Int64 // what its group has dealt it that is not settled
}

// maxFootprint bounds the memory of one session's subscriptions: about 100,000 of them.
const maxFootprint = 32 << 20

func (sub *subscription) footprint() int64 { return int64(256 + len(sub.Filter)) }

// matching returns the part of a filter that topics are matched against.
func matching(filter string) (string, error) {
	if err := message.CheckFilter(filter); err != nil {
		return "", fmt.Errorf("%w: %w", ErrFilter, err)
	}
	if strings.HasPrefix(filter, queueRoot) && strings.ContainsAny(filter, "+#") {
		return "", fmt.Errorf("%w: a queue's name cannot have wildcards", ErrFilter)
	}
	rest, shared := strings.CutPrefix(filter, sharePrefix)
	if !shared {
		return filter, nil
	}
	name, inner, _ := strings.Cut(rest, "/")
	if name == "" || name == "+" || inner == "" || strings.HasPrefix(inner, queueRoot) {
		return "", fmt.Errorf("%w: write a shared subscription as $share/GROUP/FILTER", ErrFilter)
	}
	return inner, nil
}

// Subscribe adds subscriptions, or replaces those with the same filters, and
// returns once a persistent session has them on disk. For each it gives nil, or
// an error that is an ErrFilter, an ErrLimit or its View's.
func (c *Conn) Subscribe(ctx context.Context, subs ...Subscription) (refusals []error, err error) {
	s, b := c.s, c.s.b
	var system []*message.Message
	if slices.ContainsFunc(subs, func(sub Subscription) bool { return strings.HasPrefix(sub.Filter, systemPrefix) }) {
		system = b.systemMessages()
	}
	refusals, subs = make([]error, len(subs)), slices.Clone(subs)
	for i := range subs {
		subs[i].Filter = c.mount(subs[i].Filter)
		refusals[i] = c.permit(subs[i].Filter)
	}
	err = c.change(ctx, func(batch *buffer.Batch) {
		o := new(offer)
		for i, wanted := range subs {
			old := s.subs[wanted.Filter]
			refusals[i] = cmp.Or(refusals[i], b.allow(s, wanted.Filter))
			if refusals[i] != nil {
				continue
			}
			sub := s.subscribe(batch, wanted)
			c.joinTwin(batch, wanted)
			if sub.group == nil && (sub.RetainHandling == RetainedAlways || sub.RetainHandling == RetainedIfNew && old == nil) {
				o.snapshots = append(o.snapshots, b.sendRetained(batch, sub, system))
			}
		}
		o.newest = b.newest
		b.dispatchWith(batch, o)
	})
	s.mu.Lock()
	if s.conn == c && len(s.members) > 0 {
		c.wakeOnce()
	}
	s.wakeIfUseful()
	s.mu.Unlock()
	return refusals, err
}

// subscribe adds a subscription, or replaces one. It needs Broker.mu.
func (s *session) subscribe(batch *buffer.Batch, wanted Subscription) *subscription {
	b, old := s.b, s.subs[wanted.Filter]
	wanted.Filter = strings.Clone(wanted.Filter)
	sub := &subscription{Subscription: wanted, serial: b.serial.Add(1), holder: s.serial, session: s}
	b.list(sub, sub.serial)
	if old != nil {
		b.unlist(old) // second, so that a group is never left empty
		old.erase(batch)
	}
	sub.save(batch)
	return sub
}

func (s *session) unsubscribe(batch *buffer.Batch, filter string) (existed bool) {
	sub := s.subs[filter]
	if sub != nil {
		s.b.unlist(sub)
		sub.erase(batch)
	}
	return sub != nil
}

// joinTwin adds a subscription's twin, if it has one that the client may have.
func (c *Conn) joinTwin(batch *buffer.Batch, wanted Subscription) {
	var ok bool
	wanted.Filter, ok = twin(wanted.Filter)
	if !ok || !c.s.b.hasTenants() {
		return
	}
	if inner, err := matching(wanted.Filter); err == nil && (c.view == nil || c.view.SeesAll(inner)) {
		c.s.subscribe(batch, wanted)
	}
}

// Unsubscribe removes subscriptions, and reports which of them there were.
// Messages already on their way to the session still arrive.
func (c *Conn) Unsubscribe(ctx context.Context, filters ...string) (existed []bool, err error) {
	existed = make([]bool, len(filters))
	return existed, c.change(ctx, func(batch *buffer.Batch) {
		for i, filter := range filters {
			filter = c.mount(filter)
			existed[i] = c.s.unsubscribe(batch, filter)
			if other, ok := twin(filter); ok && existed[i] && c.s.b.hasTenants() {
				c.s.unsubscribe(batch, other)
			}
		}
	})
}

// Filters lists the session's subscriptions in order, as the client would write them.
func (c *Conn) Filters() (filters []string) {
	s := c.s
	s.b.mu.RLock()
	defer s.b.mu.RUnlock()
	for filter := range s.subs {
		inner, _ := matching(filter) // checked by Subscribe
		if own, ok := message.Unmount(s.tenant, inner); ok && s.tenant != "" {
			filter = filter[:len(filter)-len(inner)] + own
		}
		filters = append(filters, filter)
	}
	slices.Sort(filters)
	return filters
}

// change runs f under Broker.mu, and waits until what it staged is on disk.
func (c *Conn) change(ctx context.Context, f func(*buffer.Batch)) error {
	b := c.s.b
	b.mu.Lock()
	if c.s.conn != c {
		b.mu.Unlock()
		c.s.mu.Lock()
		defer c.s.mu.Unlock()
		return c.left()
	}
	receipt, err := b.write(f)
	b.mu.Unlock()
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

func (b *Broker) allow(s *session, filter string) error {
	_, err := matching(filter)
	switch {
	case err != nil:
		return err
	case s.footprint.Load() >= maxFootprint:
		return fmt.Errorf("%w: the session's %d subscriptions take %d MiB; use wildcards", ErrLimit, len(s.subs), maxFootprint>>20)
	case s.subs[filter] != nil:
		return nil
	case s.stored && b.exhausted():
		return errExhausted
	case reached(len(s.subs), b.cfg.MaxSubscriptions):
		return fmt.Errorf("%w: the session has %d subscriptions; raise subscribers.max_subscriptions", ErrLimit, len(s.subs))
	case strings.HasPrefix(filter, queueRoot) && b.queues[filter] == nil:
		return b.spaceOf(filter).allowQueue()
	}
	return nil
}

// list puts a subscription in force. If that starts a shared group, the group
// takes the serial given. It needs Broker.mu.
func (b *Broker) list(sub *subscription, groupSerial uint64) {
	s := sub.session
	switch {
	case strings.HasPrefix(sub.Filter, queueRoot):
		b.queueFor(sub.Filter).join(sub)
	case strings.HasPrefix(sub.Filter, sharePrefix):
		b.shareFor(sub.Filter, groupSerial).join(sub)
	default:
		b.index.Add(sub.Filter, sub)
	}
	if s.subs == nil {
		s.subs = map[string]*subscription{}
	}
	s.subs[sub.Filter] = sub
	b.newest = max(b.newest, sub.serial)
	b.count(sub, 1)
}

func (b *Broker) unlist(sub *subscription) {
	if sub.group != nil {
		sub.group.leave(sub)
	} else {
		b.index.Remove(sub.Filter, sub)
	}
	if s := sub.session; s.subs[sub.Filter] == sub {
		delete(s.subs, sub.Filter)
	}
	b.count(sub, -1)
}

func (b *Broker) count(sub *subscription, n int) {
	b.listening.Add(int64(n))
	sub.session.footprint.Add(int64(n) * sub.footprint())
	inner, _ := matching(sub.Filter) // checked by Subscribe
	level, _, _ := strings.Cut(inner, "/")
	b.levels[level] += n
	if b.levels[level] == 0 {
		delete(b.levels, level)
	}
}
