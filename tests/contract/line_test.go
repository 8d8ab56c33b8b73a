package contract

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"sluice/tests/harness"
)

// A line stands between one gateway and a real broker, and gives the broker a fault that it
// cannot be told to have. It puts its own addresses in the broker's replies, so a client that
// starts on it stays on it.
type line struct {
	fault fault
	split bufio.SplitFunc
	// renames has each of the broker's addresses, and the line's own for it, in turn.
	renames []string
	// struck counts the times that the fault has shown.
	struck atomic.Int64
}

// A fault sees each request, and returns what is to reach the broker of it.
type fault func(c *call, request []byte) []byte

// A call is one connection through a line. The goroutine that reads requests owns sent.
type call struct {
	line           *line
	client, broker net.Conn
	sent           int         // bytes, with the request in hand
	deaf           atomic.Bool // the broker's next reply vanishes, with those of the next second
}

func (c *call) hangUp() {
	_ = c.client.Close()
	_ = c.broker.Close()
}

// answer replies in the broker's place.
func (c *call) answer(reply []byte) { _, _ = c.client.Write(reply) }

// asRead makes a request of whatever has arrived, for a fault that needs no framing.
func asRead(data []byte, _ bool) (int, []byte, error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	return len(data), data, nil
}

// sizePrefixed frames the requests of Kafka, Pulsar and RocketMQ.
func sizePrefixed(data []byte, _ bool) (int, []byte, error) {
	if len(data) < 4 || len(data) < 4+int(binary.BigEndian.Uint32(data)) {
		return 0, nil, nil
	}
	size := 4 + int(binary.BigEndian.Uint32(data))
	return size, data[:size], nil
}

func startLine(t *trial, split bufio.SplitFunc, f fault) *line {
	l := &line{fault: f, split: split}
	for _, target := range t.addrs {
		l.renames = append(l.renames, target, harness.Addr(t))
	}
	for i, target := range t.addrs {
		listener, err := net.Listen("tcp", l.renames[2*i+1])
		t.must(err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go l.carry(client, target)
			}
		}()
	}
	return l
}

// reroute returns an egress's settings with the line in the broker's place.
func (l *line) reroute(settings string) string {
	return strings.NewReplacer(l.renames...).Replace(settings)
}

func (l *line) carry(client net.Conn, target string) {
	broker, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	c := &call{line: l, client: client, broker: broker}
	defer c.hangUp()
	go c.carryReplies()
	requests := bufio.NewScanner(client)
	requests.Buffer(make([]byte, 4<<10), 32<<20)
	requests.Split(l.split)
	for requests.Scan() {
		c.sent += len(requests.Bytes())
		if _, err := broker.Write(l.fault(c, requests.Bytes())); err != nil {
			return
		}
	}
}

func (c *call) carryReplies() {
	defer c.hangUp()
	var deafUntil time.Time
	for buffer := make([]byte, 1<<20); ; {
		n, err := c.broker.Read(buffer)
		if err != nil {
			return
		}
		if c.deaf.Swap(false) {
			deafUntil = time.Now().Add(time.Second)
		}
		if time.Now().Before(deafUntil) {
			continue
		}
		reply := buffer[:n]
		for i := 0; i < len(c.line.renames); i += 2 {
			theirs, ours := c.line.renames[i], c.line.renames[i+1]
			reply = bytes.ReplaceAll(reply, []byte(theirs), []byte(ours))
			reply = bytes.ReplaceAll(reply, hostAndPort(theirs), hostAndPort(ours))
		}
		c.answer(reply)
	}
}

// hostAndPort spells an address as Kafka does.
func hostAndPort(addr string) []byte {
	at := netip.MustParseAddrPort(addr)
	return binary.BigEndian.AppendUint32([]byte(at.Addr().String()), uint32(at.Port()))
}
