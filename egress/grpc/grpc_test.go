package grpc

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"sluice/egress"
	"sluice/internal/message"
)

func TestOnlyAnAnswerThatBlamesTheMessageRefusesIt(t *testing.T) {
	for _, c := range []struct {
		proxy   int // an HTTP status, in place of the service's answer
		code    codes.Code
		text    string
		refused bool
	}{
		{code: codes.InvalidArgument, refused: true},
		{code: codes.ResourceExhausted, text: "Received message larger than max (9 vs. 8)", refused: true},
		{code: codes.ResourceExhausted, text: "over the quota"},
		{code: codes.Internal},
		{code: codes.Unavailable},
		{code: codes.FailedPrecondition},
		{proxy: http.StatusRequestEntityTooLarge, refused: true},
		{proxy: http.StatusBadRequest},
		{proxy: http.StatusBadGateway},
	} {
		err := deliverTo(t, func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); c.proxy != 0 {
				http.Error(w, "no", c.proxy)
				return
			}
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", strconv.Itoa(int(c.code)))
			w.Header().Set("Grpc-Message", c.text)
		})
		if err == nil || errors.As(err, new(*egress.Refusal)) != c.refused || errors.As(err, new(*egress.HangUp)) {
			t.Errorf("%+v gave %#v", c, err)
		}
	}
}

// The library fails the call and reports the lost connection from different goroutines, so one try proves little.
func TestEveryHangUpDuringACallIsKnownForOne(t *testing.T) {
	for try := range 200 {
		err := deliverTo(t, func(_ http.ResponseWriter, r *http.Request) {
			_ = r.Context().Value(connKey{}).(net.Conn).Close()
		})
		if !errors.As(err, new(*egress.HangUp)) {
			t.Fatalf("try %d gave %#v", try, err)
		}
	}
}

type connKey struct{}

// deliverTo returns the outcome of one message sent to a service.
func deliverTo(t *testing.T, service http.HandlerFunc) error {
	methods := http.NewServeMux()
	methods.Handle("/sluice.v1.Receiver/Deliver", service)
	server := httptest.NewUnstartedServer(methods)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	server.Start()
	defer server.Close()
	s, err := New(Config{Address: strings.TrimPrefix(server.URL, "http://")}).Open(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	wait, _ := s.Send(t.Context(), &egress.Batch{Items: []egress.Item{{Topic: "t", Message: new(message.Message)}}})
	return wait(t.Context())
}
