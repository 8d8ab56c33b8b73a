package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/load"
	"sluice/tests/harness"
)

// A queuer is a server that takes MQTT for a consumer that is away.
type queuer struct {
	name     string
	syncs    bool // before it acks
	ack      string
	settings []string
	start    func(b *bench, settings []string) queueing
}

// queueing is a queuer at work.
type queueing struct {
	*harness.Process
	addr, version string
	queued        func() int // for the consumer, by the server's own count; nil if it drops what it has acknowledged
}

var queuers = []queuer{
	{"Sluice", true, "Synced to disk.", nil, queueInSluice},
	{"Mosquitto", false, "In memory, which is saved every 30 minutes and at a clean stop.", mosquittoSettings, queueInMosquitto},
	{"Mosquitto, no delay", false, "The same.", mosquittoNoDelay, queueInMosquitto},
	{"NATS JetStream", false, "Written to a file, which is synced every 2 minutes.", nil, queueInNATS},
	{"NATS JetStream, syncing", true, "Synced to disk.", []string{"sync_interval: always"}, queueInNATS},
	{"RabbitMQ, quorum queue", true, "Synced to the Raft log of the queue's one member.", []string{"mqtt.durable_queue_type = quorum"}, queueInRabbitMQ},
}

// flashMQ has the highest limits that it takes.
var flashMQ = queuer{"FlashMQ", false, "In memory, or dropped: it keeps at most 65,535 messages for a client, so its count is not checked.",
	[]string{"max_qos_msg_pending_per_client 65535", "max_qos_bytes_pending_per_client 1000000000", "allow_anonymous true"}, queueInFlashMQ}

// installedQueuers adds FlashMQ, which no package source of ours has, if it is on the PATH.
func installedQueuers() []queuer {
	if _, err := exec.LookPath("flashmq"); err != nil {
		return queuers
	}
	return append(slices.Clone(queuers), flashMQ)
}

// These have Mosquitto, like Sluice, drop nothing and keep up to 256 messages in flight to a
// subscriber. It writes a packet at a time, so whether Nagle's algorithm helps it depends
// on the load, and it runs both ways.
var (
	mosquittoSettings = []string{"persistence true", "max_queued_messages 0", "max_inflight_messages 256", "connection_messages false"}
	mosquittoNoDelay  = slices.Concat(mosquittoSettings, []string{"set_tcp_nodelay true"})
)

// usePeers has the harness find what the set-up script of this folder installed.
func (b *bench) usePeers() {
	cache, err := os.UserCacheDir()
	b.must(err)
	peers := filepath.Join(cache, "sluice", "peers")
	path := peers + "/nats:" + os.Getenv("PATH")
	if os.Getenv(harness.RabbitMQVariable) == "" {
		path = peers + "/rabbitmq/bin:" + path // for its own Erlang
		b.must(os.Setenv(harness.RabbitMQVariable, peers+"/rabbitmq/lib/rabbitmq/sbin"))
	}
	b.must(os.Setenv("PATH", path))
}

// leaveSession subscribes a persistent client to all that the devices send, and hangs up.
func (b *bench) leaveSession(addr string) {
	absent, err := load.Connect(b.context(), addr, "absent", true)
	b.must(err)
	b.must(absent.Subscribe("telemetry/#"))
	absent.Close()
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)

func queueInSluice(b *bench, _ []string) queueing {
	s, addr := b.startCutOff("mqtt", everything)
	return queueing{s.Process, addr, "", func() int { return int(s.Status("egress.core.backlog").Int()) }}
}

func queueInMosquitto(b *bench, settings []string) queueing {
	m := harness.StartMosquitto(b, append([]string{"sys_interval 1"}, settings...)...)
	b.leaveSession(m.Addr)
	statistic := func(topic string) float64 {
		return b.number(strings.TrimSpace(harness.Output(b, "", "mosquitto_sub", "-h", "127.0.0.1", "-p", harness.Port(m.Addr), "-C", "1", "-t", "$SYS/broker/"+topic)))
	}
	// It stores a message only while it is queued or retained, as its statistics are.
	return queueing{m.Process, m.Addr, b.mosquittoVersion(m), func() int { return int(statistic("store/messages/count")) }}
}

func (b *bench) mosquittoVersion(m *harness.Mosquitto) string {
	m.WaitLog(" running")
	return versionPattern.FindString(m.Log())
}

func queueInFlashMQ(b *bench, settings []string) queueing {
	addr, conf := harness.Addr(b), filepath.Join(b.TempDir(), "flashmq.conf")
	b.must(os.WriteFile(conf, fmt.Appendf(nil, "%s\nlisten {\nprotocol mqtt\ninet_protocol ip4\ninet4_bind_address 127.0.0.1\nport %s\n}\n",
		strings.Join(settings, "\n"), harness.Port(addr)), 0o600))
	p := harness.Start(b, exec.Command("flashmq", "--config-file", conf))
	b.awaitMQTT("FlashMQ", addr)
	b.leaveSession(addr)
	return queueing{p, addr, versionPattern.FindString(harness.Output(b, "", "flashmq", "--version")), nil}
}

func (b *bench) awaitMQTT(server, addr string) {
	harness.Eventually(b, server+"'s MQTT listener", func() bool {
		_, err := load.Connect(b.context(), addr, "early", false)
		return err == nil
	})
}

func queueInNATS(b *bench, settings []string) queueing {
	dir, addr, monitor := b.TempDir(), harness.Addr(b), harness.Addr(b)
	conf := filepath.Join(dir, "nats.conf")
	b.must(os.WriteFile(conf, fmt.Appendf(nil, "server_name: bench\nlisten: %q\nhttp: %q\nmqtt {listen: %q}\njetstream {\nstore_dir: %q\n%s\n}\n",
		harness.Addr(b), monitor, addr, dir, strings.Join(settings, "\n")), 0o600))
	p := harness.Start(b, exec.Command(harness.Need(b, "nats-server"), "-c", conf))
	p.WaitLog("Server is ready")
	b.leaveSession(addr)
	_, banner, _ := strings.Cut(p.Log(), "Version:")
	return queueing{p, addr, versionPattern.FindString(banner), func() int {
		resp, err := http.Get("http://" + monitor + "/jsz?streams=true")
		b.must(err)
		defer resp.Body.Close()
		var report struct {
			Accounts []struct {
				Streams []struct {
					Name  string
					State struct{ Messages int }
				} `json:"stream_detail"`
			} `json:"account_details"`
		}
		b.must(json.NewDecoder(resp.Body).Decode(&report))
		for _, account := range report.Accounts {
			for _, stream := range account.Streams {
				if stream.Name == "$MQTT_msgs" { // which keeps only what a subscription waits for
					return stream.State.Messages
				}
			}
		}
		return 0
	}}
}

func queueInRabbitMQ(b *bench, settings []string) queueing {
	addr := harness.Addr(b)
	r := harness.StartRabbitMQ(b, nil, append([]string{"mqtt.listeners.tcp.1 = " + addr,
		"anonymous_login_user = " + harness.User, "anonymous_login_pass = " + harness.Password}, settings...)...)
	b.awaitMQTT("RabbitMQ", addr)
	b.leaveSession(addr)
	channel := r.Channel(b)
	return queueing{r.Process, addr, b.rabbitMQVersion(r), func() int {
		queue, err := channel.QueueDeclarePassive("mqtt-subscription-absentqos1", true, false, false, false, nil)
		b.must(err)
		return queue.Messages
	}}
}

func (b *bench) rabbitMQVersion(r *harness.RabbitMQ) string {
	conn, err := amqp.Dial(r.URL())
	b.must(err)
	defer conn.Close()
	return fmt.Sprint(conn.Properties["version"])
}
