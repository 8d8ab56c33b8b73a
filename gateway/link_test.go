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

func TestQueuedCommandsAreNotOrphaned(t *testing.T) {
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
		if err := backlog.Check(t.Context(), parse(t, dir, hub)); err != nil {
			t.Error(err)
		}

		cfg := parse(t, dir, without)
		const want = `no link ingress "sites", but commands wait there for their sites (1)`
		if _, err := Start(Options{Config: cfg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %s", err, want)
		}
		if held, err := backlog.Release(t.Context(), cfg, "sites", ""); held != 1 || err != nil {
			t.Errorf("released %d: %v", held, err)
		}
		start(t, cfg)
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
