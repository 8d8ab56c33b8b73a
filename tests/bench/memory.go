package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

var receiveMemory = scenario{"memory", "Peers that make a gateway with default settings hold as much as they can. " +
	"The figure is its peak resident memory. Meanwhile an honest client publishes 256 B and 32 KiB by turns, " +
	"over MQTT and HTTP, and its slowest ack is timed.", runReceiveMemory}

// A crowd is so many peers of one listener, each of which sends and then stalls.
type crowd struct {
	what, listener string
	peers          int
	send           func(net.Conn)
}

func crowds() []crowd {
	almost := strings.Repeat("x", 60<<10)
	packet := mqtt.Frame{Header: 0x30, Body: make([]byte, 64_000)}.Append(nil)[:len(almost)]
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(make([]byte, 4<<20)) // to memory
	_ = packer.Close()
	const post = "POST /v1/publish/telemetry/crowd/data HTTP/1.1\r\nHost: bench\r\n"
	return []crowd{
		{"100 gzip bodies of 4 KB that unpack to 4 MiB", "http", 100,
			say(fmt.Sprintf("%sContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s", post, packed.Len(), &packed))},
		{"5,000 MQTT clients stalled in a packet", "mqtt", 5000,
			say(string((&mqtt.Connect{Version: mqtt.V311, CleanStart: true}).Append(nil)) + string(packet))},
		{"40 HTTP/2 connections with 250 stalled requests each", "http", 40,
			stallStreams(almost, "/v1/publish/telemetry/crowd/data", "text/plain", almost)},
		{"40 gRPC connections with 250 stalled calls each", "grpc", 40,
			stallStreams(almost, "/sluice.v1.Gateway/PublishStream", "application/grpc", "\x00\x00\x00\xff\xff"+almost)},
		{"5,000 HTTP clients stalled in their headers", "http", 5000, say(post + "Padding: " + almost)},
		{"5,000 HTTP clients stalled in a body", "http", 5000, say(post + "Content-Length: 64000\r\n\r\n" + almost)},
		{"5,000 WebSockets stalled in a message", "http", 5000, openSocket("\x81\xfe\xff\xff\x00\x00\x00\x00" + almost)},
		{"5,000 STOMP clients stalled in a frame", "stomp", 5000, say("CONNECT\n\n\x00SEND\ndestination:a\n\n" + almost)},
		{"5,000 syslog senders stalled in a line", "syslog", 5000, say("<14>" + almost)},
		{"5,000 ZeroMQ peers stalled in a frame", "zeromq", 5000, say("\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48) +
			"\x04\x1a\x05READY\x0bSocket-Type\x00\x00\x00\x04PUSH\x02\x00\x00\x00\x00\x00\x00\xff\xff" + almost)},
	}
}

func say(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) } // the gateway may hang up
}

func openSocket(then string) func(net.Conn) {
	return func(conn net.Conn) {
		say("GET /v1/ws HTTP/1.1\r\nHost: bench\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")(conn)
		_, _ = conn.Read(make([]byte, 512))
		say(then)(conn)
	}
}

// stallStreams opens 250 HTTP/2 streams, each with a large header and an unfinished body.
func stallStreams(padding, path, contentType, body string) func(net.Conn) {
	const frameSize = 16 << 10
	var block bytes.Buffer
	fields := hpack.NewEncoder(&block)
	for _, field := range [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":authority", "bench"}, {":path", path}, {"content-type", contentType}, {"padding", padding},
	} {
		_ = fields.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}) // to memory
	}
	return func(conn net.Conn) {
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		say(http2.ClientPreface)(conn)
		frames := http2.NewFramer(conn, nil)
		err := frames.WriteSettings()
		for id := uint32(1); id < 500 && err == nil; id += 2 {
			err = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: id})
			for rest := block.Bytes(); len(rest) > 0 && err == nil; rest = rest[min(len(rest), frameSize):] {
				err = frames.WriteContinuation(id, len(rest) <= frameSize, rest[:min(len(rest), frameSize)])
			}
			for rest := []byte(body); len(rest) > 0 && err == nil; rest = rest[min(len(rest), frameSize):] {
				err = frames.WriteData(id, false, rest[:min(len(rest), frameSize)])
			}
		}
	}
}

func runReceiveMemory(b *bench) (rows []row) {
	for _, c := range crowds() {
		got := b.alternate(func() figures { return b.endure(c) })[0]
		rows = append(rows, row{what: c.what + ", MiB", ours: got[memory], target: atMost(256)},
			row{what: "The slowest honest ack meanwhile, seconds", ours: got[delay], target: atMost(5)})
	}
	full := b.alternate(b.fillHub)[0]
	return append(rows, row{what: "300 sites with a backlog at a hub whose buffer is full, MiB", ours: full[memory], target: atMost(256)})
}

// fillHub has sites send until a hub that cannot deliver takes no more.
func (b *bench) fillHub() (f figures) {
	issue, addr, ctx := b.newCA(), harness.Addr(b), b.context()
	hub := harness.StartSluice(b, fmt.Sprintf(`
site: hub
buffer: {max_size: 32MiB}
ingress: {sites: {type: link, listen: %q, %s}}
egress: {core: {%s}}
routes:
%s`, addr, tlsKey(issue("hub", "127.0.0.1")), b.absentKafka(), everything))
	conns := b.linkSites(ctx, 300, issue, addr, link.QUIC)
	for i, c := range conns {
		go sendBacklog(ctx, c, uint64(i+1))
	}
	for before, sent := int64(-1), int64(0); sent > before; {
		time.Sleep(b.duration)
		before, sent = sent, 0
		for _, c := range conns {
			b.must(c.Err())
			sent += c.Stats().BytesOut >> 12 // Pings do not count.
		}
	}
	f[memory] = b.peakMiB(hub.Process)
	return f
}

// sendBacklog sends full batches of random payloads until ctx or the link ends.
func sendBacklog(ctx context.Context, c *link.Conn, run uint64) {
	batch, payloads := link.Batch{Run: run, Items: make([]link.Item, 256)}, make([]byte, 256<<10)
	for {
		_, _ = rand.Read(payloads) // cannot fail
		for i := range batch.Items {
			batch.End++
			batch.Items[i] = link.Item{Place: batch.End, Message: message.Message{
				ID: message.ID{Run: run, Lane: message.Normal, Seq: batch.End}, Site: c.Site, QoS: 1,
				Topic: "telemetry/device/data", Payload: payloads[i<<10:][:1<<10],
			}}
		}
		if _, err := c.Send(ctx, message.Normal, &batch); err != nil {
			return
		}
	}
}

func (b *bench) endure(c crowd) (f figures) {
	addrs, config := map[string]string{}, "ingress:\n"
	for _, protocol := range []string{"mqtt", "http", c.listener} {
		if addrs[protocol] == "" {
			addrs[protocol] = harness.Addr(b)
			config += fmt.Sprintf("  %s: {type: %[1]s, listen: %q}\n", protocol, addrs[protocol])
		}
	}
	s := harness.StartSluice(b, config+fmt.Sprintf("egress: {core: {%s}}\nroutes:\n%s", b.absentKafka(), everything))
	ctx := b.context()
	publish := b.honestClient(ctx, addrs["mqtt"], addrs["http"])

	var sending sync.WaitGroup
	for range c.peers {
		conn := b.dial(ctx, addrs[c.listener])
		sending.Go(func() { c.send(conn) })
	}
	sent, done := context.WithTimeout(ctx, harness.Patience)
	defer done()
	go func() {
		sending.Wait()
		time.AfterFunc(3*b.duration, done)
	}()
	for sent.Err() == nil {
		f[delay] = max(f[delay], publish(payloadSize), publish(32<<10))
		time.Sleep(20 * time.Millisecond)
	}
	f[memory] = b.peakMiB(s.Process)
	return f
}

func (b *bench) dial(ctx context.Context, addr string) net.Conn {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	b.must(err)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn
}

// honestClient returns a function that publishes over each protocol, and gives the
// seconds that the slower ack took.
func (b *bench) honestClient(ctx context.Context, mqttAddr, httpAddr string) func(size int) float64 {
	const topic = "telemetry/honest/data"
	conn := b.dial(ctx, mqttAddr)
	reader := mqtt.NewReader(conn, mqtt.MaxPacket)
	ask := func(packet []byte, want mqtt.Type) {
		b.must(conn.SetDeadline(time.Now().Add(harness.Patience)))
		_, err := conn.Write(packet)
		b.must(err)
		answer, err := reader.Read()
		b.must(err)
		if answer.Type() != want {
			b.Fatalf("the honest client got %v", answer.Type())
		}
	}
	ask((&mqtt.Connect{Version: mqtt.V311, CleanStart: true}).Append(nil), mqtt.CONNACK)
	web := http.Client{Transport: new(http.Transport), Timeout: harness.Patience}
	return func(size int) float64 {
		payload, began := make([]byte, size), time.Now()
		ask((&mqtt.Publish{ID: 1, Message: message.Message{Topic: topic, QoS: 1, Payload: payload}}).Append(nil, mqtt.V311), mqtt.PUBACK)
		between := time.Now()
		answer, err := web.Post("http://"+httpAddr+"/v1/publish/"+topic, "text/plain", bytes.NewReader(payload))
		b.must(err)
		text, _ := io.ReadAll(answer.Body)
		b.must(answer.Body.Close())
		if answer.StatusCode != http.StatusAccepted {
			b.Fatalf("the honest client got %s: %s", answer.Status, text)
		}
		return max(between.Sub(began), time.Since(between)).Seconds()
	}
}
