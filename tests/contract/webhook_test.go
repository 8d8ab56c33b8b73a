package contract

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// A hook is a user's web service, which takes single messages and batches.
type hook struct {
	t      *testing.T
	mu     sync.Mutex
	topics map[string][]harness.Arrival
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch _, password, _ := r.BasicAuth(); {
	case password != harness.Password:
		w.WriteHeader(http.StatusUnauthorized)
	case err != nil:
		w.WriteHeader(http.StatusRequestTimeout)
	case len(body) > sizeLimit:
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	case r.Header.Get("Sluice-To") == "":
		for _, record := range gjson.ParseBytes(body).Array() {
			topic := record.Get("topic").Str
			h.topics[topic] = append(h.topics[topic], arrivalOf(h.t, record))
		}
	default:
		a := harness.Arrival{Payload: string(body), Key: r.Header.Get("Sluice-Key"), Headers: map[string]string{}}
		for name := range r.Header {
			a.Headers[strings.TrimPrefix(strings.ToLower(name), "header-")] = r.Header.Get(name)
		}
		h.topics[a.Headers["sluice-to"]] = append(h.topics[a.Headers["sluice-to"]], a)
	}
}

func (h *hook) read(_ harness.T, topic string) []harness.Arrival {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.topics[topic])
}

func TestWebhook(t *testing.T)        { testWebhook(t, 0) }
func TestBatchedWebhook(t *testing.T) { testWebhook(t, 100) }

func testWebhook(t *testing.T, batch int) {
	t.Parallel()
	certs, plainAddr, secureAddr := newCertificates(t), harness.Addr(t), harness.Addr(t)
	h := &hook{t: t, topics: map[string][]harness.Arrival{}}
	var server *http.Server
	start := func() {
		plain, err := net.Listen("tcp", plainAddr)
		if err != nil {
			t.Fatal(err)
		}
		secure, err := net.Listen("tcp", secureAddr)
		if err != nil {
			t.Fatal(err)
		}
		s := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0), Protocols: new(http.Protocols)}
		s.Protocols.SetHTTP1(true)
		go func() { _ = s.Serve(plain) }()
		go func() { _ = s.ServeTLS(secure, string(certs.server.Cert), string(certs.server.Key)) }()
		server = s
	}
	start()
	kill := func() { _ = server.Close() }
	t.Cleanup(kill)
	settings := func(url, password string) string {
		return fmt.Sprintf("type: http, url: %q, batch: %d, username: %s, password: %s", url, batch, harness.User, password)
	}
	right, secure := settings("http://"+plainAddr, harness.Password), settings("https://"+secureAddr, harness.Password)+", "
	run(t, destination{
		settings: right,
		addrs:    []string{plainAddr},
		refuse:   refusing(refusedPayload, httpSlowDown),
		login:    [2]string{settings("http://"+plainAddr, wrongPassword), right},
		denied:   "password",
		tls:      [2]string{secure + certs.doubting, secure + certs.trusting},
		read:     slashed(h.read),
		kill:     kill,
		start:    start,
	})
}

// A service that honours the key keeps only the first request that has it.
func TestCopiesThatRulesMadeToDifferHaveTheirOwnIdempotencyKeys(t *testing.T) {
	t.Parallel()
	keys := make(chan string, 3)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { keys <- r.Header.Get("Idempotency-Key") }))
	t.Cleanup(server.Close)
	trial := newTrial(t, destination{}, "copies")
	trial.routes = `
  - {name: a, match: "both/#", rules: [{pick: [a]}], to: [{egress: core}]}
  - {name: b, match: "both/#", rules: [{pick: [b]}], to: [{egress: core}]}`
	trial.startSluice("type: http, url: " + server.URL)
	trial.post("both/x", `{"a": 1, "b": 2}`)
	trial.sluice.WaitStatus("egress.core.delivered", 2)
	if a, b := <-keys, <-keys; a == b {
		t.Errorf("both have the key %s", a)
	}
}
