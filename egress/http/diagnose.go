package http

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/url"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose connects and makes no request, since a hook may act on any method.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	d, err := New(*c)
	if !r.OK(err) {
		return
	}
	defer d.Close()
	if !egress.Reach(ctx, d, r, d.nextHop+" takes connections; the path and the credentials show only when it is sent to") {
		return
	}
	hook, _ := url.Parse(c.URL.Reveal()) // New has parsed it
	if proxy, _ := d.transport.Proxy(&http.Request{URL: hook}); proxy != nil || hook.Scheme != "https" {
		return
	}
	conn, err := (&tls.Dialer{Config: d.transport.TLSClientConfig}).DialContext(ctx, "tcp", d.nextHop)
	if err != nil {
		r.Failf("%v; check tls.ca and the URL's host", err)
		return
	}
	_ = conn.Close()
	r.Passf("its certificate is trusted")
}
