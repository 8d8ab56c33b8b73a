package http

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
)

// encodeLine writes v as one line, whatever text it holds.
func encodeLine(b *bytes.Buffer, v any) {
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // every value here can be encoded
}

func encodeData(b *bytes.Buffer, v any) {
	b.WriteString("data: ")
	encodeLine(b, v)
	b.WriteByte('\n')
}

// A timedWriter flushes each write, and gives up on a client that does not read, unless its
// timeout is zero. The deadline is lifted between writes, as HTTP/2 would enforce it even then.
type timedWriter struct {
	w       http.ResponseWriter
	timeout time.Duration
}

func (t timedWriter) Write(b []byte) (int, error) {
	control := http.NewResponseController(t.w)
	if t.timeout > 0 {
		_ = control.SetWriteDeadline(time.Now().Add(t.timeout)) // a closed connection fails the write too
		defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	}
	n, err := t.w.Write(b)
	return n, errors.Join(err, control.Flush())
}

// subscribe sends a filter's messages as server-sent events.
func (s *Server) subscribe(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, filter string) error {
	query, err := subscriberQuery(r, "lastEventId")
	if err != nil {
		return err
	}
	ctx, cancel := s.untilStop(r)
	defer cancel()
	ctx, unbind := principal.Bound(ctx)
	defer unbind()
	// EventSource keeps its first address when it reconnects, so the header is the newer.
	lastID := cmp.Or(r.Header.Get("Last-Event-Id"), query.Get("lastEventId"))
	if broker.IsQueue(filter) {
		return s.consume(ctx, w, r, principal, filter, lastID)
	} else if lastID != "" {
		return refuse(http.StatusBadRequest, "Last-Event-ID is for a queue; a topic keeps nothing for a subscriber that is away")
	}
	feed, err := s.broker.Follow(ctx, principal, filter, 0)
	if err != nil {
		return err
	}
	defer feed.Close()
	defer feed.OnEnd(exchangeOf(r).abort)()
	out := timedWriter{w, writeTimeout}
	err = sendEvents(ctx, w, out, func(ctx context.Context) error {
		deliveries, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		var b bytes.Buffer
		for _, d := range deliveries {
			encodeData(&b, newEvent(d.Message, d.Retain))
		}
		if _, err := out.Write(b.Bytes()); err != nil {
			return err
		}
		feed.AckAll(deliveries)
		return nil
	})
	principal.Ended(s.endOf(cmp.Or(exchangeOf(r).aborted(), err)))
	sendRefusal(ctx, w, err)
	return nil
}

// sendEvents starts the stream, and calls send until that fails. send waits for events
// until its context ends, and writes them.
func sendEvents(ctx context.Context, w http.ResponseWriter, out io.Writer, send func(context.Context) error) error {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	// A comment now and then keeps proxies from closing a quiet stream.
	for comment := ": subscribed\n\n"; ctx.Err() == nil; comment = ":\n\n" {
		_, err := io.WriteString(out, comment)
		period, end := context.WithTimeout(ctx, keepAlive)
		for err == nil {
			err = send(period)
		}
		end()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return ctx.Err()
}

// sendRefusal tells the client why its stream has ended, if that is Sluice's decision.
func sendRefusal(ctx context.Context, w http.ResponseWriter, err error) {
	for _, cause := range [...]error{context.Cause(ctx), err} {
		if ingress.Refusal(cause) != nil || errors.Is(cause, broker.ErrEnded) || errors.Is(cause, broker.ErrTakenOver) {
			last := bytes.NewBufferString("event: refused\n")
			encodeData(last, explain(cause))
			_, _ = timedWriter{w, time.Second}.Write(last.Bytes()) // the client has gone
			return
		}
	}
}
