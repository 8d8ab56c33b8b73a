package mqtt

import (
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// fill publishes until the lane pushes back, and returns the id that is not acknowledged.
func (c *client) fill() uint16 {
	for id := uint16(1); ; id++ {
		c.send(publish(id, 1, "up/big", strings.Repeat("x", 1<<20)))
		select {
		case <-c.frames:
		case <-time.After(3 * time.Second):
			return id
		}
	}
}

func TestPushBackHoldsOnlyWhatNeedsRoom(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		sensor := s.connect(mqtt.Connect{Version: mqtt.V5, ClientID: "sensor", KeepAlive: 10, ReceiveMaximum: 1})
		id := sensor.fill()
		sensor.send(publish(id+1, 2, "up/a", "behind"))
		sensor.wantQuiet(time.Hour) // far beyond its keep-alive
		sensor.write(mqtt.AppendPing(nil, mqtt.PINGREQ))
		sensor.next(mqtt.PINGRESP)

		sensor.subscribe(0, mqtt.Subscription{Filter: "local/#", QoS: 1})
		panel := s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "panel"})
		for i := range uint16(3) {
			panel.send(publish(i+1, 1, "local/valve", "open"))
			panel.wantAck(mqtt.PUBACK, i+1)
			sensor.send(mqtt.Ack{Type: mqtt.PUBACK, ID: sensor.wantMessage("open").ID})
		}

		want(t, "stored while full", len(s.DrainPayloads()), int(id-1))
		sensor.wantAck(mqtt.PUBACK, id)
		sensor.wantAck(mqtt.PUBREC, id+1)
		sensor.send(publish(id+2, 1, "up/a", "after"))
		sensor.wantAck(mqtt.PUBACK, id+2)
		want(t, "stored once there is room", s.DrainPayloads()[1:], []string{"behind", "after"})
		sensor.wantEnd(mqtt.KeepAliveTimeout)
	})
}

func TestOneReadCannotSwellPastTheBuffersLimit(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		packets := []packet{&mqtt.Publish{Alias: 1, Message: message.Message{Topic: "up/" + strings.Repeat("x", 60_000)}}}
		for id := range uint16(500) {
			packets = append(packets, &mqtt.Publish{ID: id + 1, Alias: 1, Message: message.Message{QoS: 1}})
		}
		c.send(packets...)
		for stored := 0; stored < len(packets); {
			time.Sleep(time.Minute)
			n := len(s.DrainPayloads())
			if stored += n; n == 0 || n*60_000 > smallBuffer {
				t.Fatalf("the buffer held %d messages", n)
			}
		}
		for id := range uint16(500) {
			c.wantAck(mqtt.PUBACK, id+1)
		}
	})
}

func TestAConnectionThatIsPushedBackCanStillEnd(t *testing.T) {
	for _, unread := range []bool{false, true} {
		for _, takeover := range []bool{false, true} {
			simulate(t, Config{}, func(t *testing.T, s *site) {
				watcher := s.connect(mqtt.Connect{Version: mqtt.V5})
				watcher.subscribe(0, mqtt.Subscription{Filter: "gone"})
				c := s.connect(mqtt.Connect{
					Version: mqtt.V311, ClientID: "a", KeepAlive: 10, Will: &message.Message{Topic: "gone", Payload: []byte("a")},
				})
				if id := c.fill(); unread {
					c.send(publish(id+1, 1, "up/a", strings.Repeat("x", 2*maxHeld)))
					for range 100 {
						c.next(mqtt.PINGRESP) // in place of answers to pings that cannot be read
					}
				}
				if takeover {
					want(t, "reason", s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a"}).connack.Reason, mqtt.Success)
				} else {
					_ = c.Close()
				}
				watcher.wantMessage("a")
			})
		}
	}
}
