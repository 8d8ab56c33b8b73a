// Package mqtt serves MQTT 3.1, 3.1.1 and 5 to devices, over TCP, TLS, QUIC or any
// stream that it is handed.
//
// A PUBACK or PUBREC is sent only once its message is on disk, and in the order
// of the messages. A QoS 2 message is stored once, whatever is cut or killed. A
// client that breaks the protocol loses its own connection and nothing else.
// Sessions, subscriptions and wills are the broker's; this package translates.
//
// An idle connection is one goroutine, parked in a read with no buffer. Three
// more come and go: one writes acknowledgements (ingress.Replies), one writes
// deliveries (deliver.go), and one waits for room in the buffer (stall.go).
package mqtt

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"sluice/ingress"
	"sluice/internal/broker"
)

// A Server serves the MQTT clients of one ingress.
type Server struct {
	cfg    Config
	input  *ingress.Input
	broker *broker.Broker
	tcp    net.Listener
	udp    *quicListener // nil without QUIC

	connections atomic.Int64
	turns       chan struct{} // has a value for each connection that is publishing: see turn.go
}

// New returns a server that listens nowhere, for ServeConn.
func New(cfg Config, input *ingress.Input, b *broker.Broker) *Server {
	cfg.setDefaults()
	return &Server{cfg: cfg, input: input, broker: b, turns: make(chan struct{}, maxTurns)}
}

// Listen returns a server that has bound its address, for Serve.
func Listen(cfg Config, input *ingress.Input, b *broker.Broker) (*Server, error) {
	s := New(cfg, input, b)
	var err error
	s.tcp, err = cfg.Bind(input)
	if err != nil {
		return nil, err
	}
	if cfg.QUIC {
		s.udp, err = listenQUIC(s.Addr().String(), cfg.TLS, input)
		if err != nil {
			_ = s.tcp.Close()
			return nil, err
		}
	}
	return s, nil
}

// Addr returns the address that Listen bound.
func (s *Server) Addr() net.Addr { return s.tcp.Addr() }

// Serve serves clients until ctx ends. It then stops reading, sends the
// acknowledgements that it owes, and returns.
func (s *Server) Serve(ctx context.Context) error {
	var all sync.WaitGroup
	if s.udp != nil {
		all.Go(func() { s.serveQUIC(ctx) })
	}
	ingress.Accept(ctx, s.tcp, s.ServeConn)
	all.Wait()
	return nil
}
