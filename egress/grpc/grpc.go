// Package grpc delivers to a user's sluice.v1.Receiver, at least once and in order: a
// lane has one call under way at a time. A batch is delivered when its call returns OK.
package grpc

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	wire "sluice/internal/wire/grpc"
	"sluice/tls"
)

const (
	defaultTimeout = 25 * time.Second
	probeTimeout   = 15 * time.Second
	maxBatch       = 10_000

	// proxyLimit is how the library reports a proxy, such as nginx, that finds a call too large.
	proxyLimit = "HTTP status code received from server: 413"
)

// Config is an egress of type grpc.
type Config struct {
	// Address is the service's host and port, and is required.
	Address string `yaml:"address"`
	// TLS is off by default.
	TLS *tls.Config `yaml:"tls"`
	// Token is sent as a bearer token. The default is none.
	Token config.Secret `yaml:"token"`
	// Metadata is added to each call. The default is none.
	Metadata map[string]config.Secret `yaml:"metadata"`
	// Batch is the most messages in a call. The default is 1,000.
	Batch int `yaml:"batch"`
	// Timeout bounds a call. The default is 25s, and longer for a large one or after a timeout.
	Timeout time.Duration `yaml:"timeout"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if !config.IsAddress(c.Address) {
		f.At("address").Addf("write the service's host and port, like readings.example:50051")
	}
	c.TLS.CheckClient(f.At("tls"))
	if !printableASCII(c.Token.Reveal()) {
		f.At("token").Addf("must be printable ASCII, with no line break")
	}
	for name, value := range c.Metadata {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !message.Plain(r) }) || !printableASCII(value.Reveal()) {
			f.At("metadata", name).Addf("gRPC cannot carry this; a name has letters, digits and ._- and a value is printable ASCII")
		}
	}
	if c.Batch < 0 || c.Batch > maxBatch {
		f.At("batch").Addf("must be from 1 to %d", maxBatch)
	}
	if c.Timeout < 0 {
		f.At("timeout").Addf("cannot be negative; write it like 30s")
	}
}

func printableASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}

// A Destination is one service.
type Destination struct {
	cfg      Config
	metadata metadata.MD
	lanes    [message.Lanes]egress.Attempts
}

// New returns a destination for a config that has passed Check.
func New(cfg Config) *Destination {
	d := &Destination{cfg: cfg, metadata: metadata.MD{}}
	for name, value := range cfg.Metadata {
		d.metadata.Set(name, value.Reveal())
	}
	if cfg.Token != "" {
		d.metadata.Set("authorization", "Bearer "+cfg.Token.Reveal())
	}
	return d
}

// Open gives the lane a connection of its own, so that the loop's backoff is the only one.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	secure, err := d.cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient("passthrough:///"+d.cfg.Address, grpc.WithTransportCredentials(transport), grpc.WithDisableRetry(), grpc.WithUserAgent("sluice"))
	if err != nil {
		return nil, err
	}
	s := &session{d, conn, &d.lanes[lane]}
	if err := s.Alive(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

type session struct {
	*Destination
	conn     *grpc.ClientConn
	attempts *egress.Attempts
}

// Terms let the loop ready the next batch. Calls still go one at a time, since each is made by its wait.
func (s *session) Terms() egress.Terms {
	return egress.Terms{Messages: cmp.Or(s.cfg.Batch, 1000), InFlight: 2}
}

func (s *session) Close() { _ = s.conn.Close() }

// Alive takes any answer to a health check as a sign of life, since a service need have none.
func (s *session) Alive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, s.metadata), probeTimeout)
	defer cancel()
	_, err := healthpb.NewHealthClient(s.conn).Check(ctx, &healthpb.HealthCheckRequest{})
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return s.judge(err)
	}
	return nil
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	req := &wire.DeliverRequest{Messages: make([]*wire.Message, len(batch.Items))}
	for i := range batch.Items {
		item := &batch.Items[i]
		m := wire.NewMessage(item.Message, item.TTL)
		m.Topic, m.Key, req.Messages[i] = item.Topic, item.Key, m
		m.AddReserved(item.Headers())
	}
	return func(ctx context.Context) error {
		return s.attempts.Judge(batch.Items[0].Mark, len(batch.Items), s.call(ctx, batch.Items, req))
	}, nil
}

func (s *session) call(ctx context.Context, items []egress.Item, req *wire.DeliverRequest) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.cfg.Timeout, s.attempts.Patience(defaultTimeout, egress.PayloadBytes(items))))
	defer cancel()
	ctx = metadata.NewOutgoingContext(ctx, s.metadata)
	for _, trace := range egress.SharedTrace(items) {
		ctx = metadata.AppendToOutgoingContext(ctx, trace.Name, trace.Value)
	}
	var trailer metadata.MD
	_, err := wire.NewReceiverClient(s.conn).Deliver(ctx, req, grpc.Trailer(&trailer))
	switch {
	case err == nil:
		return nil
	case status.Code(err) == codes.Unavailable && len(trailer) == 0 && s.disconnected(ctx):
		// The code is not the service's own answer, nor a proxy's.
		return &egress.HangUp{Cause: s.judge(err)}
	}
	return s.judge(err)
}

// disconnected reports whether the connection has been lost. The library says so only after it has failed the call.
func (s *session) disconnected(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s.conn.WaitForStateChange(ctx, connectivity.Ready)
	return s.conn.GetState() == connectivity.Idle
}

func (s *session) judge(err error) error {
	answer := status.Convert(err)
	err = fmt.Errorf("%s: %v: %.300s", s.cfg.Address, answer.Code(), answer.Message())
	code := answer.Code()
	switch {
	case code == codes.InvalidArgument:
		return &egress.Refusal{Reason: err}
	case code == codes.ResourceExhausted && tooLarge(answer.Message()),
		code == codes.Unknown && strings.Contains(answer.Message(), proxyLimit):
		return &egress.Refusal{Reason: fmt.Errorf("too large: %w", err)}
	case code == codes.DeadlineExceeded:
		return fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	case code == codes.Unauthenticated || code == codes.PermissionDenied:
		return fmt.Errorf("%w; check the token or the client certificate", err)
	case code == codes.Unimplemented:
		return fmt.Errorf("%w; the service must implement sluice.v1.Receiver", err)
	}
	return err
}

// tooLarge tells a size limit from a quota, which has the same code, by the words of
// gRPC's libraries: Go's and C's, and then Java's and .NET's.
func tooLarge(text string) bool {
	return strings.Contains(text, "larger than max") || strings.Contains(text, "message exceeds")
}
