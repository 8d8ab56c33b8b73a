package tls_test

import (
	"bytes"
	crypto "crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/tls"
	"sluice/tls/tlstest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// handshake returns the common name of the certificate that the server showed.
func handshake(server, client *crypto.Config) (string, error) {
	listener := must(crypto.Listen("tcp", "127.0.0.1:0", server))
	defer listener.Close()
	served := make(chan error, 1)
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		served <- conn.(*crypto.Conn).Handshake()
	}()
	conn, err := crypto.DialWithDialer(new(net.Dialer), "tcp", listener.Addr().String(), client)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, err = io.ReadAll(conn)
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName, errors.Join(err, <-served)
}

func TestBothEndsAreVerified(t *testing.T) {
	ca, other := tlstest.New(t), tlstest.New(t)
	server := must(ca.Issue("hub").Server())
	stranger := other.Issue("stranger")
	stranger.CA = ca.Cert
	for want, client := range map[string]*tls.Config{
		"":                         ca.Issue("edge"),
		"provide a certificate":    {CA: ca.Cert},
		"unknown certificate auth": stranger,
		"unknown authority":        other.Issue("edge"),
		"not elsewhere":            {CA: ca.Cert, ServerName: "elsewhere"},
		"expired":                  ca.IssueFor("old", nil, time.Now().Add(-time.Hour)),
	} {
		_, err := handshake(server, must(client.Client()))
		if (want == "") != (err == nil) || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVersions(t *testing.T) {
	cfg := tlstest.New(t).Issue("hub")
	old := must(cfg.Client())
	old.MaxVersion = crypto.VersionTLS12
	if _, err := handshake(must(cfg.Server()), old); err != nil {
		t.Errorf("TLS 1.2 by default: %v", err)
	}
	cfg.MinVersion = "1.3"
	if _, err := handshake(must(cfg.Server()), old); err == nil {
		t.Error("min_version 1.3 took TLS 1.2")
	}
}

func TestRenewalWithTheKeyLate(t *testing.T) {
	ca := tlstest.New(t)
	live, renewed := ca.Issue("first"), ca.Issue("second")
	server, client := must(live.Server()), must(ca.Issue("edge").Client())
	for _, step := range []struct {
		from, to config.Path
		want     string
	}{{renewed.Cert, live.Cert, "first"}, {renewed.Key, live.Key, "second"}} {
		if err := os.Rename(string(step.from), string(step.to)); err != nil {
			t.Fatal(err)
		}
		if got, err := handshake(server, client); got != step.want || err != nil {
			t.Errorf("after %s: got %q, %v; want %q", step.to, got, err, step.want)
		}
	}
}

func TestFaults(t *testing.T) {
	ca := tlstest.New(t)
	a, b, windows := ca.Issue("a"), ca.Issue("b"), ca.Issue("windows")
	for _, path := range []config.Path{windows.Cert, windows.Key} {
		text := bytes.ReplaceAll(must(os.ReadFile(string(path))), []byte("\n"), []byte("\r\n"))
		if err := os.WriteFile(string(path), append([]byte("\ufeff"), text...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for want, cfg := range map[string]*tls.Config{
		"":                       windows,
		"needs a cert and a key": {},
		"add key":                {Cert: a.Cert},
		"are not a pair":         {Cert: a.Cert, Key: b.Key},
		"no such file":           {Cert: a.Cert + "x", Key: a.Key},
		"holds no certificate":   {Cert: a.Cert, Key: a.Key, CA: a.Key},
		"write 1.2 or 1.3":       {Cert: a.Cert, Key: a.Key, MinVersion: "1.1"},
		"expired on":             ca.IssueFor("old", nil, time.Now().Add(-time.Hour)),
	} {
		f := config.NewFaults()
		cfg.CheckServer(f)
		if got := f.All(); len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0].Text, want) {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}
