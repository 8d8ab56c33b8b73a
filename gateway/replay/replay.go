// Package replay sends messages to one configured egress from outside the gateway, for
// `sluice replay` and `sluice bench`.
package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	bufferSize = 256 << 20
	maxLinger  = time.Second
)

// A Sender sends messages to one configured egress from outside the gateway, which may
// be running. It has a temporary buffer of its own, so it shares no cursor, transaction
// or broker session with the gateway. One goroutine adds and submits.
type Sender struct {
	loop      *egress.Loop
	buffer    *buffer.Buffer
	opened    adapter.Parts
	site      string
	stop      func() // ends the loop
	dir       string
	routes    *routing.Table
	addresses []*buffer.Address // by route

	batch   buffer.Batch
	matched []*routing.Route
	to      []*buffer.Address
}

// Start begins to deliver to the named egress by these routes.
func Start(cfg *conf.Config, name string, routes []routing.Config, version string) (_ *Sender, err error) {
	out, ok := cfg.Egress[name]
	if !ok {
		return nil, fmt.Errorf("no egress is named %q; choose one of %q", name, slices.Sorted(maps.Keys(cfg.Egress)))
	}
	settings, err := out.Settings.Detached()
	if err != nil {
		return nil, fmt.Errorf("%q %w", name, err)
	}
	faults := config.NewFaults()
	s := &Sender{stop: func() {}, routes: routing.Compile(routes, nil, []string{name}, faults)}
	for _, fault := range faults.All() {
		if !fault.Warning {
			return nil, errors.New(fault.Text)
		}
	}
	for _, route := range s.routes.Routes() {
		if len(route.Steps) > 0 {
			return nil, fmt.Errorf("the route %q has a rule that only the gateway can apply; use --no-routes, or a copy of the config without that rule", route.Name)
		}
	}
	s.dir, err = os.MkdirTemp("", "sluice-replay-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	defer func() {
		if err != nil {
			_ = s.Close() // the first error says more
		}
	}()
	space := buffer.Config{MaxSize: bufferSize, Encryption: cfg.Buffer.Encryption}
	s.buffer, err = buffer.Open(buffer.Options{Dir: s.dir, Config: space})
	if err != nil {
		return nil, err
	}
	s.site, err = cfg.SiteName(s.buffer)
	if err != nil {
		return nil, err
	}
	opened, err := settings.Open(adapter.Env{
		Name: name, Site: s.site, Version: version, Log: slog.New(slog.DiscardHandler),
		Data: string(cfg.Data), Buffer: s.buffer, BufferConfig: cfg.Buffer,
	})
	if errors.Is(err, buffer.ErrLocked) {
		return nil, fmt.Errorf("the log %q has one writer, and the gateway is running; stop it first", name)
	} else if err != nil {
		return nil, fmt.Errorf("egress %q: %w", name, adapter.ExplainBind(err))
	}
	s.opened = opened
	offload, err := cfg.Offload(name)
	if err != nil {
		return nil, err
	}
	for _, route := range s.routes.Routes() {
		s.addresses = append(s.addresses, s.buffer.Address(name, route.Name))
	}
	spell := cfg.Rehearsal().Spell
	s.loop = egress.New(egress.Options{
		Name: name, Destination: opened.Destination, Buffer: s.buffer, Routes: s.routes, Offload: offload, MaxLinger: maxLinger,
		Spell: func(topic string) string { return spell(name, topic) },
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.loop.Run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	return s, nil
}

// Add stages a message, and reports whether a route takes it. It keeps the message's ID,
// Site and Time if it has an ID. All go by the normal lane, and so in order.
func (s *Sender) Add(m *message.Message) bool {
	b := s.buffer
	if m.ID.IsZero() {
		m.Site, m.Time = s.site, b.Wall().UnixNano()
	}
	m.Received, m.TTL = b.Now(), 0
	m.Hop = message.Hop{} // or its site's cursor would say that it has been delivered
	s.matched, s.to = s.routes.Match(m, s.matched[:0]), s.to[:0]
	for _, route := range s.matched {
		s.to = append(s.to, s.addresses[route.Index])
	}
	if len(s.to) > 0 {
		s.batch.Append(message.Normal, s.to, m)
	}
	return len(s.to) > 0
}

// Staged returns how many bytes wait for Submit.
func (s *Sender) Staged() int { return s.batch.Size() }

// Submit hands over what is staged, and waits while the sender's buffer is full. The
// function that it returns waits until all of that is delivered, dead or parked.
func (s *Sender) Submit(ctx context.Context) (passed func(context.Context) error, err error) {
	b := s.buffer
	receipt, err := b.Submit(ctx, &s.batch)
	s.batch.Reset()
	return func(ctx context.Context) error { return b.Delivered(ctx, receipt) }, err
}

// Finish submits what is staged, and waits until nothing is left to deliver. Dead
// letters are an error, since they end with the sender.
func (s *Sender) Finish(ctx context.Context) error {
	if _, err := s.Submit(ctx); err != nil {
		return err
	}
	if err := s.buffer.Latest().Wait(ctx); err != nil {
		return err
	}
	for s.Status().Backlog > 0 {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	letters, err := s.loop.Dead(0, 10)
	for _, letter := range letters {
		err = errors.Join(err, fmt.Errorf("%v: %s", letter.Message.ID, letter.Reason))
	}
	if err != nil {
		return fmt.Errorf("the egress refused %d of the messages, and took the rest; the first were:\n%w", s.Status().Dead, err)
	}
	return nil
}

// Status returns the state of the delivery.
func (s *Sender) Status() egress.Status { return s.loop.Status() }

// Lingers reports whether the egress waits for its batches to fill.
func (s *Sender) Lingers() bool { return s.loop.Linger() > 0 }

// Close abandons what has not been delivered, and removes the buffer.
func (s *Sender) Close() error {
	s.stop()
	err := s.opened.Close()
	if s.buffer != nil {
		err = errors.Join(err, s.buffer.Close())
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
