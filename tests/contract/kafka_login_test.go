package contract

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"sluice/tests/harness"
)

func unsignedToken(life time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, harness.User, time.Now().Add(life).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// kafkaLogins returns the settings of each way to log in, with a right or a wrong secret.
func kafkaLogins(t *testing.T, k *harness.SecureKafka, certs certificates, password string, life time.Duration) map[string]string {
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if _, secret, _ := r.BasicAuth(); secret != harness.Password {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, wrongPassword)
			return
		}
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, unsignedToken(time.Hour))
	}))
	t.Cleanup(issuer.Close)
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte(unsignedToken(life)+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	user := fmt.Sprintf("username: %s, password: %s", harness.User, password)
	logins := map[string]string{
		"plain":     "PLAIN, " + user,
		"scram256":  "SCRAM-SHA-256, " + user,
		"scram512":  "scram-sha-512, " + user,
		"tokenurl":  fmt.Sprintf("oauthbearer, %s, token_url: %q", user, issuer.URL),
		"tokenfile": fmt.Sprintf("oauthbearer, token_file: %q", tokenFile),
		"kerberos":  fmt.Sprintf("gssapi, %s, krb5_conf: %q", user, k.Krb5Conf),
	}
	if password == harness.Password {
		logins["keytab"] = fmt.Sprintf("gssapi, username: %s@SLUICE.TEST, keytab: %q, krb5_conf: %q", harness.User, k.Keytab, k.Krb5Conf)
	}
	for name, login := range logins {
		logins[name] = fmt.Sprintf("type: kafka, brokers: [%q], %s, sasl: {mechanism: %s}", k.SASL, certs.trusting, login)
	}
	return logins
}

// everyLoginWorksWithTheLeastRights grants, step by step, just what docs/kafka.md lists.
func everyLoginWorksWithTheLeastRights(t *testing.T, k *harness.SecureKafka, certs certificates) {
	const topic = "contract.logins"
	k.CreateTopic(t, topic, 1)
	devices := harness.Addr(t)
	configure := func(logins map[string]string) string {
		var in, out, to string
		for name, settings := range logins {
			in += fmt.Sprintf("  from-%s: {%s, topics: [%s]}\n", name, settings, topic)
			out += fmt.Sprintf("  %s: {%s}\n", name, settings)
			to += fmt.Sprintf("{egress: %s, topic: %s},", name, topic)
		}
		return fmt.Sprintf("ingress:\n  devices: {type: mqtt, listen: %q}\n%segress:\n%sroutes: [{name: all, from: devices, match: a, to: [%s]}]", devices, in, out, to)
	}
	logins := kafkaLogins(t, k, certs, wrongPassword, -time.Hour)
	s := harness.StartSluice(t, configure(logins))
	awaitCause := func(path, text string) {
		t.Helper()
		harness.Eventually(t, path+" to say "+text, func() bool { return strings.Contains(s.Status(path).Str, text) })
	}
	harness.Publish(t, devices, "a", "kept")
	for name := range logins {
		awaitCause("egress."+name+".cause", "check `sasl`")
		awaitCause("ingress.from-"+name+".details.cause", "check `sasl`")
		t.Log(s.Status("egress." + name + ".cause"))
		s.WaitStatus("egress."+name+".backlog", 1)
	}
	if all := s.Log() + s.Status("@this").Raw; strings.Contains(all, wrongPassword) {
		t.Errorf("the password is shown:\n%s", all)
	}
	s.Stop()

	waited := len(logins)
	logins = kafkaLogins(t, k, certs, harness.Password, time.Hour)
	logins["mtls"] = fmt.Sprintf("type: kafka, brokers: [%q], %s", k.MTLS, certs.identity)
	s.Configure(configure(logins))
	s.Start()
	awaitCause("egress.plain.cause", "grant")
	k.Grant(t, kadm.NewACLs().TransactionalIDs("sluice."), kadm.ACLPatternPrefixed, kadm.OpWrite, kadm.OpDescribe)
	k.Grant(t, kadm.NewACLs().Topics("sluice.cursors"), kadm.ACLPatternLiteral, kadm.OpRead, kadm.OpWrite, kadm.OpDescribe, kadm.OpCreate)
	k.Grant(t, kadm.NewACLs().Topics("contract."), kadm.ACLPatternPrefixed, kadm.OpWrite, kadm.OpDescribe, kadm.OpDescribeConfigs)
	harness.Publish(t, devices, "a", "new")
	for name := range logins {
		s.WaitStatus("egress."+name+".backlog", 0)
	}
	if got, want := len(k.Read(t, topic)), waited+len(logins); got != want {
		t.Errorf("kafka has %d records, want %d", got, want)
	}

	// The records have been through this site, so each ingress counts them as looped.
	k.Grant(t, kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpRead)
	k.Grant(t, kadm.NewACLs().Groups("sluice."), kadm.ACLPatternPrefixed, kadm.OpRead, kadm.OpDescribe)
	for name := range logins {
		s.WaitStatus("ingress.from-"+name+".looped", waited+len(logins))
	}
}

// The user may describe the topic, so Kafka refuses only the write, and with it the whole transaction.
func aKafkaTopicThatMayNotBeWrittenIsParked(t *trial, k *harness.SecureKafka) {
	const topic = "guarded.readings"
	k.CreateTopic(t, topic, 1)
	k.Grant(t, kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpDescribe)
	t.startSluice(t.login[1])
	t.expectOthersToFlowPast("guarded/readings")
	k.Grant(t, kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpWrite)
	t.drain()
	t.expectIn(topic, "first", "second")
}
