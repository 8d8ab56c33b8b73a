package grpc

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"sluice/ingress"
	"sluice/internal/message"
	wire "sluice/internal/wire/grpc"
)

const (
	maxMessages = 10_000 // in a request
	maxTrace    = 512    // what W3C asks to be passed on; every message of a call repeats it
)

// stage adds a request's messages. After an error, those that it has added must be discarded.
func (s *Server) stage(ctx context.Context, p *ingress.Publisher, req *request) (*wire.PublishResponse, error) {
	var m message.Message
	trace := traceOf(ctx)
	for published := range req.messages {
		i := req.response.Stored
		req.response.Stored++
		if i == maxMessages {
			return nil, status.Errorf(codes.InvalidArgument, "a request has at most %d messages; send several", maxMessages)
		}
		err := wire.ReadPublished(published, &m)
		if err == nil {
			m.Inherit(trace)
			err = p.Add(&m)
		}
		if err != nil {
			s.input.Refused(err)
			return nil, explain(ctx, fmt.Errorf("messages[%d]: %w", i, err), codes.InvalidArgument)
		}
	}
	if err := p.CheckSize(); err != nil {
		s.input.Refused(err)
		return nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	return req.response, nil
}

// traceOf returns the trace context in a call's metadata.
func traceOf(call context.Context) (trace []message.Header) {
	for _, name := range [...]string{message.HeaderTraceParent, message.HeaderTraceState} {
		if value := strings.Join(metadata.ValueFromIncomingContext(call, name), ","); value != "" && len(value) <= maxTrace {
			trace = append(trace, message.Header{Name: name, Value: value})
		}
	}
	return trace
}

// publish is Publish, served as a stream so that the login comes before the request is read.
func (s *Server) publish(_ any, stream grpc.ServerStream) (err error) {
	principal, ctx, done, err := s.login(stream.Context(), true)
	if err != nil {
		return err
	}
	defer done(&err)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var ack owed
	req, err := only(ctx, s.receive(ctx, fail))
	if err == nil {
		p := principal.Publisher()
		ack, err = s.submit(ctx, p, req, p.TrySubmit) // a full buffer refuses it, where a stream would wait
	}
	if err == nil {
		err = ack.receipt.Wait(stream.Context()) // an ack that is owed outlasts a stop
	}
	if err != nil {
		return explain(ctx, err, codes.Unavailable)
	}
	return stream.SendMsg(ack.response)
}

// only returns a call's one request, once it is sure that no other follows.
func only(ctx context.Context, requests <-chan *request) (*request, error) {
	var first *request
	for {
		var err error
		select {
		case req, more := <-requests:
			switch {
			case !more && first == nil:
				return nil, status.Error(codes.InvalidArgument, "the call has no request")
			case !more:
				return first, nil
			case first == nil:
				first = req
				continue
			}
			req.release()
			err = status.Error(codes.InvalidArgument, "Publish takes one request, and nothing was stored; use PublishStream for several")
		case <-ctx.Done():
			err = ctx.Err()
		}
		if first != nil {
			first.release()
		}
		return nil, err
	}
}

// submit stages a request and has store hand it to the buffer.
func (s *Server) submit(ctx context.Context, p *ingress.Publisher, req *request, store func(context.Context) (ingress.Receipt, error)) (ack owed, err error) {
	defer req.release()
	defer p.Discard()
	ack.response, err = s.stage(ctx, p, req)
	if err == nil {
		ack.receipt, err = store(ctx)
	}
	return ack, err
}

// PublishStream goes on reading while earlier requests wait for the disk.
func (s *Server) PublishStream(stream wire.Gateway_PublishStreamServer) (err error) {
	principal, ctx, done, err := s.login(stream.Context(), false)
	if err != nil {
		return err
	}
	defer done(&err)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	acks, answered := newAckQueue(s.input.Loan()), make(chan error, 1)
	go func() {
		var err error
		for ack := range acks.all {
			if err != nil {
				continue
			}
			err = ack.receipt.Wait(stream.Context())
			if err == nil {
				err = stream.Send(ack.response)
			}
			if err != nil {
				fail(err)
			}
		}
		answered <- err
	}()
	err = s.take(ctx, principal.Publisher(), s.receive(ctx, fail), acks)
	acks.close()
	if unanswered := <-answered; unanswered != nil {
		err = unanswered
	}
	if err == nil {
		return nil
	}
	return explain(ctx, err, codes.Unavailable)
}

// take submits requests until they end.
func (s *Server) take(ctx context.Context, p *ingress.Publisher, requests <-chan *request, acks *ackQueue) error {
	for {
		select {
		case req, more := <-requests:
			if !more {
				return nil
			}
			ack, err := s.submit(ctx, p, req, p.Submit)
			if err != nil {
				return err
			}
			acks.add(ack)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Subscribe settles a message once gRPC has taken it to send.
func (s *Server) Subscribe(req *wire.SubscribeRequest, stream wire.Gateway_SubscribeServer) (err error) {
	principal, ctx, done, err := s.login(stream.Context(), false)
	if err != nil {
		return err
	}
	defer done(&err)
	feed, err := s.broker.Follow(ctx, principal, req.Filter, 0)
	if err != nil {
		return explain(ctx, err, codes.Unavailable)
	}
	defer feed.Close()
	defer feed.OnEnd(func(cause error) { principal.Ended(cause); endCall(ctx, cause) })()
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	for {
		deliveries, err := feed.Next(ctx)
		if err != nil {
			return explain(ctx, err, codes.Unavailable)
		}
		for _, d := range deliveries {
			out := wire.NewMessage(d.Message, min(d.Message.TTL, max(d.Message.Remaining(s.input.Now()), 1)))
			out.Retain = d.Retain
			if err := stream.Send(out); err != nil {
				return err
			}
		}
		feed.AckAll(deliveries)
	}
}
