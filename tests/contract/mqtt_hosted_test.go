package contract

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

// These cases put a line before Mosquitto, and have it behave as a hosted broker says it does.

// AWS IoT Core takes 100 publishes a second from a connection, and discards the rest unanswered.
func theBridgeSlowsToABrokerThatDropsAboveARate(t *trial) (check func()) {
	const n, perSecond = 500, 100
	t.startSluice(t.login[0])
	var payloads []string
	for i := range n {
		payloads = append(payloads, fmt.Sprint(i))
	}
	harness.Publish(t, t.mqtt, "in/one", payloads...)

	var mu sync.Mutex
	var taken []time.Time
	l := startLine(t, mqttPackets, func(c *call, request []byte) []byte {
		if _, ok := publishIn(request); !ok {
			return request
		}
		mu.Lock()
		defer mu.Unlock()
		if len(taken) >= perSecond && time.Since(taken[len(taken)-perSecond]) < time.Second {
			c.line.struck.Add(1)
			return nil
		}
		taken = append(taken, time.Now())
		return request
	})
	t.reconfigure(l.reroute(t.settings))
	return func() {
		t.expect(payloads...)
		// At its own speed the bridge would lose one in every hundred.
		if dropped := l.struck.Load(); dropped > 3 {
			t.Errorf("the broker dropped %d messages", dropped)
		}
	}
}

// HiveMQ ends the connection on a publish that is not authorized, and its extensions can give any
// code in an ack.
var mqttDenials = map[string]func(mqtt.Publish) []byte{
	"disconnected": func(mqtt.Publish) []byte { return (&mqtt.Disconnect{Reason: mqtt.NotAuthorized}).Append(nil, mqtt.V5) },
	"intercepted": func(p mqtt.Publish) []byte {
		return mqtt.Ack{Type: mqtt.PUBACK, ID: p.ID, Reason: mqtt.ImplementationError}.Append(nil, mqtt.V5)
	},
}

func aTopicThatTheBrokerDeniesIsParked(t *trial, denial func(mqtt.Publish) []byte) {
	t.startBehind(mqttPackets, func(c *call, request []byte) []byte {
		if p, ok := publishIn(request); ok && strings.HasSuffix(p.Message.Topic, "denied") {
			c.answer(denial(p))
			return nil
		}
		return request
	})
	t.expectOthersToFlowPast("contract/denied")
}

// AWS IoT Core takes eight filters in a SUBSCRIBE.
func theBridgeSubscribesInPacketsThatAWSTakes(t *trial) {
	var filters atomic.Int64
	l := startLine(t, mqttPackets, func(c *call, request []byte) []byte {
		var sub mqtt.Subscribe
		if f, _, _, _ := mqtt.Cut(request, mqtt.MaxPacket); f.Type() != mqtt.SUBSCRIBE || sub.Decode(f, mqtt.V5) != nil {
			return request
		}
		if len(sub.Subscriptions) > 8 {
			c.hangUp()
		}
		filters.Add(int64(len(sub.Subscriptions)))
		return request
	})
	t.startSluice(l.reroute(t.settings) + ", subscribe: [a, b, c, d, e, f, g, h, i, j]")
	t.sluice.WaitStatus("ingress.core.details.connected", true)
	if n := filters.Load(); n != 10 {
		t.Errorf("it asked for %d filters", n)
	}
}
