package link

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"sluice/internal/message"
)

// The control stream carries requests and replies, in both directions and side by side.
// Its frames share the urgent lane's byte stream, which is always read, so a link costs
// no further connection. Every request gets exactly one reply, even after it was
// cancelled, so both ends agree on how many are open.

const (
	// MaxRequest bounds the body of a request or a reply.
	MaxRequest = 1 << 20

	maxOpenRequests = 32
	maxOpenFlushes  = 1024
	maxRequestFrame = MaxRequest + maxControl
)

// RequestFlush names the request that follows messages round a ring. Each site of the ring keeps some open on every
// link, and one that waited for another's turn could wait for itself. They are small, so far more may be open.
const RequestFlush = "flush"

func isFlush(name string, body []byte) bool { return name == RequestFlush && len(body) <= maxControl }

// ErrUnsupported is the error of a request that the other end is too old to know.
var ErrUnsupported = errors.New("the other end's Sluice is too old for this; upgrade it")

// A Handler answers one kind of request. Its context ends with the link, or when the
// other end stops waiting, and it must then return. An error's text is the reply.
type Handler func(ctx context.Context, c *Conn, body []byte) ([]byte, error)

// Handlers are the requests that one end answers, by name.
type Handlers map[string]Handler

// The first number of a reply's body, after its id.
const (
	replyOK = iota
	replyFailed
	replyUnknown
)

type reply struct {
	body []byte
	err  error
}

// An asked is one of this end's open requests.
type asked struct {
	replied chan reply
	slots   chan struct{} // where its token is
}

// A control is the state of a link's control stream.
type control struct {
	handlers Handlers
	// These hold a token for each of this end's open requests.
	slots, flushSlots chan struct{}

	mu      sync.Mutex // guards the rest
	lastID  uint64
	waiting map[uint64]asked
	serving map[uint64]context.CancelFunc
	flushes int // among those
}

// Request asks the other end, and waits for its reply until ctx or the link ends.
func (c *Conn) Request(ctx context.Context, name string, body []byte) ([]byte, error) {
	if c.Version < 2 {
		return nil, ErrUnsupported
	}
	if len(body) > MaxRequest {
		return nil, fmt.Errorf("a request over a link takes at most %d bytes, and this has %d", MaxRequest, len(body))
	}
	slots := c.control.slots
	if isFlush(name, body) {
		slots = c.control.flushSlots
	}
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.ctx.Done():
		return nil, c.Err()
	}
	replied := make(chan reply, 1)
	c.control.mu.Lock()
	c.control.lastID++
	id := c.control.lastID
	c.control.waiting[id] = asked{replied, slots}
	c.control.mu.Unlock()

	urgent := c.lanes[message.Urgent]
	urgent.enqueue(frame(kindRequest, append(message.AppendField(binary.AppendUvarint(nil, id), name), body...)))
	select {
	case r := <-replied:
		return r.body, r.err
	case <-ctx.Done():
		urgent.enqueue(frame(kindCancel, binary.AppendUvarint(nil, id)))
		return nil, ctx.Err()
	case <-c.ctx.Done():
		return nil, c.Err()
	}
}

// Call is Request with JSON for both bodies.
func Call[Reply any](ctx context.Context, c *Conn, name string, request any) (r Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return r, err
	}
	body, err = c.Request(ctx, name, body)
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(body, &r)
}

// Answer returns the Handler for a Call.
func Answer[Request, Reply any](f func(context.Context, *Conn, Request) (Reply, error)) Handler {
	return func(ctx context.Context, c *Conn, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, err
		}
		r, err := f(ctx, c, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(r)
	}
}

// handleControl takes a frame of the control stream.
func (c *Conn) handleControl(k kind, body []byte) error {
	f := message.Fields{Rest: body}
	id := f.Uvarint()
	c.control.mu.Lock()
	defer c.control.mu.Unlock()
	switch k {
	case kindRequest:
		name := f.Text()
		if isFlush(name, f.Rest) {
			c.control.flushes++
		}
		// A reply that the other end has not read yet still counts as open. A small one may be a flush's.
		small, large := c.lanes[message.Urgent].unwrittenReplies()
		open := len(c.control.serving) + large + 1
		if f.Short || c.control.serving[id] != nil || open-c.control.flushes > maxOpenRequests || open+small > maxOpenRequests+maxOpenFlushes {
			return violation("a request is malformed, or too many are open")
		}
		ctx, cancel := context.WithCancel(c.ctx)
		c.control.serving[id] = cancel
		c.workers.Go(func() {
			defer cancel()
			c.serve(ctx, id, name, f.Rest)
		})
	case kindReply:
		outcome, replied := f.Uvarint(), c.control.waiting[id].replied
		if f.Short || replied == nil {
			return violation("a reply is malformed, or answers no request")
		}
		<-c.control.waiting[id].slots
		delete(c.control.waiting, id)
		switch outcome {
		case replyOK:
			replied <- reply{body: f.Rest}
		case replyUnknown:
			replied <- reply{err: ErrUnsupported}
		default:
			replied <- reply{err: errors.New(printable(f.Rest))}
		}
	case kindCancel:
		if cancel := c.control.serving[id]; cancel != nil {
			cancel()
		}
	}
	return nil
}

func (c *Conn) serve(ctx context.Context, id uint64, name string, request []byte) {
	outcome, body := byte(replyUnknown), []byte(nil)
	if handler := c.control.handlers[name]; handler != nil {
		var err error
		outcome = replyOK
		body, err = handler(ctx, c, request)
		if err == nil && len(body) > MaxRequest {
			err = fmt.Errorf("a reply over a link takes at most %d bytes, and this has %d", MaxRequest, len(body))
		}
		if err != nil {
			outcome, body = replyFailed, fmt.Appendf(nil, "%.1000s", err)
		}
	}
	c.control.mu.Lock()
	defer c.control.mu.Unlock()
	delete(c.control.serving, id)
	if isFlush(name, request) {
		c.control.flushes--
	}
	c.lanes[message.Urgent].enqueue(frame(kindReply, append(append(binary.AppendUvarint(nil, id), outcome), body...)))
}
