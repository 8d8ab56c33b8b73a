package contract

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

// startTakingCommands starts a gateway that logs what comes from the broker on the topic.
func (t *trial) startTakingCommands(topic string, f fault) {
	t.egresses, t.routes = "  archive: {type: log}", `  - {name: commands, from: [core], match: "#", to: [{egress: archive}]}`
	t.startSluice(startLine(t, mqttPackets, f).reroute(t.settings) + fmt.Sprintf(", subscribe: [%s]", topic))
	t.sluice.WaitStatus("ingress.core.details.connected", true)
}

func (t *trial) expectCommands(want ...string) {
	t.Helper()
	var got []string
	harness.Eventually(t, "the last command", func() bool {
		got = strings.Fields(t.sluice.Run("tail", "--from", "start", "--format", "payload"))
		return slices.Contains(got, want[len(want)-1])
	})
	if !slices.Equal(got, want) {
		t.Errorf("the commands are %q, not %q", got, want)
	}
}

func isPuback(request []byte) bool {
	f, _, _, _ := mqtt.Cut(request, mqtt.MaxPacket)
	return f.Type() == mqtt.PUBACK
}

// The broker reads nothing behind a denied message, and hangs up once two commands have crossed
// it. At the retry, its answer is lost too.
func aDeniedTopicRepeatsNoCommand(t *trial) {
	var denying atomic.Pointer[call]
	var tries, unread, deniedID atomic.Int64
	t.startTakingCommands("orders", func(c *call, request []byte) []byte {
		if p, ok := publishIn(request); ok && p.Message.Topic == "denied" && tries.Load() < 2 {
			deniedID.Store(int64(p.ID))
			denying.Store(c)
			tries.Add(1)
		}
		if denying.Load() != c {
			return request
		}
		if isPuback(request) && unread.Add(1)%2 == 0 {
			if tries.Load() == 1 {
				c.answer(mqtt.Ack{Type: mqtt.PUBACK, ID: uint16(deniedID.Load()), Reason: mqtt.NotAuthorized}.Append(nil, mqtt.V5))
			}
			c.hangUp()
		}
		return nil
	})
	t.post("to/denied", "parked")
	for try := range int64(2) {
		harness.Eventually(t, "a try of the denied topic", func() bool { return tries.Load() > try })
		harness.Publish(t, t.addrs[0], "orders", "toggle", "toggle")
	}
	t.drain()
	harness.Publish(t, t.addrs[0], "orders", "last")
	t.expectCommands("toggle", "toggle", "toggle", "toggle", "last")
}

// The broker reads an ack, and gives its packet id to a second command that says the same. That
// is lost with the connection, and so comes only as a resend.
func aNewCommandThatLooksLikeAResendIsTaken(t *trial) {
	var acks atomic.Int64
	toggle := mqtt.Publish{ID: 777, Message: message.Message{Topic: "switches", Payload: []byte("toggle"), QoS: 1}}
	t.startTakingCommands("switches", func(c *call, request []byte) []byte {
		if p, ok := publishIn(request); ok && (acks.Load() == 0 || string(p.Message.Payload) == "second") {
			again := toggle
			again.Dup = acks.Load() > 0
			c.answer(again.Append(nil, mqtt.V5))
		}
		if isPuback(request) && acks.Load() == 0 {
			c.hangUp()
			acks.Add(1)
		}
		return request
	})
	t.publish("first", "")
	harness.Eventually(t, "the first ack", func() bool { return acks.Load() > 0 })
	t.drain()
	t.publish("second", "")
	t.drain()
	harness.Publish(t, t.addrs[0], "switches", "last")
	t.expectCommands("toggle", "toggle", "last")
}
