package gateway

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/gateway/link/edge"
	"sluice/gateway/status"
)

func TestAMeteredLinkKeepsLanesBackAndPassesUrgent(t *testing.T) {
	t.Parallel()
	f, dir := newTestFleet(t), t.TempDir()
	cert, closed := f.ca.IssueFor("far", nil, time.Now().Add(time.Hour)), time.Now().Hour()+6
	site := func(lanes string) *Gateway {
		return start(t, parse(t, dir, fmt.Sprintf(`
site: far
ingress: {web: {type: http, listen: "127.0.0.1:0"}}
egress: {central: {type: link, address: %q, transport: tcp, tls: {cert: %q, key: %q, ca: %q}, lanes: {%s}}}
routes:
  - {name: alarms, match: urgent, lane: urgent, to: [{egress: central}]}
  - {name: readings, match: normal, to: [{egress: central}]}
  - {name: files, match: bulk, lane: bulk, to: [{egress: central}]}`, f.address, cert.Cert, cert.Key, cert.CA, lanes)))
	}
	arrived := func() uint64 { return f.hub.Status().Ingress["sites"].Accepted }
	g := site(fmt.Sprintf(`normal: {daily_quota: 2KB}, bulk: {hours: "%d-%d"}`, closed%24, (closed+1)%24))
	submit(t, g, "web", "bulk", "file")
	for range 50 {
		submit(t, g, "web", "normal", rand.Text()+rand.Text()+rand.Text())
	}
	until(t, "both lanes to wait", func() bool {
		held := g.Status().Egress["central"].Held
		return strings.Contains(held, "lane normal has sent") && strings.Contains(held, "lane bulk is outside its hours")
	})
	submit(t, g, "web", "urgent", "alarm")
	until(t, "the alarm", func() bool { return f.hub.Status().Buffer.Lanes["urgent"].Appended == 1 })
	s := g.Status()
	details, _ := s.Egress["central"].Details.(edge.Status)
	if sent := details.Lanes["normal"].SentToday; sent < 2000 || sent > 2400 || arrived() > 30 || f.hub.Status().Buffer.Lanes["bulk"].Appended > 0 {
		t.Errorf("%d bytes were sent, and %d messages arrived", sent, arrived())
	}
	if slices.ContainsFunc(s.Attention, func(f status.Finding) bool { return f.Part == "egress" && f.Level != status.Notice }) {
		t.Errorf("holding back counts as trouble: %+v", s.Attention)
	}

	must(t, g.Stop())
	g = site("")
	until(t, "the backlog", func() bool { return g.Status().Egress["central"].Backlog == 0 })
	if arrived() != 52 {
		t.Errorf("%d of 52 messages arrived", arrived())
	}
}

func TestWhatExpiresOutsideALanesHoursIsNotSentWhenTheyBegin(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	cert, opens := f.ca.IssueFor("far", nil, time.Now().Add(time.Hour)), time.Now().Hour()+6
	var ahead atomic.Int64
	g, err := Start(Options{Wall: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }, Config: parse(t, t.TempDir(), fmt.Sprintf(`
site: far
ingress: {web: {type: http, listen: "127.0.0.1:0"}}
egress: {central: {type: link, address: %q, transport: tcp, tls: {cert: %q, key: %q, ca: %q}, lanes: {normal: {hours: "%d-%d"}}}}
routes:
  - {name: brief, match: brief, to: [{egress: central, expire: 1s}]}
  - {name: lasting, match: lasting, to: [{egress: central}]}`, f.address, cert.Cert, cert.Key, cert.CA, opens%24, (opens+4)%24))})
	must(t, err)
	defer func() { must(t, g.Stop()) }()
	central := func() status.Egress { return g.Status().Egress["central"] }
	until(t, "the link", func() bool { return central().Connected })
	submit(t, g, "web", "brief", "1")
	submit(t, g, "web", "lasting", "2")
	sent := time.Now()
	until(t, "the lane to wait, and a message to expire", func() bool { return central().Held != "" && time.Since(sent) > time.Second })
	ahead.Store(int64(8 * time.Hour))
	until(t, "the backlog", func() bool { return central().Backlog == 0 })
	if e, arrived := central(), f.hub.Status().Ingress["sites"].Accepted; arrived != 1 || e.Expired != 1 || e.Cause != "" {
		t.Errorf("%d messages arrived, from %+v", arrived, e)
	}
}
