package harness

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"sluice/tls"
)

// RocketMQ is an Apache RocketMQ name server and broker in one process. The broker knows
// User, and syncs before it answers.
type RocketMQ struct {
	*JavaBroker
	NameServer, Broker string
}

const rocketMQSettings = `bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
brokerName=only
listenPort=%s
namesrvAddr=%s
flushDiskType=SYNC_FLUSH
syncFlushTimeout=30000
slaveTimeout=200
brokerFastFailureEnable=false
mappedFileSizeCommitLog=67108864
mappedFileSizeConsumeQueue=600000
mappedFileSizeTimerLog=1048576
maxHashSlotNum=10000
maxIndexNum=1000000
diskMaxUsedSpaceRatio=95
authenticationEnabled=true
authenticationProvider=org.apache.rocketmq.auth.authentication.provider.DefaultAuthenticationProvider
authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
initAuthenticationUser={"username":%[3]q,"password":%[4]q}
innerClientAuthenticationCredentials={"accessKey":%[3]q,"secretKey":%[4]q}
%s
`

// StartRocketMQ starts both. Given a certificate, they take TLS too on the same ports.
// The settings are further lines of broker.conf.
func StartRocketMQ(t T, pair *tls.Config, settings ...string) *RocketMQ {
	t.Helper()
	r := &RocketMQ{JavaBroker: newJavaBroker(t, "rocketmq"), NameServer: Addr(t)}
	Eventually(t, "a port for the broker, which also takes the one two below", func() bool {
		r.Broker = Addr(t)
		port := netip.MustParseAddrPort(r.Broker)
		below := netip.AddrPortFrom(port.Addr(), port.Port()-2).String()
		_, given := portsGiven.LoadOrStore(below, true)
		return !given && free(below)
	})
	flags := []string{"-Drocketmq.home.dir=" + r.dir, "-Drocketmq.namesrv.addr=" + r.NameServer, "-Dtls.test.mode.enable=false"}
	if pair == nil {
		flags = append(flags, "-Dtls.server.mode=disabled")
	} else {
		flags = append(flags, "-Dtls.server.certPath="+string(pair.Cert), "-Dtls.server.keyPath="+string(pair.Key))
	}
	r.launch(flags, r.write("namesrv.conf", "bindAddress=127.0.0.1\nlistenPort="+Port(r.NameServer)),
		r.write("broker.conf", fmt.Sprintf(rocketMQSettings, Port(r.Broker), r.NameServer, User, Password, strings.Join(settings, "\n"))), User, Password)
	return r
}

const rocketMQProxySettings = `{
"rocketMQClusterName": "DefaultCluster", "namesrvAddr": %q, "remotingListenPort": %s,
"localServeAddr": "127.0.0.1", "remotingAccessAddr": "127.0.0.1", "enableAclRpcHookForClusterMode": true
}`

// StartProxy starts a proxy in the broker's process, and returns the address of its remoting
// port. It ends with the broker.
func (r *RocketMQ) StartProxy(t T) (addr string) {
	t.Helper()
	addr = Addr(t)
	must(t, os.MkdirAll(filepath.Join(r.dir, "conf"), 0o700))
	r.write("conf/tools.yml", fmt.Sprintf("accessKey: %s\nsecretKey: %s\n", User, Password))
	r.ask(t, "proxy", r.write("proxy.json", fmt.Sprintf(rocketMQProxySettings, r.NameServer, Port(addr))))
	return addr
}

// CreateTopic creates a topic of four queues. Given as NAME=TYPE, it has that message type.
func (r *RocketMQ) CreateTopic(t T, topic string) { r.ask(t, "create", topic) }

// Widen gives a topic seven queues, in place of four.
func (r *RocketMQ) Widen(t T, topic string) { r.ask(t, "widen", topic) }

// Set changes a setting of the running broker, given as NAME=VALUE.
func (r *RocketMQ) Set(t T, setting string) { r.ask(t, "set", setting) }

// Read returns all that RocketMQ's Java client finds in a topic, each queue in order.
func (r *RocketMQ) Read(t T, topic string) []Arrival { return r.ask(t, "read", topic) }
