package http

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"sluice/ingress"
	"sluice/internal/broker"
)

// A problem is a refusal in the form of RFC 9457.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Line   int    `json:"line,omitempty"` // of a batch, from 1

	cause error // if it is the gate's refusal
}

func (p *problem) Error() string { return p.Detail }
func (p *problem) Unwrap() error { return p.cause }

func refuse(status int, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// invalid blames the request for an error, unless the error has its own status.
func invalid(err error) *problem {
	if _, ok := errors.AsType[*problem](err); ok || errors.Is(err, broker.ErrLimit) || ingress.Refusal(err) != nil {
		return explain(err)
	}
	return refuse(http.StatusBadRequest, "%v", err)
}

// explain gives any error a status. One that has none is not the client's fault.
func explain(err error) *problem {
	switch p, ok := errors.AsType[*problem](err); {
	case ok:
		return p
	case ingress.Refusal(err) != nil:
		p = refuse(statuses[ingress.Refusal(err)], "%v", err)
		p.cause = err
		return p
	case errors.Is(err, ingress.ErrFull):
		return refuse(http.StatusServiceUnavailable, "the buffer is full and nothing was stored; send it again later")
	case errors.Is(err, broker.ErrFilter), errors.Is(err, broker.ErrEventID):
		return invalid(err)
	}
	return refuse(http.StatusServiceUnavailable, "%v; try again later", err)
}

// setHeaders sets those that go with the status, whatever the body.
func (p *problem) setHeaders(w http.ResponseWriter) {
	switch p.Status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header()["Www-Authenticate"] = []string{`Basic realm="Sluice", charset="UTF-8"`, `Bearer realm="Sluice"`}
	}
}

func (p *problem) write(w http.ResponseWriter) {
	p.setHeaders(w)
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client has gone
}

// problemWriter turns the plain-text errors of a library into problems.
type problemWriter struct {
	http.ResponseWriter
	status int
}

func (w *problemWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *problemWriter) WriteHeader(status int) {
	w.status = status
	if status < http.StatusBadRequest {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *problemWriter) Write(text []byte) (int, error) {
	refuse(w.status, "%.300s", strings.TrimSpace(string(text))).write(w.ResponseWriter)
	return len(text), nil
}
