// Package grpc serves sluice.v1.Gateway, with health and reflection. It answers a publish
// only once its messages are on disk, and stores a request whole or not at all. Each
// call logs in by itself; health and reflection need no login.
package grpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/encoding/gzip" // so that clients may compress
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/budget"
	"sluice/internal/config"
	wire "sluice/internal/wire/grpc"
)

const (
	stopGrace     = 5 * time.Second // for the acks that are owed
	maxStreams    = 256             // on one connection
	maxClientName = 256
)

// Config is an ingress of type grpc.
type Config struct {
	ingress.Endpoint `yaml:",inline"`

	// MaxRequest bounds one request, with all its messages. The default is 4MiB.
	MaxRequest config.Size `yaml:"max_request"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Endpoint.Check(f)
	if c.MaxRequest != 0 && (c.MaxRequest < 1<<10 || c.MaxRequest > 64<<20) {
		f.At("max_request").Addf("must be from 1KiB to 64MiB")
	}
}

// A Server is one listener.
type Server struct {
	wire.UnimplementedGatewayServer
	input      *ingress.Input
	broker     *broker.Broker
	listener   net.Listener
	server     *grpc.Server
	health     *health.Server
	maxRequest int64
	running    context.Context // set before any call; it ends when the server stops
}

// Listen binds the port.
func Listen(cfg Config, input *ingress.Input, b *broker.Broker) (*Server, error) {
	listener, err := cfg.BindMetered(input, "h2")
	if err != nil {
		return nil, err
	}
	s := &Server{input: input, broker: b, listener: listener, health: health.NewServer(), server: grpc.NewServer(
		grpc.Creds(greeter{insecure.NewCredentials(), input}), grpc.ConnectionTimeout(30*time.Second), grpc.WaitForHandlers(true),
		grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(budget.HeadLimit),
		grpc.InTapHandle(openCall(input)), grpc.StreamInterceptor(meterRequests),
		grpc.StaticStreamWindowSize(budget.Window), grpc.StaticConnWindowSize(16*budget.Window),
		grpc.MaxRecvMsgSize(ingress.SmallPacket), // for all but publishes, which receive reads
		// These pings alone find a client that has gone: the library sets TCP_USER_TIMEOUT
		// only on a bare *net.TCPConn, and the endpoint wraps every one.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)}
	s.maxRequest = int64(cmp.Or(cfg.MaxRequest, 4<<20))
	service := wire.Gateway_ServiceDesc
	service.Methods, service.Streams = nil, append([]grpc.StreamDesc{{StreamName: "Publish", Handler: s.publish}}, service.Streams...)
	s.server.RegisterService(&service, s)
	healthpb.RegisterHealthServer(s.server, s.health)
	s.health.SetServingStatus(wire.Gateway_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	reflection.Register(s.server)
	return s, nil
}

// Addr returns the address that is bound.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers calls until ctx ends, and then sends the acks that it owes.
func (s *Server) Serve(ctx context.Context) error {
	s.running = ctx
	served := make(chan error, 1)
	go func() { served <- s.server.Serve(s.listener) }()
	select {
	case err := <-served:
		s.server.Stop()
		return err
	case <-ctx.Done():
	}
	s.health.Shutdown()
	defer time.AfterFunc(stopGrace, s.server.Stop).Stop()
	s.server.GracefulStop()
	<-served
	return nil
}

// A greeter counts connections, and tells gRPC of the TLS that the endpoint has set up.
type greeter struct {
	credentials.TransportCredentials
	input *ingress.Input
}

func (g greeter) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	info := connInfo{meter: ingress.MeterOf(conn)}
	if secure, ok := conn.(secureConn); ok {
		if err := secure.Handshake(); err != nil {
			g.input.Refused(err, "address", conn.RemoteAddr().String())
			return nil, nil, err
		}
		info.tls = new(secure.ConnectionState())
	}
	return counted{conn, sync.OnceFunc(g.input.Connected())}, info, nil
}

// connInfo is what a call can learn of its connection.
type connInfo struct {
	meter *budget.Meter
	tls   *tls.ConnectionState // nil without TLS
}

func (connInfo) AuthType() string { return "sluice" }

type secureConn interface {
	Handshake() error
	ConnectionState() tls.ConnectionState
}

type counted struct {
	net.Conn
	closed func()
}

func (c counted) Close() error {
	c.closed()
	return c.Conn.Close()
}

var errStopping = status.Error(codes.Unavailable, "the gateway is stopping; call again")

// login returns the caller's principal, and a context that also ends with that or with the
// server. Call done once, with the handler's error.
func (s *Server) login(call context.Context, unary bool) (principal *ingress.Principal, ctx context.Context, done func(*error), err error) {
	first := func(name string) string { return cmp.Or(metadata.ValueFromIncomingContext(call, name)...) }
	c := ingress.Credentials{Client: first("client-id"), Request: unary}
	if len(c.Client) > maxClientName {
		return nil, nil, nil, status.Errorf(codes.InvalidArgument, "client-id must be at most %d bytes", maxClientName)
	}
	if scheme, token, _ := strings.Cut(first("authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		c.Token = strings.TrimSpace(token)
	} else if scheme != "" {
		c.User, c.Password, _ = (&http.Request{Header: http.Header{"Authorization": {first("authorization")}}}).BasicAuth()
	}
	if p, ok := peer.FromContext(call); ok {
		c.Address, c.TLS = p.Addr.String(), p.AuthInfo.(connInfo).tls
	}
	principal, err = s.input.Login(call, c)
	if err != nil {
		return nil, nil, nil, explain(call, err, codes.Unavailable)
	}
	ctx, end := context.WithCancelCause(call)
	if !unary {
		principal.Watch(end)
	}
	unhook := context.AfterFunc(s.running, func() { end(errStopping) })
	return principal, ctx, func(err *error) {
		unhook()
		if !unary {
			principal.Ended(endOf(call, *err))
		}
		end(nil)
		principal.Close()
	}, nil
}

// endOf words why a stream has ended, for its client's story.
func endOf(call context.Context, err error) error {
	switch {
	case err == nil:
		return errors.New("the client ended its call")
	case call.Err() != nil:
		return io.EOF
	}
	return errors.New(status.Convert(err).Message())
}

// explain gives an error its status, which is otherwise unless the error has its own.
func explain(ctx context.Context, err error, otherwise codes.Code) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	switch refusal := ingress.Refusal(err); {
	case errors.Is(err, ingress.ErrForbidden):
		otherwise = codes.PermissionDenied
	case errors.Is(err, ingress.ErrQuota), errors.Is(err, broker.ErrLimit):
		otherwise = codes.ResourceExhausted
	case errors.Is(err, ingress.ErrBusy), errors.Is(err, ingress.ErrDisconnected),
		errors.Is(err, budget.ErrEvicted), errors.Is(err, budget.ErrExhausted):
		otherwise = codes.Unavailable
	case refusal != nil:
		otherwise = codes.Unauthenticated
	case errors.Is(err, ingress.ErrFull):
		return status.Error(codes.Unavailable, "the buffer is full and nothing was stored; send it again later")
	case errors.Is(err, context.DeadlineExceeded):
		otherwise = codes.DeadlineExceeded
	case errors.Is(err, broker.ErrFilter):
		otherwise = codes.InvalidArgument
	}
	return status.Error(otherwise, err.Error())
}
