package contract

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sluice/tests/harness"
)

func TestRocketMQ(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	r := harness.StartRocketMQ(t, certs.server, fmt.Sprint("maxMessageSize=", sizeLimit))
	settings := fmt.Sprintf("type: rocketmq, name_servers: [%q], access_key: %s, secret_key: %s", r.NameServer, harness.User, harness.Password)
	spell := func(topic string) string { return strings.ReplaceAll(topic, ".", "_") }
	d := destination{
		settings: settings,
		addrs:    []string{r.NameServer, r.Broker},
		split:    sizePrefixed, refuse: refusing(refusedPayload, rocketMQBusy),
		login:  [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied: "check access_key",
		signal: r.Signal,
		tls:    [2]string{settings + ", " + certs.doubting, settings + ", " + certs.trusting},
		create: func(t harness.T, topic string) { r.CreateTopic(t, spell(topic)) },
		read:   func(t harness.T, topic string) []harness.Arrival { return r.Read(t, spell(topic)) },
		kill:   func() { r.Kill() }, start: r.Start, delay: true,
	}
	t.Run("properties", func(t *testing.T) { rocketMQGetsTagsKeysAndSafeNames(newTrial(t, d, "properties")) })
	t.Run("limits", func(t *testing.T) { aBacklogAboveRocketMQsLimitsFlows(newTrial(t, d, "limits").created()) })
	t.Run("widened", func(t *testing.T) { keysStayInTheirQueuesWhenMoreAreAdded(newTrial(t, d, "widened").created(), r) })
	t.Run("unreplicated", func(t *testing.T) {
		trial := newTrial(t, d, "unreplicated").created()
		r.Set(t, "brokerRole=SYNC_MASTER")
		r.Set(t, "inSyncReplicas=2")
		defer r.Set(t, "brokerRole=ASYNC_MASTER")
		defer r.Set(t, "inSyncReplicas=1")
		trial.startSluice(settings)
		trial.publish("needs a replica", "")
		trial.awaitCause("code 12") // stored, but not replicated in time
		trial.expectWaiting(1)
	})
	t.Run("missing", func(t *testing.T) {
		r.Set(t, "autoCreateTopicEnable=false")
		trial := newTrial(t, d, "missing").created()
		trial.startSluice(settings)
		trial.expectParking()
	})
	t.Run("denied", func(t *testing.T) {
		trial := newTrial(t, d, "denied").created()
		trial.create(t, "contract.guarded")
		trial.startBehind(sizePrefixed, func(c *call, request []byte) []byte {
			if bytes.Contains(request, []byte("producerGroup")) && bytes.Contains(request, []byte("contract_guarded")) {
				return rocketMQRefusal(c, request, 16, "User:sluice has no permission to access Topic:contract_guarded from 127.0.0.1, no matched policies.")
			}
			return request
		})
		trial.expectOthersToFlowPast("contract/guarded")
	})
	t.Run("proxy", func(t *testing.T) {
		d := d
		d.settings = strings.Replace(settings, r.NameServer, r.StartProxy(t), 1)
		for _, kind := range []string{"NORMAL", "FIFO", "DELAY"} {
			t.Run(kind, func(t *testing.T) {
				trial := newTrial(t, d, kind)
				r.CreateTopic(t, spell(trial.topic)+"="+kind)
				aTopicOfAnyTypeTakesMessagesThroughTheProxy(trial)
			})
		}
		trial := newTrial(t, d, "proxied").created()
		trial.startSluice(d.settings)
		trial.expectOthersToFlowPast("contract/nowhere")
	})
	run(t, d)
}

// The broker creates this trial's topic.
func rocketMQGetsTagsKeysAndSafeNames(t *trial) {
	t.startSluice(t.settings + ", tag: usual")
	t.publish("one", "key=k", "Header-Tag", "alarm")
	t.post("in/one?key=k", "too many headers", "Header-Long", strings.Repeat("x", 32_500))
	t.publish("two", "key=k")
	got := t.expect("one", "two")
	t.sluice.WaitStatus("egress.core.dead", 1)
	if f := got[0].Fields; f["tag"] != "alarm" || got[1].Fields["tag"] != "usual" || f["keys"] != got[0].Headers["sluice-id"]+" k" {
		t.Errorf("their fields are %q and %q", f, got[1].Fields)
	}
	t.sluice.Run("pub", "to/contract/names", "p", "-H", "DELAY=18", "-H", "odd=a\x01b")
	t.drain()
	if h := t.expectIn("contract.names", "p")[0].Headers; h["_DELAY"] != "18" || h["odd"] != "base64:YQFi" {
		t.Errorf("its headers are %q", h)
	}
}

func keysStayInTheirQueuesWhenMoreAreAdded(t *trial, r *harness.RocketMQ) {
	const keys = 8
	sent := 0
	// queues sends a message under each key, and returns how many pairs of key and queue there are.
	queues := func() int {
		for key := range keys {
			t.publish("p", fmt.Sprint("key=", key))
		}
		sent += keys
		t.drain()
		pairs := map[[2]string]bool{}
		for _, a := range t.readAtLeast(t.topic, sent) {
			pairs[[2]string{a.Key, a.Fields["queue"]}] = true
		}
		return len(pairs)
	}
	t.startSluice(t.settings)
	queues()
	r.Widen(t, "contract_widened")
	t.reconfigure(t.settings)
	if n := queues(); n != keys {
		t.Errorf("%d keys have moved", n-keys)
	}
	generation := 0
	harness.Eventually(t, "a new generation to use the new queues", func() bool { // once the name server has them
		generation++
		t.reconfigure(fmt.Sprint(t.settings, ", queue_generation: ", generation))
		return queues() > keys
	})
}

// The broker takes each of these alone, but not together, and says that only by an exception.
func aBacklogAboveRocketMQsLimitsFlows(t *trial) {
	t.startSluice(t.login[0])
	var payloads []string
	for i := range 6 {
		payloads = append(payloads, fmt.Sprint(i, noise(sizeLimit/3)))
		t.publish(payloads[i], "key=k")
	}
	t.publish("", "key=k", "Header-Delay", "1h")
	t.reconfigure(t.settings)
	t.expect(payloads...)
	if letters := t.sluice.Run("dead", "list", "--json"); !strings.Contains(letters, "has no payload") {
		t.Errorf("the empty message with a delay is not explained:\n%s", letters)
	}
}

// The first three go in one request where the type allows that, and the last goes alone.
func aTopicOfAnyTypeTakesMessagesThroughTheProxy(t *trial) {
	t.startSluice(t.login[0])
	for _, payload := range []string{"1", "2", "3"} {
		t.publish(payload, "key=k")
	}
	t.reconfigure(t.settings)
	t.drain()
	t.publish("4", "key=k")
	t.expectWaiting(0)
	got := payloadsOf(t.readAtLeast(t.topic, 4))
	if t.topic == "contract.DELAY" {
		slices.Sort(got) // the broker's timer keeps no order
	}
	if !slices.Equal(got, []string{"1", "2", "3", "4"}) {
		t.Errorf("%s has %q", t.topic, got)
	}
}
