// Package bridge admits what another MQTT broker sends. It is the inbound half
// of a bridge, and acknowledges a message only once that is on disk here, so
// each arrives at least once. Its caller closes the Bridge, after Serve returns.
package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"sluice/ingress"
	"sluice/internal/backoff"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const (
	// backlogBytes bounds what is read and not yet admitted. The connection also
	// carries the acks for what goes out, so it is read on while the lanes are full:
	// two full peers could otherwise never empty into each other.
	backlogBytes    = 16 << 20
	arrivalOverhead = 384

	stopGrace = 5 * time.Second // for the acks that are owed
)

var errNoRoom = errors.New("dropped a message of QoS 0, as the buffer is not keeping up")

// A Server takes in one broker's messages.
type Server struct {
	bridge *mqtt.Bridge
	input  *ingress.Input

	mu      sync.Mutex // guards all below
	changed sync.Cond
	backlog []arrival
	bytes   int
	stopped bool
}

type arrival struct {
	m    *message.Message
	from *mqtt.Client
	id   uint16
}

// New must be called before the bridge first connects.
func New(bridge *mqtt.Bridge, input *ingress.Input) *Server {
	s := &Server{bridge: bridge, input: input}
	s.changed.L = &s.mu
	bridge.Receive = s.receive
	return s
}

// Serve keeps the bridge connected, and admits messages, until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	var connecting sync.WaitGroup
	defer connecting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connecting.Go(func() {
		s.stayConnected(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopped = true
		s.changed.Broadcast()
	})
	publisher := s.input.Publisher("")
	for arrivals := s.next(); arrivals != nil; arrivals = s.next() {
		if err := s.admit(ctx, publisher, arrivals); err != nil && ctx.Err() == nil {
			return err
		} else if err != nil {
			break
		}
	}
	return nil
}

func (s *Server) stayConnected(ctx context.Context) {
	for retry, reported := new(backoff.Timer), ""; ctx.Err() == nil; retry.Wait(ctx) {
		c, err := s.bridge.Client(ctx)
		if err == nil {
			s.input.Log.Info("taking messages from the broker", "address", s.bridge.Address, "version", c.Version.String())
			closed := s.input.Connected()
			select {
			case <-c.Done():
			case <-ctx.Done():
			}
			closed()
			err, reported = c.Err(), ""
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			s.input.Log.Warn("not taking messages from the broker; trying again", "cause", err)
		}
	}
}

func (s *Server) receive(c *mqtt.Client, p *mqtt.Publish) {
	stored := p.Message.Append(nil)
	m := new(message.Message)
	_ = m.Decode(stored) // a clone whose size is known
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.bytes >= backlogBytes && !s.stopped {
		if m.QoS == 0 {
			s.input.Refused(errNoRoom, "topic", m.Topic)
			return
		}
		s.changed.Wait()
	}
	if !s.stopped { // or else the broker sends it again
		s.backlog = append(s.backlog, arrival{m, c, p.ID})
		s.bytes += len(stored) + arrivalOverhead
		s.changed.Broadcast()
	}
}

// next waits for arrivals, and returns nil once the server has stopped.
func (s *Server) next() (arrivals []arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) == 0 && !s.stopped {
		s.changed.Wait()
	}
	arrivals, s.backlog, s.bytes = s.backlog, nil, 0
	s.changed.Broadcast()
	return arrivals
}

// batchBytes keeps one commit well inside the smallest buffer.
const batchBytes = 128 << 10

func (s *Server) admit(ctx context.Context, publisher *ingress.Publisher, arrivals []arrival) error {
	var receipts []ingress.Receipt
	size := 0
	for i, a := range arrivals {
		// MQTT cannot hand a message back, so one that is refused is acknowledged too.
		if err := stage(publisher, a.m); err != nil && !errors.Is(err, ingress.ErrLoop) {
			s.input.Refused(err, "topic", a.m.Topic)
		}
		if size += len(a.m.Payload) + len(a.m.Topic); size >= batchBytes || i == len(arrivals)-1 {
			receipt, err := publisher.Submit(ctx)
			if err != nil {
				return err
			}
			receipts, size = append(receipts, receipt), 0
		}
	}
	// At a stop, what is submitted still gets its acks, unless a sync route holds them.
	owed, cancel := ingress.WithGrace(ctx, stopGrace)
	defer cancel()
	for _, receipt := range receipts {
		if err := receipt.Wait(owed); err != nil {
			return err
		}
	}
	for _, a := range arrivals {
		a.from.Ack(a.m.QoS, a.id)
	}
	return nil
}

// stage keeps the history of a message that a Sluice sent to the broker. Under
// another topic it is a new message, such as a reply that copied its properties.
func stage(publisher *ingress.Publisher, m *message.Message) error {
	if topic, _ := m.Header(message.HeaderTopic); topic != m.Topic {
		return publisher.Add(m)
	}
	for _, h := range m.Headers {
		m.Recall(h.Name, h.Value)
	}
	return publisher.Relay(m, message.Lanes)
}
