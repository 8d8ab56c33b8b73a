// Package stomp serves STOMP 1.0 to 1.2 to publishers and subscribers.
//
// A RECEIPT means that every message sent before it on the connection, outside an
// open transaction, is on disk. A transaction is one commit of the buffer. A
// fault ends the connection with an ERROR frame, after the receipts of the frames
// before it, and nothing of the faulty frame is stored.
package stomp

import (
	"cmp"
	"context"
	"net"
	"strings"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
)

// Config is an ingress of type stomp.
type Config struct {
	ingress.Endpoint `yaml:",inline"`

	// MaxMessage bounds a frame's body. The default is 4MiB. A larger one gets ERROR.
	MaxMessage config.Size `yaml:"max_message"`

	// SubscribeDest is the destination that a TR-369 endpoint is told to subscribe
	// to. The default is /topic/usp/{endpoint}; "none" leaves it to the endpoint.
	SubscribeDest string `yaml:"subscribe_dest"`
}

const (
	defaultMaxMessage    = 4 << 20
	largestMessage       = 64 << 20
	defaultSubscribeDest = "/topic/usp/" + endpointMark
	endpointMark         = "{endpoint}"
	noSubscribeDest      = "none"

	maxSubscriptions = 100
	maxTransactions  = 16
	maxUncommitted   = 16 << 20  // bytes, in all of a connection's transactions
	maxOwed          = 256 << 10 // bytes of receipts, past which a connection is not read
	maxName          = 255       // bytes, of a subscription, a transaction or a client

	connectTimeout = 10 * time.Second
	writeTimeout   = time.Minute
	quickestBeat   = 100 * time.Millisecond
	closeGrace     = 5 * time.Second
)

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Endpoint.Check(f)
	if c.MaxMessage > largestMessage {
		f.At("max_message").Addf("must be %v or less", config.Size(largestMessage))
	}
	if strings.EqualFold(c.SubscribeDest, noSubscribeDest) {
		c.SubscribeDest = noSubscribeDest
	} else if c.SubscribeDest != "" {
		if !strings.Contains(c.SubscribeDest, endpointMark) {
			f.At("subscribe_dest").Addf("must have %s in it, as in %s, or be %s", endpointMark, defaultSubscribeDest, noSubscribeDest)
		} else if err := message.CheckTopic(topicOf(c.SubscribeDest)); err != nil {
			f.At("subscribe_dest").Addf("%v", err)
		}
	}
}

// A Server serves STOMP on its listener, if it has one, and on any connection
// that it is given.
type Server struct {
	listener      net.Listener
	input         *ingress.Input
	broker        *broker.Broker
	maxMessage    int
	subscribeDest string
}

// New returns a server that binds nothing, for ServeConn.
func New(cfg Config, input *ingress.Input, b *broker.Broker) *Server {
	return &Server{
		input: input, broker: b,
		maxMessage: int(cmp.Or(cfg.MaxMessage, defaultMaxMessage)), subscribeDest: cmp.Or(cfg.SubscribeDest, defaultSubscribeDest),
	}
}

// Listen binds the configured address.
func Listen(cfg Config, input *ingress.Input, b *broker.Broker) (s *Server, err error) {
	s = New(cfg, input, b)
	s.listener, err = cfg.Bind(input)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Addr is the address that Listen bound.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve serves the listener until ctx ends and its connections have been sent
// the receipts that they are owed.
func (s *Server) Serve(ctx context.Context) error {
	ingress.Accept(ctx, s.listener, s.ServeConn)
	return nil
}
