package tls_test

import (
	cryptotls "crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/config"
	"sluice/tls"
	"sluice/tls/tlstest"
)

func got[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func save(path config.Path, text []byte) { got(0, os.WriteFile(string(path), text, 0o600)) }

// meet shakes hands, and returns the server's error and the client's.
func meet(server, client *cryptotls.Config) string {
	l := got(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	client.ServerName = "localhost"
	near, far := cryptotls.Client(got(net.Dial("tcp", l.Addr().String())), client), cryptotls.Server(got(l.Accept()), server)
	served := make(chan error)
	go func() {
		err := far.Handshake()
		_ = far.Close()
		served <- err
	}()
	_, err := io.ReadAll(near) // which takes the session ticket
	_ = near.Close()
	return fmt.Sprint(errors.Join(<-served, err))
}

func expect(t *testing.T, when, outcome, want string) {
	t.Helper()
	if !strings.Contains(outcome, want) {
		t.Errorf("%s: got %s, want %s", when, outcome, want)
	}
}

func TestRevocationReachesNewAndResumedConnections(t *testing.T) {
	ca := tlstest.New(t)
	authority := got(tls.LoadAuthority(tls.Files(ca.Dir, "ca")))
	hub, stolen, other := ca.Issue("hub"), ca.Issue("stolen"), ca.Issue("other")
	list := config.Path(ca.Dir + "/crl.pem")
	hub.CRL, other.CRL = list, list
	save(list, got(authority.Revoke(list)))
	server, thief, honest := got(hub.Server()), got(stolen.Client()), got(other.Client())
	thief.ClientSessionCache = cryptotls.NewLRUClientSessionCache(1)
	expect(t, "before", meet(server, thief), "<nil>")

	revoked := got(authority.Revoke(list, stolen.Cert))
	save(list, revoked)
	expect(t, "resuming", meet(server, thief), "has been revoked")
	expect(t, "another client", meet(server, honest), "<nil>")
	save(list, revoked[:len(revoked)/2])
	expect(t, "with the list half written", meet(server, got(stolen.Client())), `"stolen", serial`)

	save(list, revoked)
	save(list, got(authority.Revoke(list, hub.Cert)))
	expect(t, "a revoked server", meet(server, honest), `"hub", serial`)
	if expiries := hub.Expiries(); len(expiries) != 3 || expiries[2].Days < 3000 {
		t.Errorf("the expiries are %v", expiries)
	}
}

func TestARenewedAuthorityReachesNewConnections(t *testing.T) {
	old, next := tlstest.New(t), tlstest.New(t)
	hub, edge := old.Issue("hub"), next.Issue("edge")
	server, client := got(hub.Server()), got(edge.Client())
	expect(t, "before", meet(server, client), "unknown authority")
	both := append(got(os.ReadFile(string(old.Cert))), got(os.ReadFile(string(next.Cert)))...)
	save(next.Cert, both)
	edge.Renew(client)
	expect(t, "with only the client's renewed", meet(server, client), "unknown certificate authority")
	save(old.Cert, both)
	expect(t, "after", meet(server, client), "<nil>")
	save(old.Cert, nil)
	expect(t, "with the file emptied", meet(server, client), "<nil>")
}

func TestCertificatesAreCheckedByTheGivenClock(t *testing.T) {
	ca, today := tlstest.New(t), time.Now()
	server, client := got(ca.Issue("hub").Server()), got(ca.Issue("edge").Client())
	defer tls.UseClock(time.Now)
	synctest.Test(t, func(t *testing.T) { // where it is the year 2000
		expect(t, "by the wall clock", meet(server, client), "not yet valid")
		tls.UseClock(func() time.Time { return today })
		expect(t, "by the saved date", meet(server, client), "<nil>")
	})
}
