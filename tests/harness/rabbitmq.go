package harness

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/tls"
)

// RabbitMQVariable names the folder of another RabbitMQ's scripts, to use in place of Debian's.
const RabbitMQVariable = "SLUICE_RABBITMQ"

// Debian's scripts on the PATH change to the system's rabbitmq user, and these do not.
func rabbitMQScript(name string) string {
	return filepath.Join(cmp.Or(os.Getenv(RabbitMQVariable), "/usr/lib/rabbitmq/bin"), name)
}

//go:embed rabbitmq_read.py
var rabbitMQReader string

// RabbitMQ is one RabbitMQ node, with an epmd of its own.
type RabbitMQ struct {
	*Process
	Addr    string
	TLSAddr string // also takes a client certificate whose name is User as a login

	t   T
	env []string
	log *transcript
}

// StartRabbitMQ starts a node that knows User. It listens for TLS too if it is given a
// certificate. The settings are further lines of rabbitmq.conf; any for MQTT turns its plugin on.
func StartRabbitMQ(t T, pair *tls.Config, settings ...string) *RabbitMQ {
	t.Helper()
	Need(t, rabbitMQScript("rabbitmq-server"))
	dir, epmd := t.TempDir(), Addr(t)
	r := &RabbitMQ{Addr: Addr(t), t: t, log: newTranscript(t, "rabbitmq")}
	settings = append(settings, "listeners.tcp.1 = "+r.Addr, "default_user = "+User, "default_pass = "+Password,
		"distribution.listener.interface = 127.0.0.1", "log.console = true", "log.console.level = warning", "log.file = false")
	var plugins []string
	if slices.ContainsFunc(settings, func(s string) bool { return strings.HasPrefix(s, "mqtt.") }) {
		plugins = append(plugins, "rabbitmq_mqtt")
	}
	if pair != nil {
		r.TLSAddr, plugins = Addr(t), append(plugins, "rabbitmq_auth_mechanism_ssl")
		settings = append(settings, "listeners.ssl.1 = "+r.TLSAddr, "ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = false",
			"ssl_options.cacertfile = "+string(pair.CA), "ssl_options.certfile = "+string(pair.Cert), "ssl_options.keyfile = "+string(pair.Key),
			"auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name")
	}
	must(t, os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), []byte(strings.Join(settings, "\n")+"\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "plugins"), []byte("["+strings.Join(plugins, ",")+"]."), 0o600))
	r.env = append(os.Environ(),
		"HOME="+dir, "LANG=C.UTF-8", "ERL_CRASH_DUMP_SECONDS=0", "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT="+Port(epmd),
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=rabbit@localhost", "RABBITMQ_DIST_PORT="+Port(Addr(t)),
		"RABBITMQ_CONF_ENV_FILE="+dir+"/none", "RABBITMQ_ADVANCED_CONFIG_FILE="+dir+"/none.config", "RABBITMQ_CONFIG_FILE="+dir+"/rabbitmq.conf",
		"RABBITMQ_ENABLED_PLUGINS_FILE="+dir+"/plugins", "RABBITMQ_MNESIA_BASE="+dir+"/data", "RABBITMQ_LOG_BASE="+dir,
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the node, and a kill reaches it
	)
	Start(t, exec.Command(Need(t, "epmd"), "-address", "127.0.0.1", "-port", Port(epmd))).await(func() bool { return listening(epmd) })
	r.Start()
	return r
}

// Start starts the node again after it has ended.
func (r *RabbitMQ) Start() {
	r.t.Helper()
	cmd := exec.Command(rabbitMQScript("rabbitmq-server"))
	cmd.Env = r.env
	r.Process = start(r.t, cmd, r.log)
	r.await(func() bool {
		conn, err := amqp.Dial(r.URL())
		return err == nil && conn.Close() == nil
	})
}

// URL returns the node's address, with the login.
func (r *RabbitMQ) URL() string { return fmt.Sprintf("amqp://%s:%s@%s/", User, Password, r.Addr) }

// Control runs rabbitmqctl.
func (r *RabbitMQ) Control(t T, args ...string) {
	t.Helper()
	cmd := exec.Command(rabbitMQScript("rabbitmqctl"), args...)
	cmd.Env = r.env
	must(t, Start(t, cmd).Wait())
}

// Channel returns a channel on a connection that is closed when t ends.
func (r *RabbitMQ) Channel(t T) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(r.URL())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	channel, err := conn.Channel()
	must(t, err)
	return channel
}

// CreateQueue declares a durable queue, and binds it to amq.topic by its name.
func (r *RabbitMQ) CreateQueue(t T, name string, settings amqp.Table) {
	t.Helper()
	channel := r.Channel(t)
	_, err := channel.QueueDeclare(name, true, false, false, false, settings)
	must(t, err)
	must(t, channel.QueueBind(name, name, "amq.topic", false, nil))
}

// Read returns all that a queue holds, as Python's pika reads it, and leaves it there.
// A stream's name must end with "stream".
func (r *RabbitMQ) Read(t T, queue string) []Arrival {
	t.Helper()
	return parseArrivals(t, Output(t, rabbitMQReader, Python(t, "pika"), "-", r.URL(), queue))
}
