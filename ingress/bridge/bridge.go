// Package bridge admits what another MQTT broker sends. It is the inbound half
// of a bridge, and acknowledges a message only once that is on disk here, so
// each arrives at least once. A resend that can be told for sure is left out
// (resend.go). Its caller closes the Bridge, after Serve returns.
package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const (
	// backlogBytes bounds what is read and not yet admitted. The connection also
	// carries the acks for what goes out, so it is read on while the lanes are full:
	// two full peers could otherwise never empty into each other.
	backlogBytes    = 16 << 20
	arrivalOverhead = 384

	// resubscribeInterval is the pause after the broker has refused a subscription.
	resubscribeInterval = 10 * time.Second
)

var errNoRoom = errors.New("dropped a message of QoS 0, as the buffer is not keeping up")

// A Server takes in one broker's messages.
type Server struct {
	loop     *source.Loop
	bridge   *mqtt.Bridge
	input    *ingress.Input
	arrived  chan struct{}  // has a token when the backlog may have grown
	state    *stateReporter // nil with no state topic
	receipts receipts

	mu      sync.Mutex // guards all below
	shrunk  sync.Cond
	backlog []arrival
	bytes   int
	stopped bool
}

type arrival struct {
	m      *message.Message
	size   int
	from   *mqtt.Client
	id     uint16
	dup    bool
	digest uint64
}

// New must be called before the bridge first connects.
func New(bridge *mqtt.Bridge, input *ingress.Input) *Server {
	s := &Server{bridge: bridge, input: input, arrived: make(chan struct{}, 1)}
	s.loop, s.shrunk.L, bridge.Receive = source.NewLoop(s, input), &s.mu, s.receive
	return s
}

// Parts returns the server as the gateway runs it and reports on it.
func (s *Server) Parts() adapter.Parts {
	parts := s.loop.Parts()
	parts.Server = s
	return parts
}

// Serve keeps the bridge connected, and admits messages, until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	if s.state != nil {
		reporting.Go(func() { s.state.run(ctx) })
	}
	err := s.loop.Serve(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.shrunk.Broadcast()
	return err
}

// Open connects, unless the outbound half has.
func (s *Server) Open(ctx context.Context) (source.Session, error) {
	c, err := s.bridge.Client(ctx)
	if err != nil {
		return nil, err
	}
	return session{s, c}, nil
}

// receive runs in the goroutine that reads the connection.
func (s *Server) receive(c *mqtt.Client, p *mqtt.Publish) {
	stored := p.Message.Append(nil)
	a := arrival{m: new(message.Message), size: len(stored) + arrivalOverhead, from: c, id: p.ID, dup: p.Dup, digest: digest(&p.Message)}
	_ = a.m.Decode(stored) // a clone whose size is known
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.bytes >= backlogBytes && !s.stopped {
		if a.m.QoS == 0 {
			s.input.Refused(errNoRoom, "topic", a.m.Topic)
			return
		}
		s.shrunk.Wait()
	}
	if s.stopped {
		return // the broker sends it again
	}
	s.backlog, s.bytes = append(s.backlog, a), s.bytes+a.size
	select {
	case s.arrived <- struct{}{}:
	default:
	}
}

// next takes the oldest arrival, if there is one that can join those taken. A batch is from one
// connection, so that a message is on disk before its resend is looked at.
func (s *Server) next(taken []arrival) (a arrival, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) == 0 || len(taken) > 0 && s.backlog[0].from != taken[0].from {
		return a, false
	}
	a, s.backlog[0] = s.backlog[0], arrival{}
	s.backlog, s.bytes = s.backlog[1:], s.bytes-a.size
	s.shrunk.Broadcast()
	return a, true
}

type session struct {
	server *Server
	client *mqtt.Client
}

func (s session) Publisher() *ingress.Publisher { return s.server.input.Publisher("") }

// Close leaves the connection to the outbound half. A dead one closes itself.
func (session) Close() {}

// Watch keeps asking for a subscription that the broker refuses, while the others flow.
func (s session) Watch(ctx context.Context, up func(error)) error {
	for {
		var again <-chan time.Time
		refused := s.server.bridge.Subscribed(ctx, s.client)
		if ctx.Err() == nil && s.client.Err() == nil {
			up(refused)
		}
		if refused != nil {
			again = time.After(resubscribeInterval)
		}
		select {
		case <-again:
		case <-s.client.Done():
			return s.server.bridge.Explain(s.client.Err())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s session) Read(ctx context.Context, batch *source.Batch) error {
	var taken []arrival
	for len(taken) == 0 || !batch.Full() {
		a, ok := s.server.next(taken)
		if !ok && len(taken) > 0 {
			break
		}
		if !ok {
			select {
			case <-s.server.arrived:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		taken = append(taken, a)
		if s.server.receipts.stored(a) {
			continue
		}
		// MQTT cannot hand a message back, so one that is refused is acknowledged too.
		if err := stage(batch.Publisher, a.m); err != nil && !errors.Is(err, ingress.ErrLoop) {
			s.server.input.Refused(err, "topic", a.m.Topic)
		}
	}
	batch.Ack = func() error {
		for _, a := range taken {
			s.server.receipts.acknowledge(a)
		}
		return nil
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
