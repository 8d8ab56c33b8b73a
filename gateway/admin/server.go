// Package admin serves a gateway's health checks, metrics, API and console over HTTP,
// and has the client that the command line uses. It reads only snapshots, so it answers
// however busy or stuck the gateway is, and no web page can make it change anything.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"sluice/egress"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/story"
	"sluice/routing/rehearsal"
)

// A Gateway is what the server tells of. Its methods are called concurrently.
type Gateway interface {
	Status() *status.Status
	// Failure is what has stopped the buffer, or nil.
	Failure() error
	// NotReady says why messages cannot be taken, or is empty.
	NotReady() string
	Waiting() ([]status.Waiting, error)
	// Egress returns the delivery loop with this name, or nil.
	Egress(name string) *egress.Loop
	Pause(egress string, on bool) error
	Reload() (status.Reload, error)
	Drain(ctx context.Context, ignoreSubscribers bool, tell func(status.Drain)) error

	Connections(yield func(status.Connection) bool)
	Disconnect(id uint64) bool
	Subscribers() *broker.Broker
	History(after int64) []status.Moment
	ClearLosses(ctx context.Context) ([]status.Loss, error)
	Stories() *story.Book
	Why(client string) *status.Story
	// Input returns the input of the ingress with this name, or nil.
	Input(name string) *ingress.Input
	Tap(filter, client string) (tap *ingress.Tap, done func(), err error)
	Rehearsal() *rehearsal.Site
	// Fleet is nil unless sites may join here.
	Fleet() *control.Hub
}

// A Server is a bound admin listener.
type Server struct {
	listener   net.Listener
	secure     bool
	http       http.Server
	guard      *guard
	gateway    Gateway
	profiling  atomic.Bool
	log, audit *slog.Logger
}

// Listen binds the admin listener, outside the limit on connections, so that a full gateway
// can still be asked why. The token own is the data folder's, and has the role admin.
// Changes, readings of payloads and refusals go to the audit log.
func Listen(cfg Config, own config.Secret, gateway Gateway, listen func(address string) (net.Listener, error), log, audit *slog.Logger) (*Server, error) {
	guard, err := newGuard(cfg, own, log, audit)
	if err != nil {
		return nil, err
	}
	listener, err := (&ingress.Endpoint{Listen: cfg.Listen, TLS: cfg.TLS}).BindWith(listen)
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, secure: cfg.TLS != nil, guard: guard, gateway: gateway, log: log, audit: audit}
	s.profiling.Store(cfg.Pprof)

	mux := http.NewServeMux()
	for _, route := range s.routes() {
		mux.Handle(route.pattern, guard.require(route.role, s.orAtSite(route)))
	}
	s.http = http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	return s, nil
}

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	s.http.BaseContext = func(net.Listener) context.Context { return ctx }
	defer context.AfterFunc(ctx, func() { _ = s.http.Close() })()
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// healthy fails only from a failed write or sync until the buffer has been opened again.
func (s *Server) healthy(w http.ResponseWriter, _ *http.Request) {
	if failure := s.gateway.Failure(); failure != nil {
		text(w, http.StatusServiceUnavailable, failure.Error())
		return
	}
	text(w, http.StatusOK, "ok")
}

// ready ignores the egresses: riding out their outages is what the buffer is for.
func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	if why := s.gateway.NotReady(); why != "" {
		text(w, http.StatusServiceUnavailable, why)
		return
	}
	text(w, http.StatusOK, "ok")
}

func (s *Server) status(w http.ResponseWriter, _ *http.Request) { reply(w, s.gateway.Status()) }

func (s *Server) waiting(w http.ResponseWriter, _ *http.Request) {
	waiting, err := s.gateway.Waiting()
	if err != nil {
		refuse(w, http.StatusInternalServerError, "%v", err)
		return
	}
	reply(w, waiting)
}

func begin(w http.ResponseWriter, code int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
}

// Errors in writing a response are dropped: they mean that the client has gone.

func text(w http.ResponseWriter, code int, body string) {
	begin(w, code, "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, body+"\n")
}

func reply(w http.ResponseWriter, body any) {
	begin(w, http.StatusOK, "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

// A problem is the body of an API error, as in RFC 9457.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func refuse(w http.ResponseWriter, code int, format string, args ...any) {
	begin(w, code, "application/problem+json")
	_ = json.NewEncoder(w).Encode(problem{http.StatusText(code), code, fmt.Sprintf(format, args...)})
}
