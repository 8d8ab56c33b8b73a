package access

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"sluice/gateway"
	"sluice/gateway/conf"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/tests/harness"
	"sluice/tls"
)

// revoke adds the named certificates to crl.pem.
func (s *site) revoke(names ...string) {
	authority, err := tls.LoadAuthority(tls.Files(s.ca.Dir, "ca"))
	must(s.t, err)
	var certs []config.Path
	for _, name := range names {
		certs = append(certs, config.Path(s.path(name+".pem")))
	}
	list, err := authority.Revoke(config.Path(s.path("crl.pem")), certs...)
	must(s.t, err)
	s.write("crl.pem", string(list))
}

// secure is a login over TLS, with the certificate of c if it has one.
func (s *site) secure(c tls.Config) login {
	c.CA, c.ServerName = s.ca.Cert, "localhost"
	settings, err := c.Client()
	must(s.t, err)
	return login{tls: settings}
}

func TestWhatIsWithdrawnEndsItsOpenConnectionsAndNoOthers(t *testing.T) {
	s := newSite(t, "pattern #", "gone", "kept")
	keys, logins := map[string]string{}, map[string]map[string]login{}
	for _, user := range []string{"gone", "kept"} {
		token, hash := access.NewToken()
		must(t, access.SetEntry(s.path("tokens"), user, hash))
		public, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		der, _ := x509.MarshalPKIXPublicKey(public)
		keys[user] = string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
		claims := jwt.MapClaims{"sub": user, "iss": "idp", "aud": "sluice", "exp": time.Now().Add(time.Hour).Unix()}
		signed, err := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims).SignedString(private)
		must(t, err)
		stays := s.secure(*s.ca.Issue("device")).tls
		logins[user] = map[string]login{
			"password": {tls: stays, user: user, password: password}, "token": {tls: stays, token: token}, "key": {tls: stays, token: signed},
			"certificate": {tls: s.secure(*s.ca.Issue(user)).tls, user: "kept", password: password},
		}
	}
	s.write("keys.pem", keys["gone"]+keys["kept"])
	s.revoke()
	const settings = `listen: "127.0.0.1:0", tls: {cert: gateway.pem, key: gateway-key.pem, ca: ca.pem, crl: crl.pem},
    auth: {passwords: passwd, tokens: tokens, jwt: {key: keys.pem, issuer: idp, audience: sluice}}`
	s.start("ingress:\n  mqtt: {type: mqtt, quic: true, " + settings + "}\n" + otherListeners("", settings))

	clients := map[string]map[string]client{"gone": {}, "kept": {}}
	for _, p := range protocols {
		for user, ways := range logins {
			for way, l := range ways {
				l.addr, l.name = s.Addr(p.listener), p.name+" by "+way+", "+user
				c, err := p.connect(t, l)
				must(t, err)
				must(t, c.subscribe("news"))
				must(t, c.publish("hello", ""))
				clients[user][l.name] = c
			}
		}
	}
	s.revoke("gone")
	s.write("keys.pem", keys["kept"])
	must(t, access.SetEntry(s.path("passwd"), "gone", ""))
	must(t, access.SetEntry(s.path("tokens"), "gone", ""))
	began := time.Now()
	for name, c := range clients["gone"] {
		if _, err := c.next(); err == nil || time.Since(began) > patience/2 || c.publish("hello", "") == nil {
			t.Fatalf("%s was not ended: %v", name, err)
		}
	}
	must(t, clients["kept"]["HTTP and SSE by token, kept"].publish("news", ""))
	for name, c := range clients["kept"] {
		if _, err := c.next(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAHubEndsTheLinkOfARevokedSite(t *testing.T) {
	s := newSite(t, "")
	s.ca.Issue("plant")
	s.revoke()
	s.start(`
tenants: {acme: {users: ["*"]}}
ingress: {sites: {type: link, listen: "127.0.0.1:0", tls: {cert: gateway.pem, key: gateway-key.pem, ca: ca.pem, crl: crl.pem}}}`)
	s.startEdge(s.Addr("sites"))
	s.wantIn("data/audit.log", `"login","ingress":"sites","user":"plant","method":"certificate","client"`)
	s.revoke("plant")
	s.wantIn("log", "site disconnected")
}

func TestAHubTakesAnEdgesAddressFromItsLoadBalancer(t *testing.T) {
	s := newSite(t, "")
	s.ca.Issue("plant")
	s.start(`ingress: {sites: {type: link, listen: "127.0.0.1:0", proxy_from: [127.0.0.1], tls: {cert: gateway.pem, key: gateway-key.pem, ca: ca.pem}}}`)
	s.startEdge(balance(t, s.Addr("sites")))
	s.wantIn("log", "site=plant address="+balanced)
}

// startEdge links the site plant to a hub, over TCP.
func (s *site) startEdge(hub string) {
	cfg, err := conf.Parse(s.path("edge.yaml"), fmt.Appendf(nil, `
site: plant
data: edge
admin: {listen: "127.0.0.1:0"}
ingress: {devices: {type: mqtt, listen: "127.0.0.1:0"}}
egress: {hub: {type: link, address: %q, transport: tcp, tls: {cert: plant.pem, key: plant-key.pem, ca: ca.pem}}}
routes: [{name: all, match: "#", to: [{egress: hub}]}]`, hub))
	must(s.t, err)
	edge, err := gateway.Start(gateway.Options{Config: cfg})
	must(s.t, err)
	s.t.Cleanup(func() { _ = edge.Stop() })
	harness.Eventually(s.t, "the link", func() bool { return edge.Status().Egress["hub"].Connected })
}
