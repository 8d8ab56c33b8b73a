package mqtt

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// fill publishes until the lane pushes back, and returns the id that is not acknowledged.
func (c *client) fill() uint16 {
	for id := uint16(1); ; id++ {
		c.send(publish(id, 1, "up/big", strings.Repeat("x", 100<<10)))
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
					c.send(publish(id+1, 1, "up/a", strings.Repeat("x", maxHeldHeard+1)))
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

func retain(p *mqtt.Publish) *mqtt.Publish {
	p.Message.Retain = true
	return p
}

func TestQoS0ReachesSubscribersPastAFullLane(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		screen := s.connect(mqtt.Connect{Version: mqtt.V5})
		screen.subscribe(0, mqtt.Subscription{Filter: "up/temp"})
		sensor := s.connect(mqtt.Connect{Version: mqtt.V5})
		id := sensor.fill()

		// One that hangs up at once, and then one whose connection is pushed back.
		brief := s.connect(mqtt.Connect{Version: mqtt.V5})
		brief.send(publish(0, 0, "up/temp", "1"), publish(1, 1, "up/a", "never acknowledged"), publish(0, 0, "up/temp", "2"))
		must(t, brief.Close())
		screen.wantMessage("1")
		screen.wantMessage("2")
		aliased := publish(0, 0, "up/temp", "3")
		aliased.Alias = 1
		sensor.send(aliased, publish(id+1, 1, "up/a", "waits"), &mqtt.Publish{Alias: 1, Message: message.Message{Payload: []byte("4")}})
		screen.wantMessage("3")
		screen.wantMessage("4")
		want(t, "routed copies lost", s.Input.Stats().Shed, 4)

		want(t, "stored while full", len(s.DrainPayloads()), int(id-1))
		sensor.wantAck(mqtt.PUBACK, id)
		sensor.wantAck(mqtt.PUBACK, id+1)
		sensor.send(publish(0, 0, "up/temp", "5"), publish(id+2, 1, "up/a", "last"))
		screen.wantMessage("5")
		sensor.wantAck(mqtt.PUBACK, id+2)
		want(t, "stored once there is room", s.DrainPayloads()[1:], []string{"waits", "5", "last"})
	})
}

func TestQoS0WaitsForAFullLaneIfNobodySubscribes(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		id := c.fill()
		c.send(publish(0, 0, "up/a", "behind"), publish(id+1, 1, "up/a", "last"))
		other := s.connect(mqtt.Connect{Version: mqtt.V5})
		other.send(publish(0, 0, "up/a", "alone"), publish(1, 1, "up/a", "last"))
		c.wantQuiet(time.Hour)
		stored := s.DrainPayloads()
		c.wantAck(mqtt.PUBACK, id)
		c.wantAck(mqtt.PUBACK, id+1)
		other.wantAck(mqtt.PUBACK, 1)
		want(t, "stored", len(stored)+len(s.DrainPayloads()), int(id)+4)
	})
}

func TestASubscribeSeesTheRetainedValueBeforeIt(t *testing.T) {
	subscribe := func(filter string) packet {
		return &mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter}}}
	}
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true})
		c.send(retain(publish(0, 0, "a", "set")), subscribe("a"))
		c.next(mqtt.SUBACK)
		want(t, "retain flag", c.wantMessage("set").Message.Retain, true)
		cleared := s.connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true})
		cleared.send(retain(publish(0, 0, "a", "")), subscribe("a"))
		cleared.next(mqtt.SUBACK)
		cleared.wantQuiet(time.Minute)

		// While the connection is pushed back, only a SUBSCRIBE that matches waits.
		id := cleared.fill()
		cleared.send(retain(publish(id+1, 1, "state", "old")), retain(publish(0, 0, "state", "new")), subscribe("commands"), subscribe("state"))
		cleared.next(mqtt.SUBACK)
		cleared.wantQuiet(time.Minute)
		s.Drain()
		for f := range cleared.frames {
			if f.Type() == mqtt.PUBLISH {
				var p mqtt.Publish
				must(t, p.Decode(f, mqtt.V311))
				want(t, "value and flag", []any{string(p.Message.Payload), p.Message.Retain}, []any{"new", true})
				break
			}
		}
	})
}

// echo publishes to its own subscription without waiting, and acknowledges what it is sent
// only after all that. It returns how many of its messages were acknowledged.
func (c *client) echo(messages, size int) (acknowledged int) {
	c.subscribe(0, mqtt.Subscription{Filter: "self", QoS: 1})
	for i := range messages {
		c.send(publish(uint16(i+1), 1, "self", strings.Repeat("x", size)))
	}
	for f := range c.frames {
		var p mqtt.Publish
		if f.Type() == mqtt.PUBLISH && p.Decode(f, c.version) == nil {
			_, _ = c.Write(mqtt.Ack{Type: mqtt.PUBACK, ID: p.ID}.Append(nil, c.version)) // it may have been disconnected
		} else if f.Type() == mqtt.PUBACK {
			acknowledged++
			want(c.t, "id", int(f.Body[0])<<8|int(f.Body[1]), acknowledged)
		}
		if acknowledged == messages {
			break
		}
	}
	return acknowledged
}

func TestAClientThatIsPushedBackDoesNotWaitForItself(t *testing.T) {
	for messages, all := range map[int]bool{300: true, 1500: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, Config{}, buffer.Config{MaxSize: 4 << 20})
			c, start := s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a"}), time.Now()
			acknowledged := c.echo(messages, 20_000)
			if acknowledged < 300 || acknowledged == messages != all || time.Since(start) > time.Hour {
				t.Fatalf("%d of %d were acknowledged, after %v", acknowledged, messages, time.Since(start))
			}
		})
	}
}

func TestAWillReachesSubscribersPastAFullLaneAndTheRoutesLater(t *testing.T) {
	for qos := range byte(2) {
		simulate(t, Config{}, func(t *testing.T, s *site) {
			screen := s.connect(mqtt.Connect{Version: mqtt.V5})
			screen.subscribe(0, mqtt.Subscription{Filter: "up/state"})
			c := s.connect(mqtt.Connect{Version: mqtt.V5, Will: &message.Message{Topic: "up/state", Payload: []byte("gone"), QoS: qos}})
			id := c.fill()
			must(t, c.Close())
			screen.wantMessage("gone")
			want(t, "stored while full", len(s.DrainPayloads()), int(id-1))
			screen.wantQuiet(time.Minute)
			want(t, "stored once there is room", s.DrainPayloads(), []string{"gone"})
		})
	}
}
