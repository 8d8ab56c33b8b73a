package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"

	"sluice/internal/access"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// terms are a protocol's words for each refusal.
type terms struct{ noLogin, badLogin, noTenant, quota, publish, subscribe, expired string }

var (
	mqtt5Terms = terms{"CONNACK 0x87", "CONNACK 0x86", "CONNACK 0x87", "CONNACK 0x97", "PUBACK 0x87", "SUBACK 0x87", "DISCONNECT 0xA0"}
	mqtt3Terms = terms{"CONNACK 0x87", "CONNACK 0x86", "CONNACK 0x87", "CONNACK 0x88", "closed", "SUBACK 0x80", "closed"}
	stompTerms = terms{
		"ERROR this listener needs a login", "ERROR the user name, password or token is not accepted", "ERROR not allowed",
		"ERROR the tenant is over its quota", "ERROR not allowed to publish", "not allowed to subscribe", "ERROR the token has expired",
	}
	httpTerms   = terms{"401", "401", "403", "429", "403", "403", "401"}
	socketTerms = terms{"401", "401", "403", "429", "403", "403", "close 1008"}
)

type protocol struct {
	name, listener string
	connect        func(*testing.T, login) (client, error)
	terms
}

var protocols = []protocol{
	{"MQTT 5", "mqtt", mqttOver(overTCP, mqtt.V5, false), mqtt5Terms},
	{"MQTT 3.1.1", "mqtt", mqttOver(overTCP, mqtt.V311, false), mqtt3Terms},
	{"MQTT over QUIC", "mqtt", mqttOver(overQUIC, mqtt.V5, false), mqtt5Terms},
	{"MQTT over WebSocket", "http", mqttOver(tunnel("/mqtt", websocket.MessageBinary, false), mqtt.V5, false), mqtt5Terms},
	{"MQTT behind a header", "http", mqttOver(tunnel("/mqtt", websocket.MessageBinary, true), mqtt.V5, true), mqtt5Terms},
	{"STOMP", "stomp", stompOver(overTCP), stompTerms},
	{"STOMP over WebSocket", "http", stompOver(tunnel("/stomp", websocket.MessageText, false)), stompTerms},
	{"HTTP and SSE", "http", overHTTP, httpTerms},
	{"WebSocket", "http", overSocket, socketTerms},
}

// otherListeners gives a listener, named for its type, to each protocol but MQTT.
func otherListeners(suffix, settings string) (config string) {
	for _, p := range protocols {
		if line := fmt.Sprintf("  %s%s: {type: %[1]s, %[3]s}\n", p.listener, suffix, settings); p.listener != "mqtt" && !strings.Contains(config, line) {
			config += line
		}
	}
	return config
}

func TestEveryProtocolTakesEveryLoginAndRefusesInItsOwnTerms(t *testing.T) {
	s := newSite(t, "pattern read lobby\npattern own/%u/%c/#\npattern deny own/%u/%c/secret\nuser boss\ntopic #\n"+sendersACL, "ann", "boss", "crowd", "watcher")
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	_, otherKey, _ := ed25519.GenerateKey(nil)
	der, _ := x509.MarshalPKIXPublicKey(public)
	s.write("issuer.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})))
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	defer issuer.Close()
	token, hash := access.NewToken()
	must(t, access.SetEntry(s.path("tokens"), "ann", hash))

	const server, claims = "cert: gateway.pem, key: gateway-key.pem", "issuer: idp, audience: sluice"
	config := "tenants: {full: {users: [crowd], max_connections: 1}}\ningress:\n"
	for kind, settings := range map[string]string{
		"plain":  "auth: {acl: acl, passwords: passwd}",
		"secret": "tls: {" + server + "}, auth: {acl: acl, passwords: passwd, tokens: tokens, jwt: {key: issuer.pem, " + claims + "}}",
		"jwks":   "tls: {" + server + "}, auth: {acl: acl, jwt: {jwks: '" + issuer.URL + "', " + claims + "}}",
		"tenant": "tls: {" + server + "}, auth: {acl: acl, jwt: {key: issuer.pem, tenant_claim: org, " + claims + "}}",
		"cert":   "tls: {" + server + ", ca: ca.pem}, auth: {acl: acl}",
		"both":   "tls: {" + server + ", ca: ca.pem}, auth: {acl: acl, passwords: passwd}",
	} {
		config += fmt.Sprintf("  mqtt-%s: {type: mqtt, listen: '127.0.0.1:0', quic: %t, %s}\n", kind, kind != "plain", settings)
		config += otherListeners("-"+kind, "listen: '127.0.0.1:0', "+settings)
		config += fmt.Sprintf("  zeromq-%s: {type: zeromq, listen: '127.0.0.1:0', %s}\n", kind, settings)
		if kind == "cert" {
			config += fmt.Sprintf("  syslog-cert: {type: syslog, listen: '127.0.0.1:0', %s}\n", settings)
		}
	}
	config += fmt.Sprintf("  snmp-plain: {type: snmp, listen: '127.0.0.1:0', auth: {acl: acl}, communities: {ann: %q},\n", token)
	config += fmt.Sprintf("    users: {ann: {auth_password: %q}, crowd: {auth_password: %[1]q}}}\n", password)
	s.start(config)

	secrets := []string{password, "wrong-password", token}
	sign := func(method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
		all := jwt.MapClaims{"sub": "ann", "iss": "idp", "aud": "sluice", "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(all, changes)
		maps.DeleteFunc(all, func(_ string, v any) bool { return v == nil })
		text, err := jwt.NewWithClaims(method, all).SignedString(key)
		must(t, err)
		secrets = append(secrets, strings.Split(text, ".")[1])
		return text
	}
	signed := func(changes jwt.MapClaims) login { return login{token: sign(jwt.SigningMethodEdDSA, private, changes)} }
	secure := s.secure
	ann, certified := login{user: "ann", password: password}, secure(*s.ca.Issue("ann"))
	noLogin, badLogin := func(t terms) string { return t.noLogin }, func(t terms) string { return t.badLogin }
	noHandshake := func(terms) string { return "" }
	type way struct {
		name, listener string
		login
		refusal func(terms) string // nil if ann gets in
		cause   string             // in the audit log
	}
	logins := []way{
		{"password without TLS", "plain", ann, nil, `"method":"password"`},
		{"password", "secret", ann, nil, `"method":"password"`},
		{"token", "secret", login{token: token}, nil, `"method":"token"`},
		{"JWT by key", "secret", signed(nil), nil, `"method":"jwt"`},
		{"JWT by JWKS", "jwks", signed(nil), nil, `"ingress":"mqtt-jwks"`},
		{"certificate", "cert", certified, nil, `"method":"certificate"`},
		{"certificate and password", "both", login{tls: certified.tls, user: "ann", password: password}, nil, `"ingress":"mqtt-both"`},

		{"nothing", "secret", login{}, noLogin, "needs a login"},
		{"certificate without its password", "both", certified, noLogin, "needs a login"},
		{"wrong password", "secret", login{user: "ann", password: "wrong-password"}, badLogin, "wrong password"},
		{"password as the user", "secret", login{user: "wrong-password", password: password}, badLogin, "no such user"},
		{"wrong token", "jwks", login{token: token}, badLogin, "no such token"},
		{"expired JWT", "secret", signed(jwt.MapClaims{"exp": time.Now().Unix() - 1}), badLogin, "token is expired"},
		{"JWT for ever", "secret", signed(jwt.MapClaims{"exp": nil}), badLogin, "exp claim is required"},
		{"JWT of the future", "secret", signed(jwt.MapClaims{"nbf": time.Now().Unix() + 600}), badLogin, "not valid yet"},
		{"another issuer", "secret", signed(jwt.MapClaims{"iss": "other"}), badLogin, "invalid issuer"},
		{"another audience", "jwks", signed(jwt.MapClaims{"aud": "other"}), badLogin, "invalid audience"},
		{"JWT of nobody", "secret", signed(jwt.MapClaims{"sub": nil}), badLogin, "the claim sub"},
		{"another key", "jwks", login{token: sign(jwt.SigningMethodEdDSA, otherKey, nil)}, badLogin, "signature is invalid"},
		{"unsigned JWT", "secret", login{token: sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil)}, badLogin, "takes its alg"},
		{"public key as a secret", "secret", login{token: sign(jwt.SigningMethodHS256, []byte(s.read("issuer.pem")), nil)}, badLogin, "takes its alg"},
		{"no tenant claim", "tenant", signed(nil), badLogin, "no claim org"},
		{"unknown tenant", "tenant", signed(jwt.MapClaims{"org": "other"}), func(t terms) string { return t.noTenant }, "there is no tenant"},
		{"tenant at its limit", "secret", login{user: "crowd", password: password}, func(t terms) string { return t.quota }, "quota of 1 connections"},
		{"no certificate", "cert", login{}, noHandshake, ""},
		{"another CA's certificate", "cert", secure(*tlstest.New(t).Issue("ann")), noHandshake, ""},
	}
	at := func(listener, kind string, l login, name string) login {
		if l.addr, l.name = s.Addr(listener+"-"+kind), name; l.tls == nil && kind != "plain" {
			l.tls = secure(tls.Config{}).tls
		}
		return l
	}
	boss, err := protocols[0].connect(t, at("mqtt", "plain", login{user: "boss", password: password}, "boss"))
	must(t, err)
	_, err = protocols[0].connect(t, at("mqtt", "plain", login{user: "crowd", password: password}, "first"))
	must(t, err)

	for _, p := range protocols {
		for _, l := range logins {
			if l.listener == "plain" && strings.Contains(p.name, "QUIC") {
				continue
			}
			t.Run(p.name+"/"+l.name, func(t *testing.T) {
				// Each act has a connection of its own, since a refusal may end one.
				connect := func() (c client, own string) {
					name := rand.Text()
					c, err := p.connect(t, at(p.listener, l.listener, l.login, name))
					if l.refusal == nil {
						must(t, err)
					} else {
						wantRefusal(t, err, l.refusal(p.terms))
					}
					return c, "own/ann/" + name
				}
				c, own := connect()
				if l.refusal != nil {
					return
				}
				must(t, c.publish(own+"/up", own+"/reply"))
				must(t, c.subscribe("own/#"))
				for _, topic := range []string{"own/boss/x", own + "/secret", own + "/down"} {
					must(t, boss.publish(topic, ""))
				}
				wantNext(t, c, own+"/down")
				c, _ = connect()
				wantRefusal(t, c.publish("lobby", ""), p.publish)
				c, _ = connect()
				wantRefusal(t, c.subscribe("own/boss/#"), p.subscribe)
				if c, own = connect(); p.terms != mqtt3Terms {
					wantRefusal(t, c.publish(own+"/up", "own/boss/x"), strings.TrimSuffix(p.publish, "publish"))
				}
			})
		}
	}

	watcher, err := protocols[0].connect(t, at("mqtt", "plain", login{user: "watcher", password: password}, "watcher"))
	must(t, err)
	must(t, watcher.subscribe("#"))
	snmpLogins := []way{
		{"community", "plain", login{token: token}, nil, `"method":"community"`},
		{"user", "plain", ann, nil, `"method":"snmpv3"`},
		{"wrong community", "plain", login{token: "wrong-password"}, badLogin, "not in `communities`"},
		{"wrong password", "plain", login{user: "ann", password: "wrong-password"}, badLogin, "its digest is wrong"},
		{"tenant at its limit", "plain", login{user: "crowd", password: password}, badLogin, `"snmp-plain","user":"crowd"`},
	}
	for _, p := range []struct {
		listener, topic string
		send            sender
		logins          []way
	}{
		{"zeromq", "zeromq/ann", sendZeroMQ, logins},
		{"syslog", "syslog/ann/err", sendSyslog, slices.DeleteFunc(slices.Clone(logins), func(l way) bool { return l.listener != "cert" })},
		{"snmp", "snmp/127.0.0.1/linkUp", sendTrap, snmpLogins},
	} {
		for _, l := range p.logins {
			t.Run(p.listener+"/"+l.name, func(t *testing.T) {
				from := at(p.listener, l.listener, l.login, "")
				s.wantRefused(t, p.listener+"-"+l.listener, func() { p.send(t, from, l.refusal != nil) })
				if l.refusal == nil {
					p.send(t, from, true)
					wantNext(t, watcher, p.topic)
				}
			})
		}
	}

	t.Run("a client ends with its token", func(t *testing.T) {
		brief := signed(jwt.MapClaims{"exp": time.Now().Add(4 * time.Second).Unix()})
		var all sync.WaitGroup
		for _, p := range protocols {
			l := at(p.listener, "secret", brief, rand.Text())
			all.Go(func() {
				c, err := p.connect(t, l)
				if err == nil {
					_, err = c.next()
				}
				wantRefusal(t, err, p.expired)
			})
		}
		all.Wait()
	})

	for _, l := range append(snmpLogins, logins...) {
		s.wantIn("data/audit.log", l.cause)
	}
	for _, listener := range []string{"mqtt", "stomp", "http", "zeromq", "syslog"} {
		refused := regexp.MustCompile(`"refused","ingress":"` + listener + `-cert".*unknown authority`)
		harness.Eventually(t, listener+" to audit a certificate", func() bool { return refused.MatchString(s.read("data/audit.log")) })
	}
	s.wantIn("log", "not allowed to publish")
	status, err := json.Marshal(s.Status())
	must(t, err)
	written := s.read("log") + s.read("data/audit.log") + string(status)
	for _, secret := range secrets {
		if strings.Contains(written, secret) {
			t.Errorf("%q is in a log or the status", secret)
		}
	}
}
