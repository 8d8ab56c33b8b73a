package harness

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"sluice/tls"
)

// Pulsar is Apache Pulsar, standalone. It deduplicates, keeps every message, creates no
// topic unasked, and wants a token or a client certificate.
type Pulsar struct {
	*JavaBroker
	URL, TLSURL string
	Token       string

	web string
}

const pulsarSettings = `clusterName=standalone
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
listeningInterface=lo
allowLoopback=true
brokerServicePort=%s
webServicePort=%s
managedLedgerDefaultEnsembleSize=1
managedLedgerDefaultWriteQuorum=1
managedLedgerDefaultAckQuorum=1
defaultNumberOfNamespaceBundles=1
defaultRetentionTimeInMinutes=-1
defaultRetentionSizeInMB=-1
allowAutoTopicCreation=false
brokerDeduplicationEnabled=true
brokerDeleteInactiveTopicsEnabled=false
systemTopicEnabled=false
topicLevelPoliciesEnabled=false
loadBalancerEnabled=false
loadManagerClassName=org.apache.pulsar.broker.loadbalance.NoopLoadManager
diskUsageThreshold=0.999
diskUsageWarnThreshold=0.998
journalPreAllocSizeMB=1
authenticationEnabled=true
authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken,org.apache.pulsar.broker.authentication.AuthenticationProviderTls
tokenSecretKey=data:;base64,%s
brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
brokerClientAuthenticationParameters=token:%s
%s
`

// StartPulsar starts a broker, which listens for TLS too if it is given a certificate.
// The settings are further lines of standalone.conf.
func StartPulsar(t T, pair *tls.Config, settings ...string) *Pulsar {
	t.Helper()
	addr, web, secret := Addr(t), Addr(t), sha256.Sum256([]byte(Password))
	p := &Pulsar{JavaBroker: newJavaBroker(t, "pulsar"), URL: "pulsar://" + addr, web: "http://" + web}
	encode := base64.RawURLEncoding.EncodeToString
	claims, mac := encode([]byte(`{"alg":"HS256"}`))+"."+encode([]byte(`{"sub":"`+User+`"}`)), hmac.New(sha256.New, secret[:])
	mac.Write([]byte(claims))
	p.Token = claims + "." + encode(mac.Sum(nil))
	if pair != nil {
		secure := Addr(t)
		p.TLSURL = "pulsar+ssl://" + secure
		settings = append(settings, "brokerServicePortTls="+Port(secure), "tlsCertificateFilePath="+string(pair.Cert),
			"tlsKeyFilePath="+string(pair.Key), "tlsTrustCertsFilePath="+string(pair.CA))
	}
	conf := p.write("standalone.conf", fmt.Sprintf(pulsarSettings,
		Port(addr), Port(web), base64.StdEncoding.EncodeToString(secret[:]), p.Token, strings.Join(settings, "\n")))
	p.launch([]string{"-Dslf4j.provider=org.slf4j.simple.SimpleServiceProvider"}, p.URL, p.web, p.Token,
		"--config", conf, "--no-functions-worker", "--no-stream-storage", "--bookkeeper-port", Port(Addr(t)))
	return p
}

// CreateTopic creates a topic of two partitions, in public/default unless its name has a namespace.
func (p *Pulsar) CreateTopic(t T, topic string) { p.ask(t, "create", topic) }

func (p *Pulsar) admin(t T, method, path, body string) {
	t.Helper()
	req, err := http.NewRequest(method, p.web+"/admin/v2/"+path, strings.NewReader(body))
	must(t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + p.Token}, "Content-Type": {"application/json"}}
	resp, err := webClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s", method, path, resp.Status)
	}
}

// AddPartition gives a topic in public/default a third partition.
func (p *Pulsar) AddPartition(t T, topic string) {
	t.Helper()
	p.admin(t, http.MethodPost, "persistent/public/default/"+topic+"/partitions", "3")
}

// CreateStockNamespace creates a namespace with Pulsar's own defaults: no retention, and no
// deduplication, whose cursor would keep messages too.
func (p *Pulsar) CreateStockNamespace(t T, namespace string) {
	t.Helper()
	p.admin(t, http.MethodPut, "namespaces/"+namespace, `{"replication_clusters": ["standalone"], "deduplicationEnabled": false,
		"retention_policies": {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}}`)
}

// TrimTopic has a topic, named with its namespace, drop what no subscription waits for, as it
// would sooner or later.
func (p *Pulsar) TrimTopic(t T, topic string) {
	t.Helper()
	// Only a closed ledger is deleted. Unloading closes the current one, and the stats load the topic again.
	p.admin(t, http.MethodPut, "persistent/"+topic+"/unload", "")
	p.admin(t, http.MethodGet, "persistent/"+topic+"/partitioned-stats", "")
	p.admin(t, http.MethodPost, "persistent/"+topic+"/trim", "")
}

// Read returns all that a new Key_Shared subscription of Pulsar's Java client gets.
func (p *Pulsar) Read(t T, topic string) []Arrival { return p.ask(t, "read", topic) }
