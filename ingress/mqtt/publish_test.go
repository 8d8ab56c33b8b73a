package mqtt

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/wire/mqtt"
)

var versions = []mqtt.Version{mqtt.V31, mqtt.V311, mqtt.V5}

// numbered returns n messages for the egress, and their payloads.
func numbered(n int, qos byte) (packets []packet, payloads []string) {
	for i := 1; i <= n; i++ {
		packets, payloads = append(packets, publish(uint16(i), qos, "up/a", strconv.Itoa(i))), append(payloads, strconv.Itoa(i))
	}
	return packets, payloads
}

func TestWhatIsAcknowledgedSurvivesAPowerCut(t *testing.T) {
	for _, v := range versions {
		simulate(t, Config{}, func(t *testing.T, s *site) {
			c := s.connect(mqtt.Connect{Version: v, ClientID: "a", CleanStart: true})
			packets, payloads := numbered(100, 1)
			start := time.Now()
			for _, p := range packets {
				c.send(p)
			}
			want(t, "time spent sending, which must not wait for syncs", time.Since(start), 0)
			for i := range packets {
				c.wantAck(mqtt.PUBACK, uint16(i+1))
			}
			s.CutPower()
			want(t, "stored", s.DrainPayloads(), payloads)
		})
	}
}

func TestUnacknowledgedWorkIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSite(t, Config{}, buffer.Config{SyncInterval: time.Second}).connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true})
		c.send(publish(1, 1, "up/a", "starts the wait for the next sync"))
		c.wantAck(mqtt.PUBACK, 1)
		packets, _ := numbered(1000, 1)
		var burst []byte
		for _, p := range packets {
			burst = p.Append(burst, c.version)
		}
		must(t, c.SetWriteDeadline(time.Now().Add(time.Millisecond)))
		for sent := 0; ; sent += len(packets) {
			if _, err := c.Write(burst); err != nil {
				break
			} else if sent > maxOwed/4+len(packets) {
				t.Fatalf("it has read %d messages that it cannot acknowledge yet", sent)
			}
		}
		_ = c.Close()
	})
}

func TestAMessageOverAQuotaIsNotAcknowledged(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		c.send(publish(1, 1, "$queue/only", "x"))
		c.wantAck(mqtt.PUBACK, 1)
		synctest.Wait()
		c.send(publish(2, 2, "$queue/another", "x"), publish(2, 2, "$queue/another", "x"))
		for range 2 {
			var ack mqtt.Ack
			must(t, ack.Decode(c.next(mqtt.PUBREC), c.version))
			want(t, "reason", ack.Reason, mqtt.QuotaExceeded)
		}
		c = s.connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true})
		c.send(publish(1, 1, "$queue/another", "x"))
		c.wantEnd(mqtt.QuotaExceeded)
	})
}

func TestAFailedSyncIsNotAcknowledged(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		s.Disk.Inject(func(op, _ string) simdisk.Fault {
			if op == "sync" {
				return simdisk.IOError
			}
			return simdisk.None
		})
		c.send(publish(1, 1, "up/a", "x"))
		for f := range c.frames {
			want(t, "packet", f.Type(), mqtt.DISCONNECT)
		}
	})
}

func TestStoppingSendsTheAcksThatAreOwed(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		c.send(publish(1, 1, "up/a", "1"))
		c.wantAck(mqtt.PUBACK, 1)
		c.send(publish(2, 1, "up/a", "2"))
		c.wantQuiet(time.Millisecond)
		s.Stop()
		c.wantAck(mqtt.PUBACK, 2)
		c.wantEnd(mqtt.ServerShuttingDown)
	})
}

// TestQoS2IsOnceWhereverItIsCut has 20 exchanges in flight. The client takes no
// notice of the packets that the cut loses, and resumes as the protocol says.
func TestQoS2IsOnceWhereverItIsCut(t *testing.T) {
	const n = 20
	cuts := map[string]func(*site, *client){
		"dropped connection": func(_ *site, c *client) { _ = c.Close() },
		"kill":               func(s *site, _ *client) { s.Disk.Kill(); s.Stop(); s.Start() },
		"power cut":          func(s *site, _ *client) { s.CutPower() },
	}
	for name, cut := range cuts {
		for step, after := range []string{"PUBLISH", "PUBREC", "PUBREL", "PUBCOMP"} {
			for _, v := range versions[1:] {
				t.Run(fmt.Sprintf("%s after %s in %v", name, after, v), func(t *testing.T) {
					simulate(t, Config{}, func(t *testing.T, s *site) {
						connect := mqtt.Connect{Version: v, ClientID: "a", SessionExpiry: 3600}
						c := s.connect(connect)
						packets, payloads := numbered(n, 2)
						acks := func(typ mqtt.Type) {
							for id := range uint16(n) {
								c.wantAck(typ, id+1)
							}
						}
						steps := []func(){
							func() { c.send(packets...) },
							func() { acks(mqtt.PUBREC) },
							func() {
								for id := range uint16(n) {
									c.send(mqtt.Ack{Type: mqtt.PUBREL, ID: id + 1})
								}
							},
							func() { acks(mqtt.PUBCOMP) },
						}
						run := func(steps []func()) {
							for _, step := range steps {
								step()
							}
						}
						run(steps[:step+1])
						cut(s, c)
						c = s.connect(connect)
						want(t, "session present", c.connack.SessionPresent, true)
						run(steps[step&^1:])
						// The same ids and the same content, once released, are new messages.
						s.CutPower()
						c = s.connect(connect)
						run(steps)
						want(t, "stored", s.DrainPayloads(), append(payloads, payloads...))
					})
				})
			}
		}
	}
}

func TestAnOpenPacketIDSwallowsOnlyItsOwnMessage(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a"})
		for _, payload := range []string{"first", "first", "second"} {
			c.send(publish(7, 2, "up/a", payload))
			c.wantAck(mqtt.PUBREC, 7)
		}
		want(t, "stored", s.DrainPayloads(), []string{"first", "second"})

		keys := func() (n int) {
			synctest.Wait() // an ended session's keys are deleted behind the commit that ends it
			must(t, s.Input.Latest().Wait(t.Context()))
			must(t, s.Input.Scan("", func(key string, _ []byte) error {
				if strings.Contains(key, "qos2/") {
					n++
				}
				return nil
			}))
			return n
		}
		want(t, "open exchanges on disk", keys(), 1)
		c = s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a", CleanStart: true})
		c.send(publish(7, 2, "up/a", "second"))
		c.wantAck(mqtt.PUBREC, 7)
		want(t, "stored in a new session", s.DrainPayloads(), []string{"second"})
		want(t, "open exchanges on disk once the session has ended", keys(), 0)
	})
}

// rounds returns a function that publishes n messages in one write and reads their acks.
func rounds(t testing.TB, addr string, v mqtt.Version, n int) func() {
	nc, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = nc.Close() })
	_, err = nc.Write((&mqtt.Connect{Version: v, CleanStart: true}).Append(nil))
	must(t, err)
	_, err = mqtt.NewReader(nc, mqtt.MaxPacket).Read()
	must(t, err)
	var packets []byte
	for i := range n {
		p := publish(uint16(i+1), 1, "up/plant/pump-7", string(make([]byte, 256)))
		p.Message.AddHeader("unit", "bar")
		packets = p.Append(packets, v)
	}
	acks := make([]byte, 4*n)
	return func() {
		_, err := nc.Write(packets)
		if err == nil {
			_, err = io.ReadFull(nc, acks)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func TestAMessageCostsNoAllocation(t *testing.T) {
	for _, v := range versions {
		addr := newSite(t, Config{}, buffer.Config{}).listen()
		// A commit allocates a little, whatever it holds, and under the race detector
		// pools forget at random. One allocation for each message would give n.
		const n = 1000
		if allocs := testing.AllocsPerRun(20, rounds(t, addr, v, n)); allocs > n/4 {
			t.Errorf("version %v: %v allocations for %d messages", v, allocs, n)
		}
	}
}

func TestUnreleasedMessagesCannotFillTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, Config{Protocol: Protocol{ReceiveMaximum: 10}}, buffer.Config{MaxSize: buffer.MinSize})
		connect := mqtt.Connect{Version: mqtt.V311, ClientID: "a"}
		c, id := s.connect(connect), uint16(1)
		for ; s.Input.Room(); id++ {
			c.send(publish(id, 2, "unrouted", ""))
			c.wantAck(mqtt.PUBREC, id)
		}
		c.send(publish(id, 2, "unrouted", ""))
		c.wantEnd(mqtt.QuotaExceeded)

		c = s.connect(connect)
		for released := uint16(1); released < id; released++ {
			c.send(mqtt.Ack{Type: mqtt.PUBREL, ID: released})
			c.wantAck(mqtt.PUBCOMP, released)
		}
		c.send(publish(id, 2, "unrouted", ""))
		c.wantAck(mqtt.PUBREC, id)
	})
}
