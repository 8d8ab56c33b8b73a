package contract

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"sluice/tests/harness"
)

func TestActiveMQ(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	a := harness.StartActiveMQ(t, certs.server, sizeLimit)
	settings := fmt.Sprintf("type: amqp, url: %q", a.URL())
	secure := strings.NewReplacer("amqp://", "amqps://", a.Addr, a.TLSAddr).Replace(settings) + ", "
	d := destination{
		settings: settings,
		addrs:    []string{a.Addr},
		login:    [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied:   "check the login",
		signal:   a.Signal,
		tls:      [2]string{secure + certs.doubting, secure + certs.trusting},
		read:     keeping(a.Take), kill: func() { a.Kill() }, start: a.Start, priority: true, delay: true,
	}
	t.Run("topic", func(t *testing.T) {
		d := d
		d.create, d.read = func(t harness.T, topic string) { a.TakeTopic(t, topic) }, keeping(a.TakeTopic)
		anActiveMQTopicGetsDurableMessages(newTrial(t, d, "topic").created())
	})
	run(t, d)
}

func anActiveMQTopicGetsDurableMessages(t *trial) {
	t.startSluice(t.settings + ", kind: topic")
	t.sluice.Run("pub", "in/one", "p", "--expire", "1h", "-H", "AMQ_SCHEDULED_REPEAT=9", "-H", "JMSPriority=high", "-H", "correlation-id=c1")
	got := t.expect("p")[0]
	expires, _ := strconv.ParseInt(got.Fields["expiration"], 10, 64)
	if left := time.Until(time.UnixMilli(expires)); got.Fields["persistent"] != "true" || got.Fields["correlation_id"] != "c1" ||
		left < 50*time.Minute || left > 61*time.Minute {
		t.Errorf("its fields are %q", got.Fields)
	}
	if h := got.Headers; h["_AMQ_SCHEDULED_REPEAT"] != "9" || h["_JMSPriority"] != "high" {
		t.Errorf("its headers are %q", h)
	}
}
