package http

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/budget"
	"sluice/internal/message"
)

// maxOwed is how many bytes of acks may wait before a socket is read no further.
const maxOwed = 256 << 10

// A session is one client of the plain WebSocket protocol, in which every
// WebSocket message is a JSON object. The goroutine that serves it owns every field. It
// also reads, until the client is first pushed back and a second goroutine takes that over.
type session struct {
	*Server
	socket    *socket
	principal *ingress.Principal
	publisher *ingress.Publisher
	replies   *ingress.Replies
	stop      func() // ends the reading, from any goroutine

	subscriptions map[string]func() // by id, each the way to end it

	ahead   *ingress.ReadAhead[[]byte] // nil until the client is pushed back
	reading sync.WaitGroup
	queues  sync.Map // the feeds of queues, which wait for the client's pongs
}

// An answer is the ack or the error that a client's operation gets.
type answer struct {
	Op string          `json:"op"`
	ID json.RawMessage `json:"id,omitempty"`
	*problem
}

func (s *Server) plainSocket(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, _ string) error {
	if _, err := subscriberQuery(r); err != nil {
		return err
	}
	return s.upgrade(w, r, []string{"sluice.v1"}, func(ctx context.Context, c *socket) {
		c.text = true
		ctx, unbind := principal.Bound(ctx)
		defer unbind()
		(&session{Server: s, socket: c, principal: principal, publisher: principal.Publisher(), subscriptions: map[string]func(){}}).serve(ctx)
		if cause := context.Cause(ctx); ingress.Refusal(cause) != nil {
			c.status, c.reason = websocket.StatusPolicyViolation, cause.Error()
		}
	})
}

// serve reads until the client or ctx ends, and then sends the acks that are owed.
func (c *session) serve(ctx context.Context) {
	defer c.input.Connected()()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	ctx, c.stop = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() {
		_ = c.socket.SetReadDeadline(time.Now()) // a closed socket fails the read too
		time.AfterFunc(stopGrace, func() { end(); _ = c.socket.Close() })
	})
	c.replies = ingress.NewReplies(life, lineWriter{c.socket}, c.fail)
	c.socket.keepAlive(life)

	err := c.work(ctx)
	c.principal.Ended(c.endOf(err))
	c.stop()
	c.reading.Wait()
	if c.ahead != nil {
		c.ahead.Release()
	}
	if errors.Is(err, budget.ErrTooLarge) {
		c.socket.status, c.socket.reason = websocket.StatusMessageTooBig, fmt.Sprintf("a WebSocket message may have %d bytes", c.limit())
	} else if errors.Is(err, ingress.ErrSendAgain) {
		c.socket.status, c.socket.reason = websocket.StatusTryAgainLater, "too much was sent while the buffer was full; send again what has no ack"
	}
	for _, unsubscribe := range c.subscriptions {
		unsubscribe()
	}
	_ = c.replies.Wait(life, 0) // what is not acknowledged may be sent again
}

func (c *session) fail(cause error) {
	c.principal.Ended(c.endOf(cause))
	c.stop()
}

// lineWriter sends each line as a WebSocket message of its own.
type lineWriter struct{ *socket }

func (w lineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if err := w.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return 0, err
		}
		if _, err := w.socket.Write(line[:len(line)-1]); err != nil {
			return 0, err
		}
	}
	return len(p), w.SetWriteDeadline(time.Time{}) // pings and pongs have their own
}

// limit has room for a payload in base64, or with every second byte escaped.
func (c *session) limit() int { return int(2*c.maxMessage) + maxHeaderBytes }

// work carries out operations until there are no more.
func (c *session) work(ctx context.Context) error {
	err := c.read(ctx, func(text []byte) (more bool, err error) {
		c.handle(ctx, text)
		return c.ahead == nil, c.replies.Wait(ctx, maxOwed)
	})
	for err == nil {
		var operations [][]byte
		operations, err = c.ahead.Take(ctx)
		for _, text := range operations {
			if err == nil {
				c.handle(ctx, text)
				err = cmp.Or(ctx.Err(), c.replies.Wait(ctx, maxOwed))
			}
		}
	}
	return err
}

// readAhead goes on reading while the session waits for room. The library then answers the
// client's pings, and sees the pongs that settle a queue's messages.
func (c *session) readAhead(ctx context.Context) {
	ahead := ingress.NewReadAhead[[]byte](c.publisher, func() (owed, awaited bool) {
		for feed := range c.queues.Range {
			owed, awaited = true, awaited || feed.(*broker.Feed).AwaitsAcks()
		}
		return owed, awaited
	})
	if ahead == nil {
		return
	}
	c.ahead = ahead
	c.reading.Go(func() {
		const overhead = 32
		ahead.End(c.read(ctx, func(text []byte) (bool, error) {
			return true, ahead.Put(ctx, bytes.Clone(text), overhead+len(text))
		}))
	})
}

// read lends each WebSocket message to take, for as long as that asks for more.
func (c *session) read(ctx context.Context, take func(text []byte) (more bool, err error)) error {
	var text body
	defer text.release()
	c.input.Reserve(ctx, &text.memory, func(err error) {
		c.input.Refused(err, "address", c.socket.RemoteAddr().String())
		c.fail(err)
	})
	for ctx.Err() == nil {
		_, r, err := c.socket.ws.Reader(context.Background())
		if err != nil {
			return err
		}
		text.bytes, err = text.memory.ReadAll(r, -1, c.limit())
		if err != nil {
			return err
		}
		more, err := take(text.bytes.Data())
		if err != nil || !more {
			return err
		}
		text.release()
	}
	return ctx.Err()
}

// handle carries out one operation and queues its answer, behind all earlier ones.
func (c *session) handle(ctx context.Context, text []byte) {
	var stored ingress.Receipt
	a := answer{Op: "ack"}
	object, id, err := readOperation(text)
	a.ID = json.RawMessage(id)
	if err != nil {
		err = invalid(err)
	} else {
		switch op := object.Get("op").Str; op {
		case "publish":
			stored, err = c.publish(ctx, object, id != "")
		case "subscribe":
			err = onlyFields(object, "op", "id", "filter")
			if err == nil {
				err = c.subscribe(ctx, id, strings.Clone(object.Get("filter").Str))
			}
		case "unsubscribe":
			err = onlyFields(object, "op", "id")
			if err == nil {
				err = c.unsubscribe(id)
			}
		default:
			err = refuse(http.StatusBadRequest, `"op" must be publish, subscribe or unsubscribe, not %.40q`, op)
		}
	}
	if err != nil {
		a.Op, a.problem = "error", explain(err)
		c.input.Refused(err, "address", c.socket.RemoteAddr().String())
	} else if id == "" {
		return
	}
	var b bytes.Buffer
	encodeLine(&b, a)
	c.replies.After(stored, b.Bytes())
}

// readOperation returns an operation, and its id as JSON if it has one.
func readOperation(text []byte) (object gjson.Result, id string, err error) {
	if err := checkJSON(text); err != nil {
		return object, "", err
	}
	object = gjson.Parse(message.Borrow(text))
	value := object.Get("id")
	if value.Exists() && (value.Type != gjson.String && value.Type != gjson.Number || len(value.Raw) > maxName) {
		return object, "", fmt.Errorf(`"id" must be a string or a number, of %d bytes or less`, maxName)
	}
	return object, strings.Clone(value.Raw), nil
}

func onlyFields(object gjson.Result, known ...string) error {
	for name := range object.ForEach {
		if !slices.Contains(known, name.Str) {
			return refuse(http.StatusBadRequest, "%.40q is not a field of %s, which has %s", name.Str, object.Get("op").Str, strings.Join(known, ", "))
		}
	}
	return nil
}

func (c *session) publish(ctx context.Context, object gjson.Result, acknowledged bool) (ingress.Receipt, error) {
	var m message.Message
	if acknowledged {
		m.QoS = 1
	}
	if err := readEnvelope(object, &m, c.maxMessage, true); err != nil {
		return ingress.Receipt{}, invalid(err)
	}
	if err := add(c.publisher, &m); err != nil {
		return ingress.Receipt{}, err
	}
	receipt, err := c.publisher.TrySubmit(ctx)
	if !errors.Is(err, ingress.ErrFull) {
		return receipt, err
	}
	if c.ahead == nil {
		c.readAhead(ctx)
	}
	return c.publisher.Submit(ctx)
}

func (c *session) subscribe(ctx context.Context, id, filter string) error {
	switch {
	case id == "" || c.subscriptions[id] != nil:
		return invalid(errors.New(`subscribe needs an "id" that no other subscription has`))
	case len(c.subscriptions) == maxSubscriptions:
		return refuse(http.StatusBadRequest, "a socket may have %d subscriptions; use wildcards", maxSubscriptions)
	}
	feed, err := c.broker.Follow(ctx, c.principal, filter, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		defer feed.Close()
		defer feed.OnEnd(func(error) { c.stop() })()
		_ = c.relay(ctx, feed, id, broker.IsQueue(filter))
		if ctx.Err() == nil {
			c.stop() // rather than leave the client with a subscription that is silently dead
		}
	})
	c.subscriptions[id] = func() { cancel(); running.Wait() }
	return nil
}

// relay sends a feed's messages. A topic's are settled once they are written. A queue's are
// followed by a ping, and settled by its pong, which shows that the client has read them.
func (c *session) relay(ctx context.Context, feed *broker.Feed, id string, queue bool) error {
	if queue {
		c.queues.Store(feed, nil)
		defer c.queues.Delete(feed)
	}
	for {
		deliveries, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		var b bytes.Buffer
		for _, d := range deliveries {
			e := newEvent(d.Message, d.Retain)
			e.Op, e.Subscription = "message", json.RawMessage(id)
			encodeLine(&b, e)
		}
		if _, err := c.replies.Write(b.Bytes()); err != nil {
			return err
		}
		if queue {
			if err := c.socket.confirm(ctx); err != nil {
				return err
			}
		}
		feed.AckAll(deliveries)
	}
}

func (c *session) unsubscribe(id string) error {
	end := c.subscriptions[id]
	if end == nil {
		return invalid(errors.New(`no subscription has this "id"`))
	}
	end()
	delete(c.subscriptions, id)
	return nil
}
