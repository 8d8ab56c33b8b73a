package grpc

import (
	"errors"
	"io"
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
		{code: codes.FailedPrecondition},
		{proxy: http.StatusRequestEntityTooLarge, refused: true},
		{proxy: http.StatusBadRequest},
	} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); c.proxy != 0 {
				http.Error(w, "no", c.proxy)
				return
			}
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", strconv.Itoa(int(c.code)))
			w.Header().Set("Grpc-Message", c.text)
		}))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		s, err := New(Config{Address: strings.TrimPrefix(server.URL, "http://")}).Open(t.Context(), message.Normal)
		if err != nil {
			t.Fatal(err)
		}
		wait, _ := s.Send(t.Context(), &egress.Batch{Items: []egress.Item{{Topic: "t", Message: new(message.Message)}}})
		if err := wait(t.Context()); err == nil || errors.As(err, new(*egress.Refusal)) != c.refused {
			t.Errorf("%+v gave %#v", c, err)
		}
		s.Close()
		server.Close()
	}
}
