package tests

import (
	"fmt"
	"strings"
	"testing"

	paho3 "github.com/eclipse/paho.mqtt.golang"

	"sluice/tests/harness"
)

func TestASparkplugBirthThatIsRefusedVoidsTheOldAliases(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {nodes: {type: mqtt, listen: %q, max_payload: 1KiB}}
egress: {archive: {type: log}}
routes: [{name: plant, match: "spBv1.0/#", rules: [{decode: {format: sparkplug, rebirth: false}}], to: [{egress: archive}]}]`, addr))
	node := paho3.NewClient(paho3.NewClientOptions().AddBroker("tcp://" + addr))
	done := func(token paho3.Token) {
		if !token.WaitTimeout(harness.Patience) || token.Error() != nil {
			t.Fatalf("the node has failed: %v", token.Error())
		}
	}
	done(node.Connect())
	defer node.Disconnect(0)
	// The birth, at seq 0, calls alias 1 "a". The data, at seq 1, has only that alias.
	const birth, data = "\x12\x09\x0a\x01a\x10\x01\x20\x08\x58\x01\x18\x00", "\x12\x04\x10\x01\x58\x02\x18\x01"
	done(node.Publish("spBv1.0/g/NBIRTH/n", 0, false, birth))
	done(node.Publish("spBv1.0/g/NBIRTH/n", 0, false, strings.Repeat(strings.Replace(birth, "a", "b", 1), 100)))
	done(node.Publish("spBv1.0/g/NDATA/n", 0, false, data))
	s.WaitStatus("egress.archive.dead", 1)
	s.WaitStatus("egress.archive.delivered", 1)
}
