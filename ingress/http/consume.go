package http

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	wire "sluice/internal/wire/socket"
)

// A queue's consumer over server-sent events cannot acknowledge, so broker.Stream keeps all
// that it is sent until that is known to be read. EventSource says so with Last-Event-ID
// when it reconnects. A client such as curl never does, and this file finds what it has
// read from how it leaves.
//
// Over HTTP/1, a client that closes with bytes unread sends a reset. So one that closes
// without a reset has read all that had reached it. What it was sent in its last moment
// is still in doubt, as it may have been on its way, or have been read into a buffer by a
// program that then stopped. Over HTTP/2 nothing can be told, because the client's library
// reads the connection whether or not the program reads the stream. The same goes for a proxy.
const (
	lastMoment = 750 * time.Millisecond
	// leaveTimeout is how long a client has to close, once its stream has ended.
	leaveTimeout = 2 * time.Second
)

var errNotReading = errors.New("the consumer has stopped reading, and its queue has others")

// A consumer is one client of a queue. The handler's goroutine owns all but writing.
type consumer struct {
	stream *broker.Stream
	out    io.Writer
	socket *wire.Watched

	writing atomic.Int64 // counts the starts and ends of writes, and so is odd during one
	recent  []sending    // the writes of the last moment
	earlier uint64       // the last event before those
}

// A sending is one write.
type sending struct {
	ended time.Time
	bytes int
	last  uint64 // the last event that had been written by then
}

func (s *Server) consume(ctx context.Context, w http.ResponseWriter, r *http.Request, principal *ingress.Principal, queue, lastID string) error {
	if !s.admitSocket() {
		return errStopping
	}
	defer s.open.Done()
	stream, err := s.broker.Stream(ctx, principal, queue, lastID)
	if err != nil {
		return err
	}
	x := exchangeOf(r)
	// A slow consumer is not timed out: it would be sent again what it has read, and never catch up.
	c := &consumer{stream: stream, out: timedWriter{w, 0}, socket: x.meter.Conn.(*wire.Watched)}
	defer stream.OnEnd(x.abort)()
	defer context.AfterFunc(ctx, func() { x.abort(context.Cause(ctx)) })()
	go c.watch(ctx, x.abort)
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	err = sendEvents(ctx, w, c, c.send)
	principal.Ended(s.endOf(cmp.Or(x.aborted(), err)))
	sendRefusal(ctx, w, err)
	x.close()
	if r.ProtoMajor > 1 || forwarded(r) || errors.Is(x.aborted(), broker.ErrTakenOver) || errors.Is(err, broker.ErrTakenOver) {
		stream.Close(0)
		return nil
	}
	stream.Close(c.leave(w, r, c.writing.Load()%2 == 0))
	return nil
}

func forwarded(r *http.Request) bool {
	return r.Header["Via"] != nil || r.Header["Forwarded"] != nil || r.Header["X-Forwarded-For"] != nil || r.Header["X-Real-Ip"] != nil
}

func (c *consumer) send(ctx context.Context) error {
	events, err := c.stream.Next(ctx)
	if err != nil {
		return err
	}
	var b bytes.Buffer
	for _, e := range events {
		b.WriteString("id: " + c.stream.ID(e.Number) + "\n")
		encodeData(&b, newEvent(e.Message, false))
	}
	if _, err := c.Write(b.Bytes()); err != nil {
		return err
	}
	c.recent[len(c.recent)-1].last = events[len(events)-1].Number
	return nil
}

// Write leaves writing odd if it fails.
func (c *consumer) Write(b []byte) (int, error) {
	c.writing.Add(1)
	n, err := c.out.Write(b)
	last := c.lastEvent()
	c.age()
	c.recent = append(c.recent, sending{time.Now(), len(b), last})
	if err == nil {
		c.writing.Add(1)
	}
	return n, err
}

func (c *consumer) lastEvent() uint64 {
	if len(c.recent) == 0 {
		return c.earlier
	}
	return c.recent[len(c.recent)-1].last
}

// age forgets the writes that are not of the last moment.
func (c *consumer) age() {
	for len(c.recent) > 0 && time.Since(c.recent[0].ended) > lastMoment {
		c.earlier, c.recent = c.recent[0].last, c.recent[1:]
	}
}

// watch ends a consumer that takes not a byte for writeTimeout while the queue has others,
// so that they get what it was sent.
func (c *consumer) watch(ctx context.Context, abort func(error)) {
	tick := time.NewTicker(writeTimeout)
	defer tick.Stop()
	for write, outstanding := int64(0), 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		lastWrite, lastOutstanding := write, outstanding
		write, outstanding = c.writing.Load(), c.socket.Outstanding()
		if write%2 == 1 && write == lastWrite && outstanding == lastOutstanding && c.stream.Contended() {
			abort(errNotReading)
			return
		}
	}
}

// leave takes the connection from net/http, sees how the client closes it, and returns the
// last event that is sure to have been read. If the stream is whole it is ended in good
// order first, so that a client which is still there reads all of it.
func (c *consumer) leave(w http.ResponseWriter, r *http.Request, whole bool) (read uint64) {
	c.age()
	gone, _ := c.socket.Left()
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return 0
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(leaveTimeout)) // a closed connection fails the rest too
	whole = whole && !gone
	if whole && r.ProtoAtLeast(1, 1) {
		_, err = io.WriteString(conn, "0\r\n\r\n")
	} else if whole {
		err = c.socket.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, c.socket) // under TLS, whose own goodbye says nothing of what was read
	cleanly, outstanding := c.socket.Left()
	if cleanly && whole && err == nil && outstanding == 0 {
		return c.lastEvent()
	}
	for _, write := range c.recent {
		outstanding -= write.bytes
	}
	if cleanly && outstanding <= 0 {
		return c.earlier
	}
	return 0
}
