package mqtt

import (
	"os"
	"path/filepath"
	"testing"

	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

func (s *site) guard(acl string) {
	file := filepath.Join(s.t.TempDir(), "acl")
	must(s.t, os.WriteFile(file, []byte(acl), 0o600))
	must(s.t, s.Input.Guard(&ingress.Endpoint{Anonymous: true, Auth: &access.Config{ACL: config.Path(file)}}))
}

func TestAnOldClientIsClosedForARefusedMessageButNotForABridgesState(t *testing.T) {
	simulate(t, Config{Protocol: Protocol{MaxPayload: 4}}, func(t *testing.T, s *site) {
		s.guard("topic up/#")
		for _, refused := range []*mqtt.Publish{publish(3, 1, "secret", "x"), publish(3, 1, "up/x", "large")} {
			c := s.connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true, Bridge: true})
			c.send(publish(1, 1, "$SYS/broker/connection/far/state", "1"), publish(2, 1, "up/x", "fits"), refused)
			c.wantAck(mqtt.PUBACK, 1)
			c.wantAck(mqtt.PUBACK, 2)
			c.wantEnd(mqtt.Success)
			want(t, "stored", s.DrainPayloads(), []string{"fits"})
		}
	})
}

func TestAListenersTermsAreToldAndKept(t *testing.T) {
	simulate(t, Config{Protocol: Protocol{RefuseRetained: true, MaxQoS: new(1), ClientIDPrefix: "plc-"}}, func(t *testing.T, s *site) {
		for reason, p := range map[mqtt.Reason]mqtt.Connect{
			mqtt.NotAuthorized:      {ClientID: "laptop"},
			mqtt.RetainNotSupported: {ClientID: "plc-1", Will: &message.Message{Topic: "t", Retain: true}},
			mqtt.QoSNotSupported:    {ClientID: "plc-1", Will: &message.Message{Topic: "t", QoS: 2}},
		} {
			p.Version = mqtt.V5
			want(t, "refusal", s.connect(p).connack.Reason, reason)
		}
		c := s.connect(mqtt.Connect{Version: mqtt.V5, ClientID: "plc-1"})
		want(t, "terms", []any{c.connack.NoRetain, c.connack.MaxQoS}, []any{true, new(byte(1))})
		c.send(&mqtt.Publish{Message: message.Message{Topic: "t", Retain: true}})
		c.wantEnd(mqtt.RetainNotSupported)
	})
}

func TestRoutesAndTheACLSeeTheMountPoint(t *testing.T) {
	simulate(t, Config{Protocol: Protocol{MountPoint: "up/"}}, func(t *testing.T, s *site) {
		s.guard("topic up/door")
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		want(t, "grants", c.subscribe(0, mqtt.Subscription{Filter: "$share/g/door"}, mqtt.Subscription{Filter: "up/door"}), []mqtt.Reason{0, mqtt.NotAuthorized})
		c.send(publish(0, 0, "door", "open"))
		want(t, "delivered as", c.wantMessage("open").Message.Topic, "door")
		c.send(&mqtt.Unsubscribe{ID: 1, Filters: []string{"$share/g/door"}}, publish(1, 1, "door", "shut"))
		c.next(mqtt.UNSUBACK)
		c.wantAck(mqtt.PUBACK, 1)
		want(t, "routed as", s.Drain()[0].Topic, "up/door")
	})
}
