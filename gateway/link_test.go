package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/gateway/backlog"
	"sluice/tls/tlstest"
)

func TestQueuedCommandsWaitForTheirIngressUntilReleased(t *testing.T) {
	cert := tlstest.New(t).Issue("hub")
	hub := fmt.Sprintf(`
ingress:
  web: {type: http, listen: "127.0.0.1:0"}
  sites: {type: link, listen: "127.0.0.1:0", tls: {cert: %q, key: %q, ca: %q}}
routes: [{name: down, from: [web], match: "#", sync: true, to: [{egress: sites, site: far}]}]`, cert.Cert, cert.Key, cert.CA)
	for _, without := range []string{"", "egress: {sites: {type: log}}"} {
		dir := t.TempDir()
		g := start(t, parse(t, dir, hub))
		reply, err := (&http.Client{Timeout: time.Minute}).Post("http://"+g.Addr("web")+"/v1/publish/cmd", "text/plain", strings.NewReader("stop"))
		if err != nil {
			t.Fatal(err)
		}
		reply.Body.Close()
		if err := g.Stop(); err != nil {
			t.Fatal(err)
		}
		if _, err := backlog.Release(t.Context(), parse(t, dir, hub), "sites", ""); err == nil {
			t.Error("commands that can be delivered were released")
		}
		if stranded, err := backlog.Check(t.Context(), parse(t, dir, hub)); err != nil || len(stranded) > 0 {
			t.Error(stranded, err)
		}

		cfg := parse(t, dir, without)
		const want = `link ingress "sites" is not in the config, but messages wait for it (1)`
		g = start(t, cfg)
		running, err := backlog.Check(t.Context(), cfg)
		if stranded := g.Status().Stranded; len(stranded) != 1 || stranded[0].What() != want || !slices.Equal(running, stranded) {
			t.Errorf("status has %v, and check %v, %v", stranded, running, err)
		}
		if err := g.Stop(); err != nil {
			t.Fatal(err)
		}
		if held, err := backlog.Release(t.Context(), cfg, "sites", ""); held != 1 || err != nil {
			t.Errorf("released %d: %v", held, err)
		}
		if stranded := start(t, cfg).Status().Stranded; len(stranded) > 0 {
			t.Errorf("%v are left", stranded)
		}
	}
}

func TestTheDoctorTriesUDPOnlyForAHubThatBindsIt(t *testing.T) {
	cert := tlstest.New(t).Issue("hub")
	for transport, want := range map[string][]string{"auto": {"tcp", "udp"}, "tcp": {"tcp"}} {
		cfg := parse(t, t.TempDir(), fmt.Sprintf(`ingress: {sites: {type: link, listen: "127.0.0.1:0", transport: %s, tls: {cert: %q, key: %q, ca: %q}}}`,
			transport, cert.Cert, cert.Key, cert.CA))
		if got := cfg.Ingress["sites"].Settings.Network().Protocols(); !slices.Equal(got, want) {
			t.Errorf("with transport %s it tries %v", transport, got)
		}
	}
}
