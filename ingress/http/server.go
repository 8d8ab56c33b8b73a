// Package http takes messages over HTTP/1.1, HTTP/2 and WebSocket, and serves
// subscribers there.
//
// A 202 or a WebSocket ack is sent only once the messages are on disk, and a
// request is stored whole or not at all. Every refusal is a problem document that
// names its cause, except where a collector pushes in a protocol of its own.
// openapi.json describes the routes.
package http

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"sluice/ingress"
	"sluice/ingress/http/telemetry"
	"sluice/internal/broker"
	"sluice/internal/budget"
)

// Tunnels serve other protocols over this listener's WebSockets. Each returns
// when its connection or its context ends.
type Tunnels struct {
	MQTT, STOMP func(context.Context, net.Conn)
}

// A Server is one listener.
type Server struct {
	listener net.Listener
	input    *ingress.Input
	broker   *broker.Broker
	tunnels  Tunnels
	mqttOnly bool
	origins  origins
	keys     *keys
	limits

	stopping context.Context // ends the requests that would otherwise go on for ever
	open     sync.WaitGroup  // the WebSockets and streams of queues, which net/http forgets
	opening  sync.Mutex      // guards stopped, and additions to open
	stopped  bool
}

type limits struct{ maxMessage, maxBatch int64 }

// Listen loads the listener's idempotency keys and binds its address.
func Listen(cfg Config, input *ingress.Input, b *broker.Broker, tunnels Tunnels) (*Server, error) {
	s, err := newServer(cfg, input, b, tunnels)
	if err != nil {
		return nil, err
	}
	s.listener, err = cfg.BindMetered(input, "h2", "http/1.1")
	if err != nil {
		return nil, err
	}
	return s, nil
}

func newServer(cfg Config, input *ingress.Input, b *broker.Broker, tunnels Tunnels) (s *Server, err error) {
	s = &Server{
		input: input, broker: b, tunnels: tunnels, mqttOnly: cfg.MQTTOnly,
		limits: limits{int64(cmp.Or(cfg.MaxMessage, defaultMaxMessage)), int64(cmp.Or(cfg.MaxBatch, defaultMaxBatch))},
	}
	for _, origin := range cfg.Origins {
		pattern, err := originPattern(origin)
		if err != nil {
			return nil, err
		}
		s.origins = append(s.origins, pattern)
	}
	s.keys, err = openKeys(input, cfg.Idempotency)
	return s, err
}

// Addr is the address that was bound.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers requests until ctx ends, and then gives those under way a few
// seconds to finish.
func (s *Server) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.stopping = ctx
	server := &http.Server{
		Handler:   http.HandlerFunc(s.handle),
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: writeTimeout,
			// The connection's window is wide enough for all its streams, so that those which wait
			// for memory cannot block one that has it. The meter bounds what they really hold.
			MaxReceiveBufferPerStream: budget.Window, MaxReceiveBufferPerConnection: maxStreams * budget.Window,
		},
		ConnContext:       withMeter,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		ConnState:         s.countConnections(),
		ErrorLog:          log.New(serverLog{s.input}, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)

	var served sync.WaitGroup
	var err error
	served.Go(func() { s.keys.forget(ctx) })
	served.Go(func() {
		defer cancel()
		err = server.Serve(s.listener)
		if errors.Is(err, http.ErrServerClosed) {
			err = nil
		}
	})
	<-ctx.Done()
	grace, end := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer end()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // its only error is the listener's, which is closed already
	}
	served.Wait()
	s.opening.Lock()
	s.stopped = true
	s.opening.Unlock()
	s.open.Wait()
	return err
}

// countConnections leaves a WebSocket to be counted by the protocol that it carries.
func (s *Server) countConnections() func(net.Conn, http.ConnState) {
	var open sync.Map
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			open.Store(conn, s.input.Connected())
		case http.StateClosed, http.StateHijacked:
			if closed, ok := open.LoadAndDelete(conn); ok {
				closed.(func())()
			}
		}
	}
}

// untilStop returns a request's context, made to end when the server stops too.
func (s *Server) untilStop(r *http.Request) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	stop := context.AfterFunc(s.stopping, cancel)
	return ctx, func() { stop(); cancel() }
}

// endOf words why a subscriber's stream or a WebSocket has ended, for its client's story.
func (s *Server) endOf(err error) error {
	code := websocket.CloseStatus(err)
	switch {
	case s.stopping.Err() != nil:
		return errStopping
	case code >= 0:
		return fmt.Errorf("the client closed its WebSocket, with the code %d", code)
	case errors.Is(err, context.Canceled):
		return io.EOF
	}
	return err
}

// A route's path may end in a {parameter}, which takes all the rest. A ServeMux
// will not do, as it redirects the paths of topics with empty levels.
type route struct {
	method, path string
	serve        func(s *Server, w http.ResponseWriter, r *http.Request, parameter string) error
	protocol     *pushProtocol // if its answers are another protocol's
}

func (r route) match(path string) (parameter string, ok bool) {
	prefix, _, open := strings.Cut(r.path, "{")
	parameter, ok = strings.CutPrefix(path, prefix)
	return parameter, ok && (open || parameter == "")
}

const openAPIPath = "/v1/openapi.json"

var routes = []route{
	{method: http.MethodPost, path: "/v1/publish/{topic}", serve: loggedIn((*Server).publishTopic)},
	{method: http.MethodPost, path: "/v1/publish", serve: loggedIn((*Server).publishEnvelopes)},
	{method: http.MethodPost, path: "/v1/request/{topic}", serve: loggedIn((*Server).request)},
	{method: http.MethodGet, path: "/v1/subscribe/{filter}", serve: loggedIn((*Server).subscribe)},
	{method: http.MethodGet, path: "/v1/ws", serve: loggedIn((*Server).plainSocket)},
	{method: http.MethodGet, path: "/mqtt", serve: (*Server).mqttSocket},
	{method: http.MethodGet, path: "/stomp", serve: (*Server).stompSocket},
	{method: http.MethodGet, path: openAPIPath, serve: (*Server).describe},
	{method: http.MethodGet, path: "/openapi.json", serve: (*Server).describe},

	pushRoute("/v1/metrics", otlpOverHTTP(telemetry.OTLPMetrics)),
	pushRoute("/v1/logs", otlpOverHTTP(telemetry.OTLPLogs)),
	pushRoute("/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", otlpOverGRPC(telemetry.OTLPMetrics)),
	pushRoute("/opentelemetry.proto.collector.logs.v1.LogsService/Export", otlpOverGRPC(telemetry.OTLPLogs)),
	pushRoute("/api/v1/write", remoteWrite),
	pushRoute("/api/v2/write", influx),
	pushRoute("/eventListener/v7", ves),
	pushRoute("/eventListener/v7/eventBatch", ves),
}

func (s *Server) handle(w http.ResponseWriter, original *http.Request) {
	// The library keeps a request until its client has read the answer.
	defer clear(original.Header)
	r, x, err := beginExchange(w, original)
	if err != nil {
		// This answer has no body, since flow control could make that wait, unpaid for.
		s.input.Refused(err, "address", original.RemoteAddr)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	defer x.cancel(nil)
	defer x.close()
	if err := s.dispatch(w, r); err != nil {
		p := explain(cmp.Or(x.aborted(), err))
		if p.Status < http.StatusInternalServerError || x.aborted() != nil {
			s.input.Refused(p, "address", r.RemoteAddr, "status", p.Status)
		}
		answerRefusal(w, r, *p)
	}
}

// answerRefusal answers in the terms of the route's protocol.
func answerRefusal(w http.ResponseWriter, r *http.Request, p problem) {
	at := slices.IndexFunc(routes, func(route route) bool { return route.protocol != nil && route.path == r.URL.Path })
	if at < 0 {
		p.write(w)
		return
	}
	if p.Status == http.StatusRequestTimeout { // for which a collector would drop what it sent
		p.Status = http.StatusServiceUnavailable
	}
	p.setHeaders(w)
	routes[at].protocol.refuse(w, r, &p)
}

func (s *Server) dispatch(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := s.origins.admit(w, r); err != nil {
		return err
	}
	if err := checkFraming(w, r); err != nil {
		return err
	}
	if s.mqttOnly {
		return s.mqttSocket(w, r, "")
	}
	if tunnel := tunnelFor(r); tunnel != nil {
		return tunnel(s, w, r, "")
	}
	for _, route := range routes {
		switch parameter, ok := route.match(r.URL.Path); {
		case !ok:
			continue
		case r.Method == route.method:
			return route.serve(s, w, r, parameter)
		case r.Method == http.MethodOptions:
			preflight(w, r, route.method)
			return nil
		}
		w.Header().Set("Allow", route.method+", OPTIONS")
		return refuse(http.StatusMethodNotAllowed, "%s takes only %s", route.path, route.method)
	}
	return refuse(http.StatusNotFound, "nothing is at %.100q; POST to /v1/publish/TOPIC, or see %s", r.URL.Path, openAPIPath)
}

var errStopping = errors.New("the gateway is stopping")

//go:embed openapi.json
var openAPI []byte

func (*Server) describe(w http.ResponseWriter, _ *http.Request, _ string) error {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(openAPI) // the client has gone
	return nil
}
