package rabbitmq

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/config"
)

// blockedBroker lets one client in, and then reads nothing. It closes beaten after a number of
// heartbeats, and falls silent.
func blockedBroker(t *testing.T, beats int, beaten chan<- struct{}) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		send := func(kind, channel byte, body string) {
			_, _ = conn.Write(append([]byte{kind, 0, channel, 0, 0, 0, byte(len(body))}, body+"\xce"...))
		}
		skip := func() {
			var head [7]byte
			_, _ = io.ReadFull(conn, head[:])
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head[3:]))+1)
		}
		_, _ = io.CopyN(io.Discard, conn, 8)
		send(1, 0, "\x00\x0a\x00\x0a\x00\x09\x00\x00\x00\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US") // connection.start
		skip()
		send(1, 0, "\x00\x0a\x00\x1e\x00\x01\x00\x02\x00\x00\x00\x01") // connection.tune, with a heartbeat of 1 s
		skip()
		skip()
		send(1, 0, "\x00\x0a\x00\x29\x00") // connection.open-ok
		skip()
		send(1, 1, "\x00\x14\x00\x0b\x00\x00\x00\x00") // channel.open-ok
		for tick := time.Tick(100 * time.Millisecond); beats > 0; beats-- {
			<-tick
			send(8, 0, "")
		}
		close(beaten)
		<-t.Context().Done()
	}()
	return listener.Addr().String()
}

func TestAWriteWaitsForAsLongAsTheBrokerIsHeard(t *testing.T) {
	beaten := make(chan struct{})
	broker := Broker{URL: config.Secret("amqp://u:p@" + blockedBroker(t, 35, beaten))}
	conn, err := broker.Dial(t.Context(), "test")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	flush := conn.Gather()
	err = conn.Publish("", "q", true, false, amqp.Publishing{Body: make([]byte, 64<<20)})
	flush()
	select {
	case <-beaten:
		if err == nil {
			t.Error("the write ended well, though nothing read it")
		}
	default:
		t.Errorf("it hung up while heartbeats came: %v", err)
	}
}
