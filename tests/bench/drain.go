package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"sluice/egress"
	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

const drainMethod = "Messages a second from a backlog of 256 B messages, beside the adapter's own client used bare. " +
	"That sends the same durable messages with the same headers, and reads no disk. Both are timed from their first confirmed message. " +
	"Kafka's bare producer has acks=all, idempotence and snappy, and no transactions."

// window is how many messages a bare client has in flight.
const window = 4096

// A core is a running broker, and both ways to it.
type core struct {
	client, egress string
	perSecond      int // sizes the backlog by -duration
	create         func(topic string)
	// bare connects, and returns what sends a message and gives a wait for its confirmation.
	bare func(ctx context.Context, topic string) func(*egress.Item) (wait func() error)
}

func (c core) newTopic() string {
	topic := harness.Unique("bench")
	if c.create != nil {
		c.create(topic)
	}
	return topic
}

// backlogFor returns how many messages each device sends, for a backlog that lasts a run at this rate.
func (b *bench) backlogFor(perSecond int) int {
	return max(1, int(float64(perSecond)*b.duration.Seconds())/devices)
}

func (b *bench) compare(measure string, c core) row {
	perDevice := b.backlogFor(c.perSecond)
	bare := func() figures { return b.sendBare(c, c.newTopic(), perDevice) }
	b.within(func() { bare() }) // a broker is slow until it has compiled itself
	got := b.alternate(func() figures { return b.drainBacklog(c.egress, "topic: "+c.newTopic(), perDevice) }, bare)
	return row{measure, got[0][rate], c.client, got[1][rate], atLeastTimes(0.7)}
}

// publishDrain replaces a destination's rows, which start with its name, in the table that all share.
func (b *bench) publishDrain(name string, rows ...row) {
	b.publish(block{name: "drain", text: drainMethod + "\n\n" + rowsHead, owner: name, rows: formatRows(rows)})
}

// drainBacklog queues a backlog, and times it into an egress with these settings, by a
// destination with these.
func (b *bench) drainBacklog(settings, destination string, perDevice int) figures {
	routes := byDevice(destination)
	s, addr := b.startCutOff("mqtt", routes)
	ctx := b.patience()
	ledger, err := load.Fleet{Addr: addr, Devices: devices, InFlight: inFlight, Size: payloadSize, Count: perDevice}.Start(ctx).Wait(ctx)
	b.must(err)
	s.Stop()

	s.Configure(gatewayConfig("mqtt", addr, settings, routes))
	s.Start()
	return figures{rate: b.rateUpTo(ledger.Acked, func() int { return delivered(s) }), memory: b.peakMiB(s.Process)}
}

func byDevice(destination string) string {
	return fmt.Sprintf("  - {name: all, match: \"telemetry/{device}/#\", to: [{egress: core, key: \"{device}\", %s}]}\n", destination)
}

func (b *bench) sendBare(c core, topic string, perDevice int) figures {
	ctx, fail := context.WithCancelCause(b.context())
	send, total, waits := c.bare(ctx, topic), perDevice*devices, make(chan func() error, window)
	var confirmed atomic.Int64
	go func() {
		defer close(waits)
		for i := range total {
			device := "device-" + strconv.Itoa(i/inFlight%devices)
			waits <- send(&egress.Item{Key: []byte(device), Message: &message.Message{
				ID: message.ID{Run: 1, Seq: uint64(i)}, Site: "bench", Topic: "telemetry/" + device + "/data",
				Payload: load.AppendPayload(make([]byte, 0, payloadSize), device, i, payloadSize),
			}})
		}
	}()
	go func() {
		for wait := range waits {
			if err := wait(); err != nil {
				fail(err)
			}
			confirmed.Add(1)
		}
	}()
	return figures{rate: b.rateUpTo(total, func() int {
		b.must(context.Cause(ctx))
		return int(confirmed.Load())
	})}
}

// rateUpTo times a count from when it first moves until it reaches total.
func (b *bench) rateUpTo(total int, count func() int) float64 {
	deadline := time.Now().Add(harness.Patience + 10*b.duration)
	wait := func(n int, pause time.Duration) {
		if time.Now().After(deadline) {
			b.Fatalf("only %d of %d messages were confirmed", n, total)
		}
		time.Sleep(min(max(pause, 10*time.Millisecond), 100*time.Millisecond))
	}
	first := count()
	for ; first == 0; first = count() {
		wait(0, 0)
	}
	if first >= total {
		b.Fatalf("the backlog drained too soon to be timed; raise -duration")
	}
	began := time.Now()
	for n := first; n < total; n = count() {
		// Asking Sluice takes from the cores that are measured, so it is asked often only near the end.
		left := time.Since(began) * time.Duration(total-n) / time.Duration(max(n-first, 1))
		wait(n, left/3)
	}
	return float64(total-first) / time.Since(began).Seconds()
}
