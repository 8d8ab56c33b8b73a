package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

var fanOut = scenario{"fanout", "One publisher to 100 connected subscribers, at QoS 1. " +
	"It sends bursts of 1,000 messages of 256 B, each once all have had the last, so nothing dropped can count. " +
	"Mosquitto runs both ways, as above, and the faster is shown.", runFanOut}

const (
	subscribers = 100
	burst       = 1000
)

func runFanOut(b *bench) []row {
	got := b.alternate(b.sluiceBroker(b.fanOutOf), b.mosquittoBroker(mosquittoSettings, b.fanOutOf), b.mosquittoBroker(mosquittoNoDelay, b.fanOutOf))
	peer, theirs := "Mosquitto", got[1]
	if got[2][rate] > theirs[rate] {
		peer, theirs = "Mosquitto, no delay", got[2]
	}
	return []row{
		{"Deliveries a second", got[0][rate], peer, theirs[rate], atLeastTimes(1)},
		{"CPU a delivery, µs", got[0][cpu], peer, theirs[cpu], nil},
	}
}

// A brokerTrial measures any MQTT broker.
type brokerTrial func(server *harness.Process, addr string) figures

// sluiceBroker is a contender: Sluice with no routes.
func (b *bench) sluiceBroker(trial brokerTrial) func() figures {
	return func() figures {
		addr := harness.Addr(b)
		return trial(harness.StartSluice(b, fmt.Sprintf("ingress: {in: {type: mqtt, listen: %q}}", addr)).Process, addr)
	}
}

func (b *bench) mosquittoBroker(settings []string, trial brokerTrial) func() figures {
	return func() figures {
		m := harness.StartMosquitto(b, settings...)
		return trial(m.Process, m.Addr)
	}
}

func (b *bench) fanOutOf(server *harness.Process, addr string) figures {
	ctx, fail := context.WithCancelCause(b.context())
	defer fail(nil)
	var delivered atomic.Int64
	burstDone := make(chan struct{}, 1)
	for i := range subscribers {
		c, err := load.Connect(ctx, addr, fmt.Sprint("subscriber-", i), false)
		b.must(err)
		b.must(c.Subscribe("telemetry/#"))
		go func() {
			fail(c.Receive(func(*message.Message) {
				if delivered.Add(1)%(subscribers*burst) == 0 {
					burstDone <- struct{}{}
				}
			}))
		}()
	}
	go func() {
		for ctx.Err() == nil {
			if _, err := (load.Fleet{Addr: addr, InFlight: 128, Size: payloadSize, Count: burst}).Start(ctx).Wait(ctx); err != nil {
				fail(err)
			}
			select {
			case <-burstDone:
			case <-ctx.Done():
			case <-time.After(harness.Patience):
				fail(fmt.Errorf("a burst stopped short, after %d deliveries in all", delivered.Load()))
			}
		}
	}()
	return b.watch(server, func() int {
		b.must(context.Cause(ctx))
		return int(delivered.Load())
	})
}
