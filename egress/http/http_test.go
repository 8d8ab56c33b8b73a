package http

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

func item(headers ...message.Header) egress.Item {
	return egress.Item{Topic: "a/b", Message: &message.Message{
		ID: message.ID{Run: 1, Seq: 7}, Site: "s", Topic: "a/b", Payload: []byte("x"), Headers: headers,
	}}
}

// sender returns what sends an item in a new session, as the loop does after an error.
func sender(t *testing.T, cfg Config, serve http.HandlerFunc) func(egress.Item) error {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	cfg.URL = config.Secret(server.URL + "/secret-path")
	d, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return func(item egress.Item) error {
		s, err := d.Open(t.Context(), message.Normal)
		if err != nil {
			return err
		}
		wait, _ := s.Send(t.Context(), &egress.Batch{Items: []egress.Item{item}})
		return wait(t.Context())
	}
}

func TestOnlyAnAnswerThatBlamesTheMessageRefusesIt(t *testing.T) {
	for status, refused := range map[int]bool{302: false, 307: false, 400: true, 401: false, 404: false, 409: false, 413: true, 422: true, 429: false, 500: false} {
		err := sender(t, Config{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/secret-path" {
				t.Errorf("%d was followed", status)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		})(item())
		if err == nil || errors.As(err, new(*egress.Refusal)) != refused || strings.Contains(err.Error(), "secret-path") {
			t.Errorf("%d gave %#v", status, err)
		}
	}
}

func TestHeadersAboveAnHTTP2ServersLimitAreRefused(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2, server.Config.MaxHeaderBytes = true, 4<<10
	server.StartTLS()
	defer server.Close()
	d, err := New(Config{URL: config.Secret(server.URL)})
	if err != nil {
		t.Fatal(err)
	}
	d.transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	s := &session{Destination: d, attempts: new(egress.Attempts)}
	if err := s.deliver(t.Context(), []egress.Item{item()}); err != nil { // which learns the limit
		t.Fatal(err)
	}
	err = s.deliver(t.Context(), []egress.Item{item(message.Header{Name: "long", Value: strings.Repeat("x", 8<<10)})})
	if !errors.As(err, new(*egress.Refusal)) {
		t.Errorf("got %v", err)
	}
}

func TestARetryWaitsAsAskedAndHasTheSameKey(t *testing.T) {
	keys := make(chan string, 2)
	send := sender(t, Config{}, func(w http.ResponseWriter, r *http.Request) {
		if keys <- r.Header.Get("Idempotency-Key"); len(keys) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})
	began := time.Now()
	if err := send(item()); err == nil || errors.As(err, new(*egress.Refusal)) {
		t.Fatalf("a passing fault gave %#v", err)
	}
	if err := send(item()); err != nil || time.Since(began) < time.Second {
		t.Fatalf("%v after %v", err, time.Since(began))
	}
	if first, second := <-keys, <-keys; first != second || first != item().Message.ID.String() {
		t.Errorf("the keys were %q and %q", first, second)
	}
}

func TestRetryAfterIsBoundedAndByTheServersClock(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, " 120 ": 2 * time.Minute, "9999999999999": time.Hour, "Sun, 06 Nov 1994 08:50:07 GMT": 30 * time.Second,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}}); got != want {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestAPublishersHeadersStayTextAndTheRequestIsSigned(t *testing.T) {
	got := make(chan http.Header, 1)
	send := sender(t, Config{Token: "ours", SigningKey: "whsec_a2V5"}, func(_ http.ResponseWriter, r *http.Request) { got <- r.Header })
	if err := send(item(message.Header{Name: "Authorization", Value: "theirs"}, message.Header{Name: "a: b", Value: "c\r\nX-Forged: 1"})); err != nil {
		t.Fatal(err)
	}
	h, mac := <-got, hmac.New(sha256.New, []byte("key"))
	mac.Write([]byte(h.Get("Webhook-Id") + "." + h.Get("Webhook-Timestamp") + ".x"))
	for name, want := range map[string]string{
		"Authorization": "Bearer ours", "Header-Authorization": "theirs", "X-Forged": "", "Header-A__b": "base64:Yw0KWC1Gb3JnZWQ6IDE=",
		"Webhook-Signature": "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)),
	} {
		if h.Get(name) != want {
			t.Errorf("%s is not %q in %v", name, want, h)
		}
	}
}
