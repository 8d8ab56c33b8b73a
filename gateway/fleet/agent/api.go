package agent

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync"
	"time"

	"sluice/gateway/admin"
	"sluice/gateway/fleet"
	"sluice/internal/link"
)

// A hub calls the site's own admin API, so every command and page that uses the API works from
// there. The answer goes back in parts, each when the hub asks, so it may be long or never end.

const (
	maxCalls  = 16
	partSize  = fleet.ChunkSize
	callIdles = time.Minute // after which a hub is taken to have gone
)

type calls struct {
	log  fleet.CallLog
	mu   sync.Mutex
	open map[string]*call
}

// A call is the http.ResponseWriter of one request.
type call struct {
	header http.Header
	ctx    context.Context
	cancel context.CancelFunc
	idle   *time.Timer

	ready, taken chan struct{} // each holds a token after its event

	mu    sync.Mutex // guards the rest
	reply fleet.APIReply
	done  bool
}

func notify(event chan<- struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

func (c *call) Header() http.Header { return c.header }

func (c *call) Flush() { notify(c.ready) }

func (c *call) WriteHeader(code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reply.Status == 0 {
		c.reply.Status, c.reply.ContentType = code, c.header.Get("Content-Type")
	}
}

func (c *call) Write(p []byte) (written int, err error) {
	c.WriteHeader(http.StatusOK)
	for {
		c.mu.Lock()
		n := min(len(p)-written, partSize-len(c.reply.Body))
		c.reply.Body, written = append(c.reply.Body, p[written:written+n]...), written+n
		c.mu.Unlock()
		if written == len(p) {
			return written, nil
		}
		c.Flush()
		select {
		case <-c.taken:
		case <-c.ctx.Done():
			return written, c.ctx.Err()
		}
	}
}

func (a *Agent) answerAPI(ctx context.Context, conn *link.Conn, r fleet.APIRequest) (reply fleet.APIReply, err error) {
	id := r.Call
	if id == "" {
		id, err = a.beginCall(conn, r)
	}
	if err != nil {
		return reply, err
	}
	a.calls.mu.Lock()
	c := a.calls.open[id]
	a.calls.mu.Unlock()
	if c == nil {
		return reply, errors.New("the call has ended")
	}
	c.idle.Reset(callIdles)
	if r.Abandon {
		c.cancel()
		return reply, nil
	}
	select {
	case <-c.ready:
	case <-time.After(fleet.APIWait):
	case <-ctx.Done():
		c.cancel()
		return reply, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	reply, c.reply.Body = c.reply, nil
	notify(c.taken)
	if c.done {
		c.cancel()
	} else {
		reply.Call = id
	}
	return reply, nil
}

func (a *Agent) beginCall(conn *link.Conn, r fleet.APIRequest) (string, error) {
	a.calls.log.Record(a.opts.Audit, r, "hub", conn.Hub)
	request, err := http.NewRequest(r.Method, r.URI, bytes.NewReader(r.Body)) //nolint:noctx // it is given the call's below
	if err != nil {
		return "", err
	}
	request.RemoteAddr = "hub " + conn.Hub

	a.calls.mu.Lock()
	defer a.calls.mu.Unlock()
	if len(a.calls.open) >= maxCalls {
		return "", errors.New("too many calls to this site are open; try again")
	}
	id, c := rand.Text(), &call{header: http.Header{}, ready: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.idle = time.AfterFunc(callIdles, c.cancel)
	if a.calls.open == nil {
		a.calls.open = map[string]*call{}
	}
	a.calls.open[id] = c
	context.AfterFunc(c.ctx, func() {
		c.idle.Stop()
		a.calls.mu.Lock()
		defer a.calls.mu.Unlock()
		delete(a.calls.open, id)
	})
	go a.serve(c, admin.Caller{User: r.By, Role: admin.Role(r.Role)}, request.WithContext(c.ctx))
	return id, nil
}

func (a *Agent) serve(c *call, caller admin.Caller, request *http.Request) {
	defer func() {
		if failure := recover(); failure != nil { // as net/http does for the listener's own requests
			a.opts.Log.Error("a hub's call to the API has failed", "request", request.URL.Path, "cause", failure)
			c.cancel()
			c.Flush()
		}
	}()
	a.opts.Site.API(caller).ServeHTTP(c, request)
	c.WriteHeader(http.StatusOK)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = true
	c.Flush()
}

func (all *calls) abandonAll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.open {
		c.cancel()
	}
}
