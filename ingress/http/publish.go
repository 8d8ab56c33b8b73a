package http

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/message"
)

// A publication is what one request asks to publish.
type publication struct {
	query  url.Values
	client string
	shared message.Message // what the request's line and headers give every message
	body   body
	batch  bool
}

// receive reads a request. options are the query's names that only its route knows.
// Release the publication once it is staged.
func (s *Server) receive(w http.ResponseWriter, r *http.Request, topic string, batch bool, options ...string) (*publication, error) {
	p := &publication{shared: message.Message{Topic: topic, QoS: 1}, batch: batch}
	if err := p.readMetadata(r, options); err != nil {
		return nil, invalid(err)
	}
	limit, setting := s.maxMessage, "max_message"
	if batch {
		limit, setting, p.shared.ContentType = s.maxBatch, "max_batch", ""
	}
	if err := s.readBody(w, r, &p.body, limit, setting); err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *publication) release() { p.body.release() }

func isNDJSON(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines":
		return true
	}
	return false
}

// publishTopic takes one message, or a batch whose lines are payloads.
func (s *Server) publishTopic(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, topic string) error {
	if err := message.CheckTopic(topic); err != nil {
		return invalid(err)
	}
	return s.publish(w, r, principal, topic, isNDJSON(r))
}

// publishEnvelopes takes a batch whose lines each name their topic.
func (s *Server) publishEnvelopes(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, _ string) error {
	return s.publish(w, r, principal, "", true)
}

func (s *Server) publish(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, topic string, batch bool) error {
	p, err := s.receive(w, r, topic, batch)
	if err != nil {
		return err
	}
	defer p.release()
	publisher := principal.Publisher()
	done, err := s.store(r, principal, p, publisher, func() (int, error) { return p.stage(publisher, s.limits) })
	if err != nil {
		return err
	}
	if done.replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_, _ = fmt.Fprintf(w, "{\"accepted\":%d}\n", done.messages) // the client has gone
	return nil
}

// store submits what stage adds to the publisher, releases the publication, and returns once the
// messages may be acknowledged.
func (s *Server) store(r *http.Request, principal *ingress.Principal, p *publication, publisher *ingress.Publisher, stage func() (int, error)) (done outcome, err error) {
	if key, ok := r.Header["Idempotency-Key"]; ok {
		done, err = s.keys.once(r.Context(), principal, key[0], p.digest(), publisher, stage)
	} else {
		done, err = submit(r.Context(), publisher, stage)
	}
	p.release()
	if err != nil {
		return done, err
	}
	if err := await(r.Context(), done.receipt); err != nil {
		return done, fmt.Errorf("the message may not have been stored: %w", err)
	}
	return done, nil
}

// await outlasts the request's context a little. That ends when a client closes
// its sending half, as small devices do, though it still waits for the answer.
func await(ctx context.Context, receipt ingress.Receipt) error {
	if err := receipt.Wait(ctx); err == nil || ctx.Err() == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	return receipt.Wait(ctx)
}

// stage adds the publication's messages, and returns how many there were.
func (p *publication) stage(publisher *ingress.Publisher, limits limits) (n int, err error) {
	if !p.batch {
		m := p.shared
		m.Payload = p.body.bytes.Data()
		return 1, add(publisher, &m)
	}
	var m message.Message
	shared := len(p.shared.Append(nil)) + len(p.client)
	number, size := 0, int64(0)
	for line := range bytes.Lines(p.body.bytes.Data()) {
		number++
		// Any line may have a byte order mark, as files are joined end to end.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		n++
		if n > maxBatchMessages {
			return 0, refuse(http.StatusRequestEntityTooLarge, "the batch has more than %d messages; split it", maxBatchMessages)
		}
		// Every message repeats what the request's head gives, however short its line.
		size += int64(len(line) + shared)
		if size > 2*limits.maxBatch {
			return 0, refuse(http.StatusRequestEntityTooLarge,
				"with its topic and headers on every message, the batch is larger than twice max_batch; split it")
		}
		err = p.readLine(line, &m, limits.maxMessage)
		if err == nil {
			err = add(publisher, &m)
		}
		if err != nil {
			fault := *invalid(err)
			fault.Line, fault.Detail = number, fmt.Sprintf("nothing was stored, because of line %d: %s", number, fault.Detail)
			return 0, &fault
		}
	}
	if n == 0 {
		return 0, invalid(errors.New("the batch has no lines"))
	}
	if err := publisher.CheckSize(); err != nil {
		return 0, refuse(http.StatusRequestEntityTooLarge, "%v", err)
	}
	return n, nil
}

func (p *publication) readLine(line []byte, m *message.Message, maxMessage int64) error {
	headers := append(m.Headers[:0], p.shared.Headers...)
	*m = p.shared
	m.Headers = headers
	if p.shared.Topic != "" && int64(len(line)) > maxMessage {
		return tooLarge(maxMessage)
	}
	if err := checkJSON(line); err != nil {
		return fmt.Errorf("%w; a batch is UTF-8, with one JSON value on each line", err)
	}
	if p.shared.Topic == "" {
		return readEnvelope(gjson.Parse(message.Borrow(line)), m, maxMessage, false)
	}
	m.Payload, m.ContentType = line, "application/json"
	return nil
}

func add(publisher *ingress.Publisher, m *message.Message) error {
	if m.Retain && broker.IsQueue(m.Topic) {
		return invalid(broker.ErrRetainedInQueue)
	}
	if err := publisher.Add(m); err != nil {
		return invalid(err)
	}
	return nil
}
