package http

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"sluice/ingress"
	"sluice/internal/budget"
)

// An exchange is one request's standing with the memory budget: it is a stream of its
// connection's meter, and can be aborted when its memory is needed.
type exchange struct {
	meter   *budget.Meter
	stream  *budget.Stream
	request *http.Request // as the library has it, with its trailers once the body is read
	cancel  context.CancelCauseFunc

	mu     sync.Mutex
	writer http.ResponseWriter // nil once the handler has returned, after which it must not be used
	cause  error
}

type (
	meterKey    struct{}
	exchangeKey struct{}
)

func withMeter(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, meterKey{}, ingress.MeterOf(conn))
}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

// beginExchange returns the request with its exchange, which must be closed.
func beginExchange(w http.ResponseWriter, r *http.Request) (*http.Request, *exchange, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	x := &exchange{meter: ctx.Value(meterKey{}).(*budget.Meter), request: r, cancel: cancel, writer: w}
	var err error
	x.stream, err = x.meter.Open(headSize(r), r.ContentLength != 0, x.abort)
	if err != nil {
		cancel(err)
		return nil, nil, err
	}
	return r.WithContext(context.WithValue(ctx, exchangeKey{}, x)), x, nil
}

// headSize returns about how much memory a request's line and headers take.
func headSize(r *http.Request) int {
	const entrySize = 48
	size := len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += entrySize + len(name) + len(value)
		}
	}
	return size
}

// Read reads the request's body.
func (x *exchange) Read(p []byte) (int, error) {
	x.stream.BeginRead(0)
	n, err := x.request.Body.Read(p)
	x.stream.EndRead(n, err == nil)
	return n, err
}

// abort interrupts whatever the handler waits for. Any goroutine may call it.
func (x *exchange) abort(cause error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.writer == nil || x.cause != nil {
		return
	}
	x.cause = cause
	x.cancel(cause)
	control := http.NewResponseController(x.writer)
	_ = control.SetReadDeadline(time.Now()) // a closed connection fails the read too
	_ = control.SetWriteDeadline(time.Now().Add(time.Second))
}

// aborted returns the cause of abort, if that has been called.
func (x *exchange) aborted() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.cause
}

// close may be called more than once.
func (x *exchange) close() {
	x.mu.Lock()
	x.writer = nil
	x.mu.Unlock()
	x.stream.Close()
}

// handOver ends the exchange of a request that has become a WebSocket.
func (x *exchange) handOver() {
	x.meter.Stop()
	x.close()
}
