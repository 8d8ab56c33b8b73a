package http

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"sluice/ingress"
	"sluice/ingress/http/telemetry"
	"sluice/internal/budget"
	"sluice/internal/message"
	"sluice/internal/reading"
)

// A pushProtocol is one that collectors speak. Its requests are batches like any other, stored whole
// or not at all. Only how they are read and answered differs.
type pushProtocol struct {
	// options are the query's names that are the protocol's own. Any other becomes a header.
	options []string
	// check may refuse a request by its head, before its body is read.
	check func(r *http.Request) error
	// framed says that the body is one of gRPC's frames.
	framed bool
	read   func(r *http.Request, body []byte, sink telemetry.Sink) error

	accept func(w http.ResponseWriter, r *http.Request)
	refuse func(w http.ResponseWriter, r *http.Request, p *problem)
}

func pushRoute(path string, protocol *pushProtocol) route {
	serve := func(s *Server, w http.ResponseWriter, r *http.Request, principal *ingress.Principal, _ string) error {
		return s.push(w, r, principal, protocol)
	}
	return route{method: http.MethodPost, path: path, serve: loggedIn(serve), protocol: protocol}
}

func (s *Server) push(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, protocol *pushProtocol) error {
	if protocol.check != nil {
		if err := protocol.check(r); err != nil {
			return err
		}
	}
	p, err := s.receive(w, r, "", true, protocol.options...)
	if err != nil {
		return err
	}
	defer p.release()
	body := p.body.bytes.Data()
	if protocol.framed {
		body, err = p.body.unframe(r, s.maxBatch)
		if err != nil {
			return err
		}
	}
	sink := &pushSink{server: s, publisher: principal.Publisher(), shared: p.shared, memory: &p.body.memory, arrived: s.input.Date()}
	sink.overhead = len(p.shared.Append(nil)) + len(p.client)
	_, err = s.store(r, principal, p, sink.publisher, func() (int, error) {
		return sink.finish(protocol.read(r, body, sink))
	})
	if err != nil {
		return err
	}
	protocol.accept(w, r)
	return nil
}

const (
	// pushGrowth is how many times max_batch a request's messages may take together. Each repeats
	// the tags that a request has once.
	pushGrowth = 4
	// reserveStep spares the budget a call for each message.
	reserveStep = 64 << 10
)

// A pushSink stages one request's messages. Its errors are problems, so that they keep their
// status through the reader.
type pushSink struct {
	server    *Server
	publisher *ingress.Publisher
	shared    message.Message
	overhead  int // what shared adds to each message
	memory    *budget.Reservation
	arrived   time.Time

	message          message.Message
	payload          []byte
	messages         int
	staged, reserved int64
}

func (s *pushSink) Arrived() time.Time { return s.arrived }

func (s *pushSink) Reserve(bytes int) error {
	if err := s.memory.Grow(bytes); err != nil {
		return explain(err)
	}
	return nil
}

func (s *pushSink) Reading(r *reading.Reading) error {
	s.payload = r.AppendJSON(s.payload[:0])
	return s.Event(r.Source, r.Name, s.payload)
}

func (s *pushSink) Event(source, name string, payload []byte) error {
	m := &s.message
	*m = s.shared
	m.Topic = (&reading.Reading{Source: source, Name: name}).Topic(s.server.input.Name)
	m.Payload, m.ContentType, m.Text = payload, reading.ContentType, true
	s.staged += int64(s.overhead + len(m.Topic) + len(payload))
	switch {
	case int64(len(payload)) > s.server.maxMessage:
		return refuse(http.StatusRequestEntityTooLarge, "the message for %.100q is larger than %d bytes; send less, or raise the listener's max_message", m.Topic, s.server.maxMessage)
	case s.staged > pushGrowth*s.server.maxBatch:
		return refuse(http.StatusRequestEntityTooLarge, "as messages, the request is larger than %d times max_batch; send smaller batches, or raise that", pushGrowth)
	case s.staged > s.reserved:
		more := min(s.staged, reserveStep) + s.staged - s.reserved
		if err := s.Reserve(int(more)); err != nil {
			return err
		}
		s.reserved += more
	}
	s.messages++
	return add(s.publisher, m)
}

// finish takes the reader's outcome, and returns how many messages are staged.
func (s *pushSink) finish(err error) (int, error) {
	switch {
	case errors.Is(err, telemetry.ErrTooLarge):
		return 0, refuse(http.StatusRequestEntityTooLarge, "%v; send smaller batches", err)
	case errors.Is(err, telemetry.ErrLeftOut):
		return 0, refuse(http.StatusNotImplemented, "%v", err)
	case err != nil:
		fault := *invalid(err)
		fault.Detail = fmt.Sprint("nothing was stored: ", err)
		return 0, &fault
	}
	if err := s.publisher.CheckSize(); err != nil {
		return 0, refuse(http.StatusRequestEntityTooLarge, "%v", err)
	}
	return s.messages, nil
}
