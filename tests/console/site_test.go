package console_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A plant is an edge that sends to a hub and keeps an archive. A message on orders/#
// that has no id becomes a dead letter.
type plant struct {
	*harness.Sluice
	t            *testing.T
	hub          *harness.Sluice
	devices, web string
	config       string
}

func files(c *tls.Config) string {
	return fmt.Sprintf("{cert: %q, key: %q, ca: %q}", c.Cert, c.Key, c.CA)
}

// startPlant gives the plant a certificate that lasts this many days, and a link of this bandwidth.
func startPlant(t *testing.T, days int, bandwidth string) *plant {
	t.Helper()
	ca, link := tlstest.New(t), harness.Addr(t)
	p := &plant{t: t, devices: harness.Addr(t), web: harness.Addr(t)}
	p.hub = harness.StartSluice(t, fmt.Sprintf(`
site: central
ingress: {sites: {type: link, listen: %q, tls: %s}}
egress: {archive: {type: log}}
routes: [{name: everything, match: "#", to: [{egress: archive}]}]`, link, files(ca.IssueFor("central", []string{"127.0.0.1"}, time.Now().AddDate(1, 0, 0)))))
	p.config = fmt.Sprintf(`
site: plant-7
buffer: {max_size: 4GiB}
ingress:
  devices: {type: mqtt, listen: %q}
  web: {type: http, listen: %q}
egress:
  archive: {type: log}
  central: {type: link, address: %q, bandwidth: %s, tls: %s}
routes:
  - {name: orders, match: "orders/#", to: [{egress: archive, key: "{payload.id}"}]}
  - {name: telemetry, match: "telemetry/{device}/#", to: [{egress: archive}, {egress: central}]}
  - {name: alarms, match: "events/#", when: payload.severity >= 3, lane: urgent, to: [{egress: central, topic: "alarms/{site}"}]}
`, p.devices, p.web, link, bandwidth, files(ca.IssueFor("plant-7", []string{"127.0.0.1"}, time.Now().AddDate(0, 0, days))))
	p.Sluice = harness.StartSluice(t, p.config)
	return p
}

// work has devices publish until the test ends.
func (p *plant) work(fleet load.Fleet) *load.Run {
	fleet.Addr = p.devices
	run := fleet.Start(p.t.Context())
	p.t.Cleanup(func() { _, _ = run.Wait(context.Background()) })
	return run
}

func (p *plant) post(topic, payload string) error {
	escaped := strings.ReplaceAll(url.PathEscape(topic), "%2F", "/")
	resp, err := http.Post("http://"+p.web+"/v1/publish/"+escaped, "application/octet-stream", bytes.NewBufferString(payload))
	if err != nil {
		return err
	}
	if resp.Body.Close(); resp.StatusCode != http.StatusAccepted {
		return fmt.Errorf("publishing to %q gave %s", topic, resp.Status)
	}
	return nil
}

func (p *plant) publish(topic, payload string) {
	p.t.Helper()
	if err := p.post(topic, payload); err != nil {
		p.t.Fatal(err)
	}
}

func (p *plant) connect(name string) *load.Client {
	p.t.Helper()
	client, err := load.Connect(p.t.Context(), p.devices, name, false)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(client.Close)
	return client
}
