// Package contract holds every destination to the same cases, through the sluice binary
// and against the real broker. A destination joins with one file: a test that starts its
// broker, describes it, and calls run.
package contract

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// sizeLimit is about what every broker is set to take. Sluice takes more.
const sizeLimit = 256 << 10

// A destination is a running broker, and what Sluice's manual promises of it. Its
// settings are the keys of an egress, as YAML between braces. In them .TOPIC stands for the
// case's topic, which tells apart the gateways that run side by side.
type destination struct {
	settings string
	addrs    []string  // that the settings name, or that the broker tells its clients
	login    [2]string // settings with wrong credentials, and with right ones
	denied   string    // is in the cause that status gives for the wrong ones
	tls      [2]string // settings that trust another authority than the broker's, and its own

	// create makes the topic, whose levels are given with dots. It may be nil.
	create func(t harness.T, topic string)
	// read returns all that the topic has had, by a client that is not Sluice's.
	read func(t harness.T, topic string) []harness.Arrival
	// kill and start are each called once.
	kill, start func()
	// signal reaches the broker's process, to freeze it before it is killed. It may be nil.
	signal func(os.Signal)

	// refuse is a fault that turns refusedPayload away once, and split frames requests for it.
	// Without it the broker itself turns away the first message that has the header "refuse".
	refuse fault
	split  bufio.SplitFunc
	// expire has the broker delete what it takes to be too old. It may be nil.
	expire func(*trial)

	exactlyOnce   bool
	retriesItself bool // the client library sends a refused request again, unseen by Sluice
	neverRefuses  bool // the protocol has no way to
	lossy         bool // the receiver's end loses what is on its way
	unlimited     bool // no message is too large
	priority      bool // on the topic contract.priority, consumers get the most urgent first
	delay         bool
}

// The cases run in order, and each has a topic of its name and a gateway of its own.
var cases = []struct {
	name string
	run  func(*trial)
}{
	{"intact", bytesKeyAndHeadersAreIntact},
	{"order", keysKeepTheirOrder},
	{"oversized", anOversizedMessageAloneIsDead},
	{"odd", oddNamesAndHeadersHoldNothingUp},
	{"crash", sluiceIsKilled},
	{"login", wrongCredentialsWait},
	{"tls", onlyATrustedBrokerIsSentTo},
	{"priority", urgentMessagesAreConsumedFirst},
	{"delay", delayedMessagesAreHeldBack},
	{"replay", offloadReplayAndBenchArrive},
	{"old", anOldBacklogStaysToBeRead},
	{"refused", aMessageThatIsRefusedForNowKeepsItsPlace},
}

// run holds a destination to every case, and to any slow ones of its own.
func run(t *testing.T, d destination, own ...slowCase) {
	var reading sync.Mutex
	read := d.read
	d.read = func(t harness.T, topic string) []harness.Arrival {
		reading.Lock()
		defer reading.Unlock()
		return read(t, topic)
	}
	// A broker that is killed may forget a topic that it has only just made.
	for _, name := range []string{"outage", "late"} {
		newTrial(t, d, name).created()
	}
	t.Run("up", func(t *testing.T) {
		for _, c := range slices.Concat(slowCases, own) {
			t.Run(c.name, func(t *testing.T) {
				check := c.begin(newTrial(t, d, c.name).created())
				// This waits for the cases below, and then for the destinations that have not had a turn.
				t.Parallel()
				check()
			})
		}
		for _, c := range cases {
			if c.name == "priority" && !d.priority || c.name == "delay" && !d.delay || c.name == "tls" && d.tls[1] == "" {
				continue
			}
			if c.name == "oversized" && d.unlimited || c.name == "refused" && d.neverRefuses {
				continue
			}
			t.Run(c.name, func(t *testing.T) { c.run(newTrial(t, d, c.name).created()) })
		}
	})
	t.Run("outage", func(t *testing.T) { theBrokerIsKilledAndThenDownAtStart(newTrial(t, d, "outage")) })
}

func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return string(b)
}

func bytesKeyAndHeadersAreIntact(t *trial) {
	t.startSluice(t.settings)
	payloads := []string{"{\"v\":15}\x00", "", noise(20_000), "\xff\xfe\r\n"}
	for _, payload := range payloads {
		t.publish(payload, "key=pump%207%2F%C3%BC", "Header-Unit", "°C", "Header-Trace", "a=1; b", "Content-Type", "application/x-reading")
	}
	ids := map[message.ID]bool{}
	for i, got := range t.expect(payloads...) {
		if got.Key != "pump 7/ü" {
			t.Errorf("message %d has the key %q", i, got.Key)
		}
		for name, want := range map[string]string{
			"unit": "°C", "trace": "a=1; b", "content-type": "application/x-reading", "sluice-site": "plant-7", "sluice-topic": "in/one",
		} {
			if got.Headers[name] != want {
				t.Errorf("message %d lacks the header %s: %s among %q", i, name, want, got.Headers)
			}
		}
		id, err := message.ParseID(got.Headers["sluice-id"])
		if err != nil || ids[id] {
			t.Errorf("message %d has no id of its own: %v %v", i, id, err)
		}
		ids[id] = true
	}
}

func keysKeepTheirOrder(t *trial) {
	t.startSluice(t.settings)
	ledger, err := load.Fleet{Addr: t.mqtt, Devices: 8, Count: 150, Size: 64}.Start(t.Context()).Wait(t.patience())
	t.must(err)
	t.audit(ledger, true)
}

func anOversizedMessageAloneIsDead(t *trial) {
	// They queue up first, so that they share a batch.
	t.startSluice(t.login[0])
	for _, payload := range []string{"before", noise(3 * sizeLimit), "after"} {
		t.publish(payload, "")
	}
	t.reconfigure(t.settings)
	t.expect("before", "after")
	t.sluice.WaitStatus("egress.core.dead", 1)
	if letters := t.sluice.Run("dead", "list", "--json"); !strings.Contains(letters, "large") {
		t.Errorf("the dead letter does not say that it is too large:\n%s", letters)
	}
}

// Whether each of these arrives, is parked or is dead depends on the broker.
func oddNamesAndHeadersHoldNothingUp(t *trial) {
	t.startSluice(t.settings)
	for _, topic := range []string{"/", "..", "a b*>,?:%ü", "$SYS/x", "x__transaction_pending_ack", "x-partition-0", strings.Repeat("long", 100)} {
		t.sluice.Run("pub", "to/"+topic, "odd")
	}
	for _, header := range []string{"reply-to=amq/rabbitmq/reply-to", "x-death=1", "delay=2562047h", "priority=-1", "tag=a||b *", "empty="} {
		t.sluice.Run("pub", "in/one", "odd", "-H", header)
	}
	t.publish("after", "")
	harness.Eventually(t, "the message behind them", func() bool { return slices.Contains(payloadsOf(t.read(t, t.topic)), "after") })
}

func sluiceIsKilled(t *trial) {
	t.startSluice(t.settings)
	fleet := t.startFleet()
	for range 3 {
		t.awaitFlow()
		t.sluice.Restart()
	}
	t.awaitFlow()
	t.audit(t.stop(fleet), t.exactlyOnce)
}

func wrongCredentialsWait(t *trial) { waitsUntilMended(t, t.login, t.denied) }

func onlyATrustedBrokerIsSentTo(t *trial) { waitsUntilMended(t, t.tls, "certificate") }

func waitsUntilMended(t *trial, settings [2]string, cause string) {
	t.startSluice(settings[0])
	t.publish("kept", "")
	t.awaitCause(cause)
	t.expectWaiting(1)
	if all := t.sluice.Log() + t.sluice.Status("@this").Raw; strings.Contains(all, wrongPassword) {
		t.Errorf("the password is shown:\n%s", all)
	}
	t.reconfigure(settings[1])
	t.expect("kept")
}

func urgentMessagesAreConsumedFirst(t *trial) {
	t.startSluice(t.settings)
	t.publish("low", "", "Header-Priority", "0")
	t.publish("usual", "")
	t.drain()
	t.publish("urgent lane", "", "Header-Lane", "urgent")
	t.publish("highest", "", "Header-Priority", "9")
	t.expect("highest", "urgent lane", "usual", "low")
}

func delayedMessagesAreHeldBack(t *trial) {
	t.startSluice(t.settings)
	t.publish("in an hour", "key=a", "Header-Delay", "1h")
	t.publish("at once", "key=b")
	t.publish("soon", "key=b", "Header-Delay", "2s")
	t.expect("at once", "soon")
}

// One outage serves two gateways, which spares a start of the broker.
func theBrokerIsKilledAndThenDownAtStart(t *trial) {
	late := newTrial(t.T, t.destination, "late")
	t.startSluice(t.settings)
	fleet := t.startFleet()
	t.awaitFlow()
	if t.signal != nil {
		// What is written to a frozen broker dies with it, so none of it may count as delivered.
		t.signal(syscall.SIGSTOP)
		harness.Eventually(t, "messages to wait for the frozen broker", func() bool { return t.sluice.Status("egress.core.backlog").Int() >= 20 })
	}
	t.kill()
	t.sluice.WaitStatus("egress.core.connected", false)
	ledger := t.stop(fleet)

	late.startSluice(t.settings)
	var payloads []string
	for i := range 12 {
		payloads = append(payloads, fmt.Sprint("queued ", i))
		late.publish(payloads[i], "")
	}
	late.awaitCause("")
	late.expectWaiting(12)

	t.start()
	if t.lossy {
		t.drain()
	} else {
		t.audit(ledger, t.exactlyOnce)
	}
	late.expect(payloads...)
}

func (t *trial) patience() context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}
