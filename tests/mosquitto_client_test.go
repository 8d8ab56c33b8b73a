package tests

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

// A transcript is what scripted clients have seen. A client's answers and its messages
// are kept apart, since MQTT promises no order between the two.
type transcript struct {
	t    *testing.T
	seen map[string][]string
}

func newTranscript(t *testing.T) *transcript { return &transcript{t, map[string][]string{}} }

func (tr *transcript) note(key, format string, args ...any) {
	tr.seen[key] = append(tr.seen[key], fmt.Sprintf(format, args...))
}

func (tr *transcript) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatalf("%v; so far the clients saw %q", err, tr.seen)
	}
}

// A scripted client sends what it is told to, and notes all that it is sent.
type scripted struct {
	*transcript
	name    string
	conn    net.Conn
	reader  *mqtt.Reader
	version mqtt.Version
	lastID  uint16
	last    *message.Message
	silent  bool // it acknowledges nothing
}

// dial takes a host and a port, or a ws:// URL.
func (tr *transcript) dial(addr string) net.Conn {
	tr.t.Helper()
	if !strings.HasPrefix(addr, "ws://") {
		conn, err := net.Dial("tcp", addr)
		tr.must(err)
		return conn
	}
	//nolint:bodyclose // the library closes it
	ws, _, err := websocket.Dial(tr.t.Context(), addr, &websocket.DialOptions{
		Subprotocols: []string{"mqtt"}, HTTPHeader: map[string][]string{"Origin": {"https://dashboard.example"}},
	})
	tr.must(err)
	return websocket.NetConn(tr.t.Context(), ws, websocket.MessageBinary)
}

// connect notes the answer. Every user's password is "secret", unless the packet has another.
func (tr *transcript) connect(name, addr string, p mqtt.Connect) *scripted {
	tr.t.Helper()
	c := &scripted{transcript: tr, name: name, conn: tr.dial(addr), version: p.Version}
	tr.t.Cleanup(func() { _ = c.conn.Close() })
	c.reader, p.KeepAlive = mqtt.NewReader(c.conn, mqtt.MaxPacket), 600
	if p.Username != "" && p.Password == nil {
		p.Password = []byte("secret")
	}
	_, _ = c.conn.Write(p.Append(nil)) // a broker that has hung up is noted below
	c.await(mqtt.CONNACK)
	return c
}

func (c *scripted) send(packets ...interface {
	Append([]byte, mqtt.Version) []byte
},
) {
	var b []byte
	for _, p := range packets {
		b = p.Append(b, c.version)
	}
	_, _ = c.conn.Write(b) // the next read notes that the broker has hung up
}

// read handles one packet, and returns its type, or zero once the connection has ended.
func (c *scripted) read() mqtt.Type {
	c.t.Helper()
	deadline := time.Now().Add(harness.Patience)
	_ = c.conn.SetReadDeadline(deadline)
	f, err := c.reader.Read()
	if time.Now().After(deadline) {
		c.must(fmt.Errorf("%s was sent nothing more", c.name))
	}
	if err != nil {
		c.note(c.name, "closed")
		return 0
	}
	switch f.Type() {
	case mqtt.PUBLISH:
		c.receive(f)
	case mqtt.CONNACK:
		var ack mqtt.Connack
		c.must(ack.Decode(f, c.version))
		c.note(c.name, "CONNACK %#x session=%v", byte(ack.Reason), ack.SessionPresent)
	case mqtt.SUBACK:
		var ack mqtt.Suback
		c.must(ack.Decode(f, c.version))
		c.note(c.name, "SUBACK %d", ack.Reasons)
	case mqtt.DISCONNECT:
		var bye mqtt.Disconnect
		c.must(bye.Decode(f, c.version))
		c.note(c.name, "DISCONNECT %#x", byte(bye.Reason))
	default:
		var ack mqtt.Ack
		c.must(ack.Decode(f, c.version))
		if ack.Type != mqtt.PUBREL {
			c.note(c.name, "%v %#x", ack.Type, byte(ack.Reason))
		} else if !c.silent {
			c.send(mqtt.Ack{Type: mqtt.PUBCOMP, ID: ack.ID})
		}
	}
	return f.Type()
}

func (c *scripted) receive(f mqtt.Frame) {
	var p mqtt.Publish
	c.must(p.Decode(f, c.version))
	m := p.Message.Clone()
	line := fmt.Sprintf("%s %.20s q%d", m.Topic, m.Payload, m.QoS)
	if m.Retain {
		line += " retained"
	}
	if m.TTL > 0 {
		line += " expiring"
	}
	if len(m.Headers)+len(m.ContentType)+len(m.ReplyTo)+len(p.SubscriptionIDs) > 0 {
		line += fmt.Sprintf(" %v type=%s reply=%s ids=%v", m.Headers, m.ContentType, m.ReplyTo, p.SubscriptionIDs)
	}
	c.note(c.name+" got", "%s", line)
	c.last, c.lastID = m, max(c.lastID, p.ID)
	if m.QoS > 0 && !c.silent {
		c.send(mqtt.Ack{Type: []mqtt.Type{1: mqtt.PUBACK, 2: mqtt.PUBREC}[m.QoS], ID: p.ID})
	}
}

// await reads up to a packet of this type, or to the end of the connection.
func (c *scripted) await(want mqtt.Type) {
	c.t.Helper()
	for got := c.read(); got != want && got != 0; {
		got = c.read()
	}
}

// until reads up to a message with this payload, unless that was the last one read.
func (c *scripted) until(payload string) {
	c.t.Helper()
	for c.last == nil || string(c.last.Payload) != payload {
		if c.read() == 0 {
			c.must(fmt.Errorf("%s was closed before it got %q", c.name, payload))
		}
	}
}

func (c *scripted) subscribe(qos byte, filter string) *scripted {
	c.t.Helper()
	c.send(&mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter, QoS: qos}}})
	c.await(mqtt.SUBACK)
	return c
}

func reading(qos byte, topic, payload string) message.Message {
	return message.Message{QoS: qos, Topic: topic, Payload: []byte(payload)}
}

func retainedReading(topic, payload string) message.Message {
	return message.Message{QoS: 1, Topic: topic, Payload: []byte(payload), Retain: true}
}

// publish takes each message through its whole exchange.
func (c *scripted) publish(messages ...message.Message) {
	c.t.Helper()
	for _, m := range messages {
		c.lastID++
		id := c.lastID
		c.send(&mqtt.Publish{Message: m, ID: id})
		switch m.QoS {
		case 1:
			c.await(mqtt.PUBACK)
		case 2:
			c.await(mqtt.PUBREC)
			c.send(mqtt.Ack{Type: mqtt.PUBREL, ID: id})
			c.await(mqtt.PUBCOMP)
		}
	}
}

// leave returns once the broker has taken the goodbye.
func (c *scripted) leave() {
	c.t.Helper()
	c.send(new(mqtt.Disconnect))
	c.await(0)
	_ = c.conn.Close()
}
