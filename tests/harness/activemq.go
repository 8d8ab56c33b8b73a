package harness

import (
	"fmt"

	"sluice/tls"
)

// ActiveMQ is Apache ActiveMQ Classic, speaking AMQP 1.0, with its scheduler on. It knows User.
type ActiveMQ struct {
	*JavaBroker
	Addr, TLSAddr string
}

// StartActiveMQ starts a broker that takes messages up to a size. It listens for TLS too
// if it is given a certificate.
func StartActiveMQ(t T, pair *tls.Config, maxMessage int) *ActiveMQ {
	t.Helper()
	a := &ActiveMQ{JavaBroker: newJavaBroker(t, "activemq"), Addr: Addr(t)}
	// Only OpenWire turns Nagle's algorithm off by itself. With it on, a batch's last answers wait for a delayed ack.
	const options = "?transport.transformer=jms&transport.tcpNoDelay=true"
	args := []string{a.dir, User, Password, fmt.Sprintf("amqp://%s%s&wireFormat.maxFrameSize=%d", a.Addr, options, maxMessage)}
	if pair != nil {
		a.TLSAddr = Addr(t)
		args = append(args, "amqp+ssl://"+a.TLSAddr+options, string(pair.Cert), string(pair.Key))
	}
	a.launch(nil, args...)
	return a
}

// URL returns the broker's address, with the login.
func (a *ActiveMQ) URL() string { return fmt.Sprintf("amqp://%s:%s@%s", User, Password, a.Addr) }

// Take empties a queue with ActiveMQ's JMS client.
func (a *ActiveMQ) Take(t T, queue string) []Arrival { return a.ask(t, "queue", queue) }

// TakeTopic is Take for a durable subscription, which the first call makes.
func (a *ActiveMQ) TakeTopic(t T, topic string) []Arrival { return a.ask(t, "topic", topic) }
