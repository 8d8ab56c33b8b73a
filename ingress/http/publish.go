package http

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/internal/message"
)

// headerPrefix marks the request headers that are the message's. Taking all the
// others too would hand subscribers whatever credentials a proxy adds.
const headerPrefix = "Header-"

// A publication is what one request asks to publish.
type publication struct {
	query  url.Values
	client string
	shared message.Message // what the request's line and headers give every message
	body   body
	batch  bool
}

// receive reads a request. Release the publication once it is staged.
func (s *Server) receive(w http.ResponseWriter, r *http.Request, topic string, batch bool) (*publication, error) {
	p := &publication{shared: message.Message{Topic: topic, QoS: 1}, batch: batch}
	if err := p.readMetadata(r); err != nil {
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

func (p *publication) readMetadata(r *http.Request) (err error) {
	m := &p.shared
	m.ContentType, m.ReplyTo = r.Header.Get("Content-Type"), r.Header.Get("Reply-To")
	m.Correlation = message.ParseCorrelation(r.Header.Get("Correlation-Id"))
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		own, marked := strings.CutPrefix(name, headerPrefix)
		if marked && own != "" || message.IsTrace(name) {
			for _, value := range r.Header[name] {
				m.Headers = append(m.Headers, message.Header{Name: strings.ToLower(own), Value: value})
			}
		}
	}
	if p.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return fmt.Errorf("the query cannot be read: %w", err)
	}
	if p.client, err = clientName(p.query); err != nil {
		return err
	}
	if p.query.Has("key") {
		m.Key = []byte(p.query.Get("key"))
	}
	if text := p.query.Get("retain"); p.query.Has("retain") {
		if m.Retain, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("retain must be true or false, not %.40q", text)
		}
	}
	if p.query.Has("expire") {
		if m.TTL, err = parseDuration(p.query.Get("expire")); err != nil {
			return fmt.Errorf("expire %w", err)
		}
	}
	return checkMetadata(m)
}

func clientName(query url.Values) (string, error) {
	if name := query.Get("client"); len(name) <= maxName {
		return name, nil
	}
	return "", refuse(http.StatusBadRequest, "client must have %d bytes or fewer", maxName)
}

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
	stage := func() (int, error) { return p.stage(publisher, s.limits) }

	var done outcome
	if key, ok := r.Header["Idempotency-Key"]; ok {
		done, err = s.keys.once(r.Context(), principal, key[0], p.digest(), publisher, stage)
	} else {
		done, err = submit(r.Context(), publisher, stage)
	}
	p.release()
	if err != nil {
		return err
	}
	if err := await(r.Context(), done.receipt); err != nil {
		return fmt.Errorf("the message may not have been stored: %w", err)
	}
	if done.replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_, _ = fmt.Fprintf(w, "{\"accepted\":%d}\n", done.messages) // the client has gone
	return nil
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
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(line) == 0 {
			continue
		}
		if n++; n > maxBatchMessages {
			return 0, refuse(http.StatusRequestEntityTooLarge, "the batch has more than %d messages; split it", maxBatchMessages)
		}
		// Every message repeats what the request's head gives, however short its line.
		if size += int64(len(line) + shared); size > 2*limits.maxBatch {
			return 0, refuse(http.StatusRequestEntityTooLarge,
				"with its topic and headers on every message, the batch is larger than twice max_batch; split it")
		}
		if err = p.readLine(line, &m, limits.maxMessage); err == nil {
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
		return readEnvelope(gjson.Parse(message.Borrow(line)), m, maxMessage)
	}
	m.Payload, m.ContentType = line, "application/json"
	return nil
}

func add(publisher *ingress.Publisher, m *message.Message) error {
	if err := publisher.Add(m); err != nil {
		return invalid(err)
	}
	return nil
}
