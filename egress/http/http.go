// Package http posts messages to a webhook, at least once and in order: a lane has one
// request under way at a time. A message is delivered when its request is answered with
// 2xx. No redirect is followed, and no error shows the URL's path, which may be a secret.
package http

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sluice/egress"
	"sluice/internal/message"
	"sluice/internal/wire/socket"
)

const (
	defaultTimeout = 25 * time.Second
	longestPause   = time.Hour
	probeInterval  = 15 * time.Second
	probeTimeout   = 10 * time.Second
	maxAnswer      = 64 << 10 // read so that the connection can be used again
)

// A Destination is one URL.
type Destination struct {
	cfg       Config
	transport *http.Transport
	host      string
	nextHop   string // the server's address, or its proxy's
	key       []byte
	refusals  []int
	resume    atomic.Pointer[time.Time] // when Retry-After lets every lane go on
	lanes     [message.Lanes]egress.Attempts
}

// New returns a destination for a config that has passed Check.
func New(cfg Config) (*Destination, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	hop, err := url.Parse(cfg.URL.Reveal())
	if err != nil {
		return nil, errors.New("the url is not valid")
	}
	d := &Destination{cfg: cfg, host: hop.Host, refusals: cfg.refusals(), transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConnsPerHost: int(message.Lanes), IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxAnswer,
		// Without pings a dead line would be used again. The server's window updates count as
		// life, so a large request on a slow line is not taken for one.
		HTTP2: &http.HTTP2Config{SendPingTimeout: probeInterval},
	}}
	if proxy, _ := d.transport.Proxy(&http.Request{URL: hop}); proxy != nil { // a bad one fails each request
		hop = proxy
	}
	d.nextHop = net.JoinHostPort(hop.Hostname(), cmp.Or(hop.Port(), map[string]string{"http": "80", "https": "443"}[hop.Scheme], "1080"))
	d.key, err = cfg.signingKey()
	return d, err
}

// Close hangs up.
func (d *Destination) Close() error {
	d.transport.CloseIdleConnections()
	return nil
}

// Open checks that the server is there. It posts nothing.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := &session{Destination: d, attempts: &d.lanes[lane]}
	if s.attempts.Suspicious() {
		return s, s.greet(ctx)
	}
	return s, s.Alive(ctx)
}

// greet asks about the server as a whole, which reaches no hook. A load balancer with nothing
// behind it accepts a connection and hangs up, and no message must be blamed for that.
func (s *session) greet(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodOptions, s.cfg.URL.Reveal(), nil)
	if err != nil {
		return errors.New("the url is not valid")
	}
	req.URL.Opaque, req.URL.RawQuery = "*", ""
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%s: %w", s.host, err)
	}
	return resp.Body.Close()
}

type session struct {
	*Destination
	attempts *egress.Attempts
	heard    time.Time
}

// Terms let the loop read ahead. Requests still go one at a time, since each is made by its wait.
func (s *session) Terms() egress.Terms {
	if s.cfg.Batch > 0 {
		return egress.Terms{Messages: s.cfg.Batch, InFlight: 2}
	}
	return egress.Terms{Messages: 1, InFlight: 8}
}

func (s *session) Close() {}

func (s *session) Alive(ctx context.Context) error {
	if time.Since(s.heard) < probeInterval {
		return nil
	}
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", s.nextHop)
	if err != nil {
		return err
	}
	s.heard = time.Now()
	return conn.Close()
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return func(ctx context.Context) error {
		return s.attempts.Judge(batch.Items[0].Mark, len(batch.Items), s.deliver(ctx, batch.Items))
	}, nil
}

func (s *session) deliver(ctx context.Context, items []egress.Item) error {
	if resume := s.resume.Load(); resume != nil && time.Until(*resume) > 0 {
		select {
		case <-time.After(time.Until(*resume)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	timeout := cmp.Or(s.cfg.Timeout, s.attempts.Patience(defaultTimeout, egress.PayloadBytes(items)).Round(time.Second))
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer for %v: %w", timeout, context.DeadlineExceeded))
	defer cancel()
	req, err := s.request(ctx, items)
	if err != nil {
		return err
	}
	// Unlike a Client, a Transport follows no redirect and keeps the URL out of its errors.
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		err = fmt.Errorf("%s: %w", s.host, err)
		// Over HTTP/2 the client knows the server's limit, and gives this in place of a 431.
		if strings.Contains(err.Error(), "header list larger") && slices.Contains(s.refusals, http.StatusRequestHeaderFieldsTooLarge) {
			return &egress.Refusal{Reason: fmt.Errorf("the message's headers are too large for %w", err)}
		}
		if hungUp(err) {
			return &egress.HangUp{Cause: err}
		}
		return err
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer)) // the status alone decides
	s.heard = time.Now()
	return s.judge(resp, answer)
}

// hungUp reports whether the server closed the connection, or over HTTP/2 the request's stream.
// The transport's own errors for those have no type that can be named.
func hungUp(err error) bool {
	text := err.Error()
	return socket.HungUp(err) || strings.Contains(text, "use of closed network connection") || strings.Contains(text, "INTERNAL_ERROR; received from peer")
}

func (d *Destination) request(ctx context.Context, items []egress.Item) (req *http.Request, err error) {
	h := http.Header{"User-Agent": {"sluice"}}
	var body []byte
	if d.cfg.Batch == 0 {
		body = single(&items[0], h)
	} else {
		body, err = batched(items, h)
		if err != nil {
			return nil, err
		}
	}
	if len(d.key) > 0 {
		sign(d.key, body, h, time.Now())
	}
	for name, value := range d.cfg.Headers {
		h.Set(name, value.Reveal())
	}
	req, err = http.NewRequestWithContext(ctx, http.MethodPost, d.cfg.URL.Reveal(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the url is not valid")
	}
	req.Header, req.Host = h, cmp.Or(h.Get("Host"), req.Host)
	if d.cfg.Username != "" {
		req.SetBasicAuth(d.cfg.Username, d.cfg.Password.Reveal())
	} else if d.cfg.Token != "" {
		h.Set("Authorization", "Bearer "+d.cfg.Token.Reveal())
	}
	return req, nil
}

func (d *Destination) judge(resp *http.Response, answer []byte) error {
	status := resp.StatusCode
	if status/100 == 2 {
		return nil
	}
	err := fmt.Errorf("%s answered %d %s", d.host, status, strings.ToLower(http.StatusText(status)))
	pause := retryAfter(resp.Header)
	switch {
	case pause > 0: // even a 413 is passing if it has one
		d.resume.Store(new(time.Now().Add(pause)))
		return fmt.Errorf("%w, and asked for a pause of %v", err, pause)
	case status == http.StatusBadRequest && resp.TLS == nil && bytes.Contains(answer, []byte("HTTPS")):
		return fmt.Errorf("%w, as it does on a port for TLS; write https:// in the url", err)
	case slices.Contains(d.refusals, status):
		// Only a refusal is quoted: the other answers often repeat the URL or the login.
		return &egress.Refusal{Reason: fmt.Errorf("%w: %.200q", err, bytes.TrimSpace(answer))}
	case status/100 == 3:
		return fmt.Errorf("%w, and redirects are not followed; set url to where it leads", err)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w; check the password, token or signing key", err)
	}
	return err
}
