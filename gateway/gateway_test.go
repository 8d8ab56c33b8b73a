package gateway

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/gateway/conf"
)

func parse(t *testing.T, dir, text string) *conf.Config {
	t.Helper()
	cfg, err := conf.Parse(filepath.Join(dir, conf.DefaultFile), []byte("admin: {listen: '127.0.0.1:0'}\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func start(t *testing.T, cfg *conf.Config) *Gateway {
	t.Helper()
	g, err := Start(Options{Config: cfg})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := g.Stop(); err != nil {
			t.Error(err)
		}
	})
	return g
}

func TestAFailedStartLeavesNothingBoundOrLocked(t *testing.T) {
	var addrs [4]any
	var taken net.Listener
	for i := range addrs {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if addrs[i], taken = l.Addr().String(), l; i < len(addrs)-1 {
			l.Close()
		}
	}
	cfg := parse(t, t.TempDir(), fmt.Sprintf(`
egress: {archive: {type: log}}
ingress:
  a: {type: mqtt, listen: %q}
  b: {type: stomp, listen: %q}
  c: {type: http, listen: %q}
  d: {type: mqtt, listen: %q}`, addrs[:]...))

	_, err := Start(Options{Config: cfg})
	if want := fmt.Sprintf(`ingress "d": %s is already in use`, addrs[3]); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Fatalf("got %v, want %s", err, want)
	}
	taken.Close()
	if got := start(t, cfg).Addr("d"); got != addrs[3] {
		t.Errorf("d listens on %s", got)
	}
}

func TestPortZeroIsReportedAsBound(t *testing.T) {
	cfg := parse(t, t.TempDir(), "ingress: {a: {type: mqtt, listen: '127.0.0.1:0'}}")
	g := start(t, cfg)
	noted, _ := os.ReadFile(cfg.AdminFile())
	for _, addr := range []string{g.Status().Ingress["a"].Listen, strings.TrimSpace(string(noted))} {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
	}
	if err := g.Stop(); err != nil {
		t.Fatal(err)
	}
	if _, err := cfg.AdminClient(""); err == nil {
		t.Error("a stopped gateway is still said to have an address")
	}
}

func TestTheSiteKeepsTheNameItFirstHad(t *testing.T) {
	dir := t.TempDir()
	siteUnder := func(text string) string {
		g := start(t, parse(t, dir, text))
		defer func() { _ = g.Stop() }()
		return g.Status().Site
	}
	host, _ := os.Hostname()
	if got := siteUnder(""); got != host {
		t.Errorf("the site is %q on the host %q", got, host)
	}

	const siteKey = "gateway/site"
	g := start(t, parse(t, dir, ""))
	if saved, _, _ := g.buffer.Get(siteKey); string(saved) != host {
		t.Errorf("%q was saved", saved)
	}
	var batch buffer.Batch
	batch.Put(siteKey, []byte("former-host"))
	if err := errors.Join(g.buffer.Write(t.Context(), &batch), g.Stop()); err != nil {
		t.Fatal(err)
	}
	if got := siteUnder(""); got != "former-host" {
		t.Errorf("the site became %q when its host was renamed", got)
	}
	if got := siteUnder("site: plant-7"); got != "plant-7" {
		t.Errorf("the site is %q, not the configured one", got)
	}
}
