// Package control is a hub's end of a fleet: who may join and link, which config each site is
// to run, and what each has reported.
//
// All of that is a set of records, each with a key and a version, of which the highest wins.
// A hub keeps them in its buffer, so it serves its sites with Kafka away, and one hub needs none.
// Several exchange them through a topic (share.go). No hub leads: what a site is to run follows
// from the records alone, and whichever hub sees that a wave is over starts the next.
package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sluice/buffer"
	"sluice/gateway/fleet"
	"sluice/internal/link"
	"sluice/tls"
)

// Options are what a Hub is made from.
type Options struct {
	Name       string // of this hub's site
	Config     fleet.Config
	Buffer     *buffer.Buffer
	Log, Audit *slog.Logger
	// TLS returns that of the link ingress, as the config now has it.
	TLS func() *tls.Config
	// HasLinked reports whether a site has ever had a link here.
	HasLinked func(site string) bool
	// Connect opens the topic that the hubs share. It is nil for a hub that is alone.
	Connect func(context.Context) (Topic, error)
}

// A Hub is safe for concurrent use.
type Hub struct {
	opts      Options
	run       string // tells this start of the hub from others
	authority *tls.Authority
	sealer    *sealer
	joins     *rate.Limiter
	calls     fleet.CallLog

	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup

	mu sync.Mutex // guards the rest, and is taken before the buffer's lock
	records
	share      share
	sessions   map[string][]*session // by site, oldest first
	asked      map[string]chan answer
	retargeted signal // what some site is to run may have changed
}

// Open reads the hub's records. It serves requests at once, but shares nothing until Run.
func Open(opts Options) (*Hub, error) {
	h := &Hub{
		opts: opts, run: rand.Text(), joins: rate.NewLimiter(100, 200),
		records: newRecords(), share: newShare(), sessions: map[string][]*session{}, asked: map[string]chan answer{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	var err error
	h.authority, err = fleet.LoadAuthority(opts.Config, opts.TLS())
	if err != nil {
		return nil, err
	}
	h.sealer, err = newSealer(h.authority)
	if err != nil {
		return nil, err
	}
	if err := h.load(); err != nil {
		return nil, fmt.Errorf("reading the fleet's records: %w", err)
	}
	return h, nil
}

// Management returns what the hub's link ingresses need.
func (h *Hub) Management() *link.Management {
	return &link.Management{Linked: h.linked, Enroller: h, Handlers: link.Handlers{
		fleet.RequestReport: h.takeReport,
		fleet.RequestTarget: link.Answer(h.awaitTarget),
		fleet.RequestChunk:  h.sendChunk,
		fleet.RequestRenew:  h.renew,
	}}
}

const (
	driveEvery = 200 * time.Millisecond
	sweepEvery = time.Minute
)

// Run shares the records and takes rollouts from wave to wave, until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	defer h.work.Wait()
	defer h.end()
	if h.opts.Connect != nil {
		h.work.Go(h.keepSharing)
	}
	absent := absences{}
	for sweep := time.Tick(sweepEvery); ; {
		var again <-chan time.Time
		h.mu.Lock()
		if h.drive(absent) {
			again = time.After(driveEvery)
		}
		retargeted := h.retargeted.wait()
		h.mu.Unlock()
		select {
		case <-again:
		case <-retargeted:
		case <-sweep:
			h.sweep()
		case <-ctx.Done():
			leaving, cancel := context.WithTimeout(h.life, time.Second)
			_ = h.flush(leaving) // so that the others hear at once which links have ended
			cancel()
			return
		}
	}
}

// A signal wakes all who wait for a change. Hub.mu guards it.
type signal struct{ next chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) raise() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// await returns once holds, which it asks under the lock after each raising of s.
func (h *Hub) await(ctx context.Context, s *signal, holds func() bool) error {
	for {
		h.mu.Lock()
		done, changed := holds(), s.wait()
		h.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// change makes an operator's change under the lock, and returns once it is on disk and shared.
func (h *Hub) change(ctx context.Context, apply func() error) error {
	h.mu.Lock()
	err := apply()
	h.mu.Unlock()
	if err != nil {
		return err
	}
	if err := h.opts.Buffer.Latest().Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	if err := h.flush(ctx); err != nil {
		return fmt.Errorf("this hub has made the change, and the others will have it when Kafka is back: %w", err)
	}
	return nil
}
