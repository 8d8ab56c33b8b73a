package contract

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sluice/egress"
	"sluice/egress/pulsar"
	"sluice/internal/config"
	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestPulsar(t *testing.T) {
	t.Parallel()
	certs, tokenFile := newCertificates(t), filepath.Join(t.TempDir(), "token")
	p := harness.StartPulsar(t, certs.server, fmt.Sprint("maxMessageSize=", sizeLimit), "delayedDeliveryMaxDelayInMillis=7200000")
	if err := os.WriteFile(tokenFile, []byte("\ufeff"+p.Token+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	plain, secure := fmt.Sprintf("type: pulsar, url: %q, ", p.URL), fmt.Sprintf("type: pulsar, url: %q, ", p.TLSURL)
	d := destination{
		settings: plain + "token: " + p.Token,
		addrs:    []string{strings.TrimPrefix(p.URL, "pulsar://")},
		split:    sizePrefixed, refuse: refusing("refuse\x12\x04once", pulsarPersistenceError),
		login:  [2]string{plain + "token: " + wrongPassword, plain + fmt.Sprintf("token: {file: %q}", tokenFile)},
		denied: "check the token",
		signal: p.Signal,
		tls:    [2]string{secure + certs.doubting, secure + certs.identity},
		create: p.CreateTopic, read: p.Read, kill: func() { p.Kill() }, start: p.Start, exactlyOnce: true, delay: true,
	}
	for name, test := range map[string]func(*trial){
		"missing":  func(t *trial) { t.startSluice(t.settings); t.expectParking() },
		"unwanted": func(t *trial) { pulsarKeepsWhatNobodyHasSubscribedTo(t, p) },
		"pending":  aMessageThatPulsarRefusesIsNotLeftPending,
		"batched":  pulsarBatchesKeepKeysApartAndLoseNothing,
		"shrunk":   func(t *trial) { aDelayThatPulsarRefusedArrivesOnceItIsShorter(t, p) },
		"moved":    func(t *trial) { pulsarTakesNoMovedMessageForADuplicate(t, p) },
	} {
		t.Run(name, func(t *testing.T) { test(newTrial(t, d, name).created()) })
	}
	run(t, d)
}

func aMessageThatPulsarRefusesIsNotLeftPending(t *trial) {
	t.startSluice(t.login[0])
	began := time.Now().UnixMilli()
	t.publish("before", "")
	t.publish("beyond the broker's longest delay", "", "Header-Delay", "3h")
	t.publish("beyond the client's too", "", "Header-Delay", "2562047h")
	t.publish("after", "")
	queued := time.Now().UnixMilli()
	t.reconfigure(t.settings)
	got := t.expect("before", "after")
	t.sluice.WaitStatus("egress.core.dead", 2)
	if at, _ := strconv.ParseInt(got[0].Fields["event_time"], 10, 64); at < began || at > queued {
		t.Errorf("its event time is %d, and it came in between %d and %d", at, began, queued)
	}
}

// A delay shrinks while its message waits. Had the broker stored a later id meanwhile, it
// would take the next try for a duplicate.
func aDelayThatPulsarRefusedArrivesOnceItIsShorter(t *trial, p *harness.Pulsar) {
	var batch egress.Batch
	for i, delay := range []string{"1h", "3h", "0s", "0s", "0s"} {
		m := &message.Message{Topic: t.topic, Payload: fmt.Append(nil, i), Time: time.Now().UnixNano()}
		m.AddHeader("delay", delay)
		batch.Items = append(batch.Items, egress.Item{Message: m, Topic: t.topic, Mark: message.Mark{Run: 1, Place: uint64(i + 1)}})
	}
	// Each try starts as after a crash.
	try := func() error {
		session, err := pulsar.New(pulsar.Config{URL: p.URL, Token: config.Secret(p.Token)}, "shrunk").Open(t.patience(), message.Normal)
		t.must(err)
		defer session.Close()
		wait, err := session.Send(t.patience(), &batch)
		t.must(err)
		return wait(t.patience())
	}
	if err := try(); !errors.As(err, new(*egress.Refusal)) {
		t.Fatalf("a delay of 3h gave %v", err)
	}
	batch.Items[1].Message.Time -= int64(3 * time.Hour)
	var err error
	harness.Eventually(t, "the broker to let the first producer go", func() bool {
		err = try()
		return err == nil || !strings.Contains(err.Error(), "ProducerBusy")
	})
	t.must(err)
	if got := payloadsOf(t.readAtLeast(t.topic, 3)); got[0] != "1" {
		t.Fatalf("the topic has %q, without the message that was refused", got)
	}
	t.expectIn(t.topic, "1", "2", "3", "4")
}

// The broker deduplicates, so sequence ids on batches would lose messages here.
func pulsarBatchesKeepKeysApartAndLoseNothing(t *trial) {
	t.startSluice(t.settings + ", batch: true, compression: zstd")
	fleet := load.Fleet{Addr: t.mqtt, Devices: 4, Rate: 500, Size: 64}.Start(t.Context())
	t.awaitFlow()
	t.sluice.Restart()
	t.awaitFlow()
	t.audit(t.stop(fleet), false)
	keys, all := map[string]string{}, t.read(t, t.topic)
	for _, a := range all {
		if key, seen := keys[a.Fields["entry"]]; seen && key != a.Key {
			t.Fatalf("one batch has the keys %s and %s, which Key_Shared cannot part", key, a.Key)
		}
		keys[a.Fields["entry"]] = a.Key
	}
	if len(keys) >= len(all) {
		t.Errorf("%d messages came in %d batches", len(all), len(keys))
	}
}

// A message that one partition missed may go, at its next try, to another that has had later ids.
func pulsarTakesNoMovedMessageForADuplicate(t *trial, p *harness.Pulsar) {
	const n = 12
	t.startSluice(t.login[0])
	for i := range n {
		t.publish(fmt.Sprint(i), fmt.Sprint("key=", i))
	}
	t.sluice.Stop()
	data, unsent := t.sluice.Data, t.TempDir()
	t.must(os.CopyFS(unsent, os.DirFS(data)))
	// Each try starts as after a crash that came before any confirmation.
	try := func(config string, want int) {
		t.Helper()
		t.must(os.RemoveAll(data))
		t.must(os.CopyFS(data, os.DirFS(unsent)))
		t.sluice.Configure(config)
		t.sluice.Start()
		t.sluice.WaitStatus("egress.core.delivered", n)
		t.sluice.Stop()
		if got := t.readAtLeast(t.topic, want); len(got) != want {
			t.Fatalf("the topic has %d messages, not %d", len(got), want)
		}
	}
	config := t.config(t.settings)
	try(config, n)
	try(config, n)
	p.AddPartition(t, t.topic)
	try(config, 2*n)
	try(strings.Replace(config, `"in/#", to: [{`, `"in/#", to: [{key: same, `, 1), 3*n)
}

func pulsarKeepsWhatNobodyHasSubscribedTo(t *trial, p *harness.Pulsar) {
	topic := "public/plain/" + t.topic
	p.CreateStockNamespace(t, "public/plain")
	p.CreateTopic(t, topic)
	t.startSluice(t.settings + ", namespace: public/plain, keep: 0s")
	t.publish("lost", "")
	t.drain()
	t.sluice.Stop()
	p.TrimTopic(t, topic)

	t.sluice.Configure(t.config(t.settings + ", namespace: public/plain"))
	t.sluice.Start()
	t.publish("kept", "")
	t.drain()
	p.TrimTopic(t, topic)
	// The first shows that the broker does delete what no subscription waits for.
	t.expectIn(topic, "kept")
}
