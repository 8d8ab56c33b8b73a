package broker

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

// A site is a broker on a simulated disk, inside a synctest bubble.
type site struct {
	*Broker
	t    *testing.T
	disk *simdisk.Disk
	cfg  Config
	opts buffer.Config

	willsMu sync.Mutex
	wills   []string
}

func run(t *testing.T, cfg Config, f func(s *site)) { runOn(t, 1, buffer.Config{}, cfg, f) }

func runOn(t *testing.T, seed uint64, opts buffer.Config, cfg Config, f func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, disk: simdisk.New(seed), cfg: cfg, opts: opts}
		s.open()
		defer s.stop()
		f(s)
	})
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) open() {
	s.t.Helper()
	buf, err := buffer.Open(buffer.Options{Dir: "data", FS: s.disk.Mount(), Config: s.opts})
	s.must(err)
	b, err := Open(Options{Buffer: buf, Config: s.cfg, Version: "1.2.3"})
	s.must(err)
	s.Broker = b
	b.Start(func(ctx context.Context, m *message.Message, erase func(*buffer.Batch)) error {
		s.willsMu.Lock()
		s.wills = append(s.wills, string(m.Payload))
		s.willsMu.Unlock()
		var batch buffer.Batch
		if _, err := b.Offer(&batch, m); err != nil {
			return err
		}
		erase(&batch)
		_, err := buf.Submit(ctx, &batch)
		return err
	})
}

func (s *site) stop() {
	s.Close()
	_ = s.buf.Close() // it fails after a power cut
}

func (s *site) powerCut() {
	s.disk.PowerCut()
	s.stop()
	s.open()
}

// pass lets simulated time go by. A second is enough for lazy writes to be synced.
func (*site) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func (s *site) wantWills(want ...string) {
	s.t.Helper()
	synctest.Wait()
	s.willsMu.Lock()
	defer s.willsMu.Unlock()
	same(s.t, s.wills, want...)
}

func msg(topic, payload string, qos byte) *message.Message {
	return &message.Message{Topic: topic, Payload: []byte(payload), QoS: qos}
}

func retained(topic, payload string) *message.Message {
	m := msg(topic, payload, 1)
	m.Retain = true
	return m
}

func (s *site) stage(messages ...*message.Message) *buffer.Batch {
	s.t.Helper()
	batch := &buffer.Batch{}
	for _, m := range messages {
		m.Received = s.buf.Now()
		_, err := s.Offer(batch, m)
		s.must(err)
	}
	return batch
}

// publish returns when a publisher would be acknowledged.
func (s *site) publish(messages ...*message.Message) {
	s.t.Helper()
	s.must(s.buf.Write(s.t.Context(), s.stage(messages...)))
	synctest.Wait()
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

// A client fetches only when it is woken, as an adapter does.
type client struct {
	*Conn
	site  *site
	woken atomic.Bool
}

func (s *site) attach(who Client, subs ...Subscription) *client {
	s.t.Helper()
	c := &client{site: s}
	c.woken.Store(true)
	who.Wake = func() { c.woken.Store(true) }
	var err error
	c.Conn, err = s.Attach(s.t.Context(), who)
	s.must(err)
	c.take(subs...)
	return c
}

func (c *client) take(subs ...Subscription) {
	c.site.t.Helper()
	refusals, err := c.Subscribe(c.site.t.Context(), subs...)
	for _, err := range append(refusals, err) {
		c.site.must(err)
	}
}

func (c *client) fetch() (all []Delivery) {
	c.site.t.Helper()
	synctest.Wait()
	for more := c.woken.Swap(false); more; {
		had := len(all)
		var err error
		all, err = c.Fetch(c.site.t.Context(), all)
		c.site.must(err)
		more = len(all) > had
	}
	return all
}

// drain acknowledges all that there is, and returns the payloads.
func (c *client) drain() (all []string) {
	c.site.t.Helper()
	for got := c.fetch(); len(got) > 0; got = c.fetch() {
		all = append(all, payloads(got)...)
		for _, d := range got {
			c.Ack(d.ID)
		}
	}
	return all
}

func payloads(deliveries []Delivery) (all []string) {
	for _, d := range deliveries {
		if d.Release {
			all = append(all, "release")
		} else {
			all = append(all, string(d.Message.Payload))
		}
	}
	return all
}

func same[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d: %v\nwant %d: %v", len(got), got[:min(len(got), 40)], len(want), want[:min(len(want), 40)])
	}
}

func keeper(name string) Client               { return Client{Name: name, Expiry: Forever} }
func at(qos byte, filter string) Subscription { return Subscription{Filter: filter, QoS: qos} }
