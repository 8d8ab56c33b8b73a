package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"

	"sluice/ingress"
	"sluice/internal/message"
)

// replyPrefix begins the topic that the reply to a request is expected on.
const replyPrefix = "replies/"

// request publishes a message, and answers with the first reply to it.
func (s *Server) request(w http.ResponseWriter, r *http.Request, principal *ingress.Principal, topic string) error {
	if err := message.CheckTopic(topic); err != nil {
		return invalid(err)
	}
	p, err := s.receive(w, r, topic, false, "timeout")
	if err != nil {
		return err
	}
	defer p.release()
	timeout := defaultReply
	if p.query.Has("timeout") {
		timeout, err = parseDuration(p.query.Get("timeout"))
		if err != nil {
			return invalid(fmt.Errorf("timeout %w", err))
		}
	}
	switch {
	case timeout > longestReply:
		return refuse(http.StatusBadRequest, "timeout must be %v or less", longestReply)
	case p.shared.ReplyTo != "" || p.shared.Retain || r.Header["Idempotency-Key"] != nil:
		return refuse(http.StatusBadRequest, "Reply-To, Idempotency-Key and retain do not apply to a request; use /v1/publish with them")
	}
	p.shared.ReplyTo = principal.ReplyAddress(replyPrefix)
	p.shared.Correlation = cmp.Or(p.shared.Correlation, p.shared.ReplyTo[len(replyPrefix):])
	p.shared.TTL = cmp.Or(p.shared.TTL, timeout) // a command should not run after its caller has given up

	ctx, cancel := s.untilStop(r)
	defer cancel()
	ctx, unbind := principal.Bound(ctx)
	defer unbind()
	ctx, expire := context.WithTimeout(ctx, timeout)
	defer expire()
	reply, err := s.ask(ctx, principal, p)
	switch {
	case err != nil && ingress.Refusal(context.Cause(ctx)) != nil:
		return context.Cause(ctx)
	case errors.Is(err, context.DeadlineExceeded):
		return refuse(http.StatusGatewayTimeout, "no reply came within %v; check that something subscribes to the topic and answers to the reply address", timeout)
	case errors.Is(err, context.Canceled):
		return errStopping
	case err != nil:
		return err
	}
	setReplyHeaders(w.Header(), reply)
	_, _ = timedWriter{w, writeTimeout}.Write(reply.Payload) // the client has gone
	return nil
}

func (s *Server) ask(ctx context.Context, principal *ingress.Principal, p *publication) (*message.Message, error) {
	feed, err := s.broker.Follow(ctx, principal, p.shared.ReplyTo, 1)
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	publisher := principal.Publisher()
	_, err = submit(ctx, publisher, func() (int, error) { return p.stage(publisher, s.limits) })
	p.release()
	if err != nil {
		return nil, err
	}
	replies, err := feed.Next(ctx)
	if err != nil {
		return nil, err
	}
	return replies[0].Message, nil
}

// setReplyHeaders leaves out what HTTP cannot carry.
func setReplyHeaders(h http.Header, reply *message.Message) {
	add := func(name, value string) {
		if httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) {
			h.Add(name, value)
		}
	}
	for name, value := range map[string]string{
		"Content-Type": reply.ContentType, "Reply-To": reply.ReplyTo, "Correlation-Id": message.CorrelationText(reply.Correlation),
	} {
		if value != "" {
			add(name, value)
		}
	}
	for _, header := range reply.Headers {
		if message.IsTrace(header.Name) {
			add(header.Name, header.Value)
		} else {
			add(headerPrefix+header.Name, header.Value)
		}
	}
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", "application/octet-stream")
	}
	h.Set("Content-Length", strconv.Itoa(len(reply.Payload)))
	h.Set("Content-Security-Policy", "sandbox") // a device's reply must not run as this origin's page
}
