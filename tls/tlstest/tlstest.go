// Package tlstest makes certificates for a test, in its temporary folder.
package tlstest

import (
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/tls"
)

const year = 365 * 24 * time.Hour

// A CA is a fresh authority, kept in Dir as ca.pem and ca-key.pem.
type CA struct {
	Dir  string
	Cert config.Path

	t         testing.TB
	authority *tls.Authority
}

// New makes an authority.
func New(t testing.TB) *CA {
	t.Helper()
	ca := &CA{Dir: t.TempDir(), t: t}
	cert, key := tls.Files(ca.Dir, "ca")
	pair, err := tls.NewCA("test CA", time.Now().Add(10*year))
	ca.must(err)
	ca.must(pair.Write(cert, key))
	ca.Cert = cert
	ca.authority, err = tls.LoadAuthority(cert, key)
	ca.must(err)
	return ca
}

// Issue writes NAME.pem and NAME-key.pem, good for a client and for a server on
// loopback, and returns a config with both and with the CA. Clear its CA for a
// listener that asks for no client certificate.
func (ca *CA) Issue(name string) *tls.Config {
	ca.t.Helper()
	return ca.IssueFor(name, []string{"localhost", "127.0.0.1", "::1"}, time.Now().Add(year))
}

// IssueFor is Issue with a choice of hosts and expiry.
func (ca *CA) IssueFor(name string, hosts []string, expires time.Time) *tls.Config {
	ca.t.Helper()
	pair, err := ca.authority.Issue(name, hosts, expires)
	ca.must(err)
	cert, key := tls.Files(ca.Dir, name)
	ca.must(pair.Write(cert, key))
	return &tls.Config{Cert: cert, Key: key, CA: ca.Cert}
}

func (ca *CA) must(err error) {
	ca.t.Helper()
	if err != nil {
		ca.t.Fatal(err)
	}
}
