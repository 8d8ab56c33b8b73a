package mqtt

import (
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// plainBroker speaks only 3.1.1, knows no bridge mark, and never answers a ping.
// It reports the protocol level of each CONNECT.
func plainBroker(t *testing.T) (addr string, levels chan byte) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	levels = make(chan byte, 8)
	serve := func(conn net.Conn) {
		defer conn.Close()
		r := NewReader(conn, DefaultMaxPacket)
		for f, err := r.Read(); err == nil; f, err = r.Read() {
			var sub Subscribe
			if f.Type() == CONNECT {
				levels <- f.Body[6]
				if f.Body[6] != byte(V311) {
					_, _ = conn.Write([]byte{0x20, 2, 0, 1})
					return
				}
				_, _ = conn.Write([]byte{0x20, 2, 0, 0})
			} else if f.Type() == SUBSCRIBE && sub.Decode(f, V311) == nil {
				_, _ = conn.Write([]byte{0x90, 3, byte(sub.ID >> 8), byte(sub.ID), 1})
			}
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go serve(conn)
		}
	}()
	return l.Addr().String(), levels
}

func TestBridgeFallsBackToPlain311AndNoticesSilence(t *testing.T) {
	addr, levels := plainBroker(t)
	b, err := NewBridge(BridgeConfig{Address: []string{addr}, Subscribe: []string{"#"}, KeepAlive: 2 * time.Second}, "site", "old")
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	c, err := b.Client(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got := []byte{<-levels, <-levels, <-levels}; !slices.Equal(got, []byte{5, 0x84, 4}) || !c.getsEchoes() {
		t.Fatalf("tried %x", got)
	}
	ticket, err := c.Publish(t.Context(), &message.Message{Topic: "t", QoS: 1})
	if err == nil {
		err = ticket.Wait(t.Context())
	}
	if err == nil || !strings.Contains(err.Error(), "silent for 3s") {
		t.Fatal(err)
	}
}

func TestAnEchoIsTakenOnceAndNotAwaitedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var e echoes
		m := &message.Message{Topic: "a", Payload: []byte("bc")}
		e.expect(m)
		<-time.After(echoPatience)
		got := []bool{e.take(&message.Message{Topic: "ab", Payload: []byte("c")}), e.take(m), e.take(m)}
		e.expect(m)
		<-time.After(2 * echoPatience)
		if got = append(got, e.take(m)); !slices.Equal(got, []bool{false, true, false, false}) {
			t.Fatal(got)
		}
	})
}

func TestWhatAFilterWithAPrefixBringsIsWanted(t *testing.T) {
	for _, filter := range []string{"cmd/#", "$share/g/cmd/#", "$queue/cmd/#", "$exclusive/cmd/#"} {
		b := &Bridge{cfg: BridgeConfig{Subscribe: []string{filter}}}
		if !b.wants("cmd/1", true) || b.wants("other/1", true) {
			t.Errorf("%s does not bring just its own topics", filter)
		}
	}
	if b := (&Bridge{cfg: BridgeConfig{Subscribe: []string{"$queue/#"}}}); !b.wants("$queue/1", true) {
		t.Error("a broker to which $queue is an ordinary level has its messages dropped")
	}
}
