package admin

import (
	"context"
	cryptotls "crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"sluice/gateway/status"
	"sluice/internal/config"
)

// A Client calls the API of a running gateway.
type Client struct {
	scheme, address string
	token           config.Secret
	http            http.Client
	site            string // to which a hub is to pass each call, if any
}

// NewClient returns a client of the admin listener at this address, which may begin
// with https://. One that listens on every interface is reached on loopback. The
// token may be empty, and secure nil.
func NewClient(address string, token config.Secret, secure *cryptotls.Config) *Client {
	scheme := "http://"
	address, encrypted := strings.CutPrefix(strings.TrimSuffix(strings.TrimPrefix(address, scheme), "/"), "https://")
	if encrypted || secure != nil {
		scheme = "https://"
	}
	// Its own transport, so that $HTTP_PROXY is not sent dead letters.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: secure}
	return &Client{scheme: scheme, address: reachable(address), token: token, http: http.Client{Timeout: time.Minute, Transport: transport}}
}

// reachable gives loopback for an address that stands for every interface.
func reachable(address string) string {
	host, port, err := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); err == nil && (host == "" || ip.IsUnspecified()) {
		return net.JoinHostPort("localhost", port)
	}
	return address
}

// Client returns a client of the listener that c has set up at this address. It
// trusts the very certificate that c names, whatever its hosts and dates.
func (c *Config) Client(address string, token config.Secret) (*Client, error) {
	if c.TLS == nil {
		return NewClient(address, token, nil), nil
	}
	own, err := c.TLS.Leaf()
	if err != nil {
		return nil, err
	}
	return NewClient(address, token, &cryptotls.Config{
		InsecureSkipVerify: true, //nolint:gosec // the certificate is pinned instead
		VerifyConnection: func(state cryptotls.ConnectionState) error {
			if !state.PeerCertificates[0].Equal(own) {
				return fmt.Errorf("its certificate is not the one in %s", c.TLS.Cert)
			}
			return nil
		},
	}), nil
}

// Status returns the gateway's status.
func (c *Client) Status(ctx context.Context) (*status.Status, error) {
	s := new(status.Status)
	err := c.call(ctx, http.MethodGet, "/status", s)
	for i, f := range s.Attention {
		s.Attention[i].Advice = status.AtSite(f.Advice, c.site)
	}
	return s, err
}

// Waiting returns the routes that have a backlog.
func (c *Client) Waiting(ctx context.Context) (waiting []status.Waiting, err error) {
	err = c.call(ctx, http.MethodGet, "/buffer/waiting", &waiting)
	return waiting, err
}

func (c *Client) call(ctx context.Context, method, path string, into any) error {
	return c.stream(ctx, method, path, func(body *json.Decoder) error { return body.Decode(into) })
}

// stream has read take the body of a good answer.
func (c *Client) stream(ctx context.Context, method, path string, read func(*json.Decoder) error) error {
	return c.exchange(ctx, method, path, http.NoBody, read)
}

func (c *Client) exchange(ctx context.Context, method, path string, sent io.Reader, read func(*json.Decoder) error) error {
	req, err := http.NewRequestWithContext(ctx, method, c.scheme+c.address+"/api/v1"+path, sent)
	if err != nil {
		return fmt.Errorf("%q is not an admin address; write it like %s", c.address, defaultListen)
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token.Reveal())
	}
	if c.site != "" {
		req.Header.Set(SiteHeader, c.site)
	}
	resp, err := c.http.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("no gateway answers at %s (%w); start it with `sluice run`, or name its config with -c", c.address, failure.Err)
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	body := json.NewDecoder(resp.Body)
	body.UseNumber() // so that Details keep their digits
	var refusal problem
	switch {
	case resp.StatusCode == http.StatusOK:
		err = read(body)
	case body.Decode(&refusal) == nil && refusal.Detail != "":
		return errors.New(refusal.Detail)
	default:
		err = errors.New(resp.Status)
	}
	if err != nil {
		return fmt.Errorf("%s does not answer as Sluice's admin listener does (%w); check admin.listen", c.address, err)
	}
	return nil
}
