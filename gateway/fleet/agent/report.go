package agent

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"time"

	"sluice/gateway/fleet"
	"sluice/gateway/status"
	"sluice/internal/link"
	"sluice/tls"
)

const (
	lookEvery    = time.Second
	figuresEvery = 10 * time.Second // for a change in nothing but counts and wording
)

func (a *Agent) files() *tls.Config {
	return a.opts.Site.Config().Egress[fleet.Link].Settings.Network().TLS
}

func (a *Agent) compose() status.Report {
	s := a.opts.Site.Status()
	r := status.Report{Version: s.Version, Managed: *s.Managed, Findings: s.Attention, FullSeconds: s.Buffer.FullSeconds}
	for _, e := range s.Egress {
		r.Backlog, r.Dead = r.Backlog+e.Backlog, r.Dead+e.Dead
	}
	if i := slices.IndexFunc(s.Certificates, func(c tls.Expiry) bool { return c.File == string(a.files().Cert) }); i >= 0 {
		r.CertExpires = s.Certificates[i].Expires
	}
	return r.Bounded()
}

// pressing reports whether two reports differ in more than the figures that move with the traffic.
func pressing(last, next status.Report) bool {
	same := func(a, b status.Finding) bool { return a.Level == b.Level && a.Part == b.Part && a.Name == b.Name }
	return !reflect.DeepEqual(last.Managed, next.Managed) || last.Dead != next.Dead || !slices.EqualFunc(last.Findings, next.Findings, same)
}

// report sends the hub a report, unless skip passes over it.
func (a *Agent) report(ctx context.Context, conn *link.Conn, skip func(status.Report) bool) error {
	select {
	case a.sending <- struct{}{}:
		defer func() { <-a.sending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	r := a.compose()
	if skip != nil && skip(r) {
		return nil
	}
	_, err := link.Call[json.RawMessage](ctx, conn, fleet.RequestReport, r)
	return err
}

func (a *Agent) keepReporting(ctx context.Context) {
	for conn := a.link(ctx, nil); conn != nil; conn = a.link(ctx, conn) {
		a.reportOn(ctx, conn)
	}
}

// reportOn lasts as long as the link, unless its hub keeps no fleet.
func (a *Agent) reportOn(ctx context.Context, conn *link.Conn) {
	var last status.Report
	var sent time.Time
	for tick := time.Tick(lookEvery); ; {
		err := a.report(ctx, conn, func(r status.Report) bool {
			if !sent.IsZero() && !pressing(last, r) && (time.Since(sent) < figuresEvery || reflect.DeepEqual(last, r)) {
				return true
			}
			last, sent = r, time.Now()
			return false
		})
		if errors.Is(err, link.ErrUnsupported) {
			a.opts.Log.Warn("this site is managed, but its hub keeps no fleet; give the hub's config the key `fleet`", "hub", conn.Hub)
			return
		}
		if err != nil {
			sent = time.Time{}
		}
		select {
		case <-tick:
		case <-a.changed:
		case <-conn.Context().Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
