// Package ingresstest gives an adapter's tests all that lies behind an input: a real
// buffer on a disk in memory, a broker, and a route that takes up/# to an egress
// which consumes nothing until it is asked to. It works under testing/synctest.
package ingresstest

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

// A Site is for one goroutine. Gate, Input and Broker are new after each Start.
type Site struct {
	Gate   *ingress.Gate
	Input  *ingress.Input
	Broker *broker.Broker
	Disk   *simdisk.Disk

	t       testing.TB
	space   buffer.Config
	limits  broker.Config
	buffer  *buffer.Buffer
	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup
	log     logText
}

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

// New starts a site that stops when the test ends.
func New(t testing.TB, space buffer.Config, limits broker.Config) *Site {
	s := &Site{Disk: simdisk.New(1), t: t, space: space, limits: limits}
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

// Buffer returns the site's, which is new after each Start.
func (s *Site) Buffer() *buffer.Buffer { return s.buffer }

func (s *Site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Start starts the site again after Stop, on the same disk.
func (s *Site) Start() {
	var err error
	s.buffer, err = buffer.Open(buffer.Options{Dir: "data", FS: s.Disk.Mount(), Config: s.space})
	s.must(err)
	s.Broker, err = broker.Open(broker.Options{Buffer: s.buffer, Config: s.limits})
	s.must(err)
	routes := routing.Compile([]routing.Config{{Name: "up", Match: "up/#", To: []routing.Destination{{Egress: "core"}}}},
		[]string{"devices"}, []string{"core"}, config.NewFaults())
	s.Gate = ingress.NewGate(ingress.Options{
		Site: "here", Buffer: s.buffer, Routes: routes, Subscribers: s.Broker, Log: slog.New(slog.NewTextHandler(&s.log, nil)),
	})
	input := s.Gate.Input("devices")
	s.Broker.Start(input.PublishWill)
	s.Input = input
	s.ctx, s.cancel = context.WithCancel(context.Background())
}

// Go runs a server until the site stops.
func (s *Site) Go(serve func(context.Context)) {
	ctx := s.ctx
	s.serving.Go(func() { serve(ctx) })
}

// Stop ends the servers, and then what is behind them.
func (s *Site) Stop() {
	s.cancel()
	s.serving.Wait()
	s.Broker.Close()
	_ = s.buffer.Close() // it fails after a power cut
}

// CutPower loses what was not synced, and starts the site again.
func (s *Site) CutPower() {
	s.Disk.PowerCut()
	s.Disk.Inject(nil)
	s.Stop()
	s.Start()
}

// CutPowerAt has the power fail during the n'th change to the disk from now, if there
// is one. Call CutPower to go on.
func (s *Site) CutPowerAt(n int) {
	s.Disk.Inject(func(string, string) simdisk.Fault {
		n--
		if n == 0 {
			return simdisk.PowerCut
		}
		return simdisk.None
	})
}

// Publish stores a message as another protocol's client would.
func (s *Site) Publish(m message.Message) {
	s.t.Helper()
	p := s.Input.Publisher("other")
	m.QoS = 1
	s.must(p.Add(&m))
	receipt, err := p.Submit(s.ctx)
	s.must(err)
	s.must(receipt.Wait(s.ctx))
}

// WantLog fails the test unless the input has logged the text.
func (s *Site) WantLog(text string) {
	s.t.Helper()
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	if log := s.log.text.String(); !strings.Contains(log, text) {
		s.t.Errorf("the log does not say %q:\n%s", text, log)
	}
}

// Drain takes what is on disk for the egress.
func (s *Site) Drain() (messages []*message.Message) {
	s.t.Helper()
	cursor := s.buffer.Cursor("core", message.Normal)
	r := cursor.Reader()
	defer r.Close()
	for {
		m := new(message.Message)
		_, ok, err := r.Next(m)
		s.must(err)
		if !ok {
			cursor.Advance(r.Position())
			return messages
		}
		messages = append(messages, m)
	}
}

// DrainPayloads is Drain for a test that minds only the payloads.
func (s *Site) DrainPayloads() (payloads []string) {
	s.t.Helper()
	for _, m := range s.Drain() {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}
