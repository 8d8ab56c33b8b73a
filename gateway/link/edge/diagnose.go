package edge

import (
	"context"
	"sync"

	"sluice/internal/diagnosis"
	"sluice/internal/link"
)

// Diagnose knocks at each hub.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	secure, err := c.TLS.Client()
	if !r.OK(err) {
		return
	}
	if leaf, err := c.TLS.Leaf(); r.OK(err) && leaf.Subject.CommonName != r.Site {
		r.Failf("this site is %q but its certificate is for %q, so a hub will refuse it; set `site` to that, or issue it a certificate of its own",
			r.Site, leaf.Subject.CommonName)
	}
	dialer := link.Dialer{TLS: secure, Transport: c.Transport}
	transports, errs := make([]link.Transport, len(c.Address)), make([]error, len(c.Address))
	var knocking sync.WaitGroup
	for i, address := range c.Address {
		knocking.Go(func() { transports[i], errs[i] = dialer.Knock(ctx, address) })
	}
	knocking.Wait()
	for i, address := range c.Address {
		if r.OK(errs[i]) {
			r.Passf("hub %s answers over %s, and each end trusts the other's certificate", address, transports[i])
		}
	}
}
