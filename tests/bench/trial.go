package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"sluice/tests/harness"
)

// A measure is one thing that a run can find.
type measure int

const (
	rate    measure = iota // messages a second
	cpu                    // the server's microseconds a message
	loadCPU                // this program's
	memory                 // MiB, or KiB a site
	written                // bytes a message
	delay                  // seconds
	tail                   // seconds, at the 99th percentile
	growth                 // of the backlog, in percent of what came in
	measures
)

type figures [measures]float64

// alternate gives the contenders their runs in turn, and returns each one's medians.
func (b *bench) alternate(contenders ...func() figures) []figures {
	samples := make([][]figures, len(contenders))
	for range b.runs {
		for i, contender := range contenders {
			b.within(func() { samples[i] = append(samples[i], contender()) })
		}
	}
	medians := make([]figures, len(contenders))
	for i := range contenders {
		medians[i] = median(samples[i])
	}
	return medians
}

func median(runs []figures) (middle figures) {
	for m := range measures {
		var values []float64
		for _, run := range runs {
			values = append(values, run[m])
		}
		slices.Sort(values)
		middle[m] = (values[len(values)/2] + values[(len(values)-1)/2]) / 2
	}
	return middle
}

// within gives f a scope of its own, so that all it starts has ended when it returns.
// A failure in any scope ends the program, and leaves no backlog on the disk.
func (b *bench) within(f func()) {
	outer, inner := b.T, new(harness.Scope)
	b.program.Cleanup(inner.Close)
	inner.Cleanup(func() {
		if inner.Failed() {
			b.program.Fatalf("the scenario could not go on")
		}
	})
	b.T = inner
	f()
	inner.Close()
	b.T = outer
}

// context returns one that ends with the scope.
func (b *bench) context() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	b.Cleanup(cancel)
	return ctx
}

// patience returns a context for one wait, which a stuck server must not make endless.
func (b *bench) patience() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	b.Cleanup(cancel)
	return ctx
}

func (b *bench) must(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// watch measures a server while a load counts the messages that it has handled.
func (b *bench) watch(server *harness.Process, count func() int) figures {
	return b.watchFor(b.duration, server, count)
}

func (b *bench) watchFor(period time.Duration, server *harness.Process, count func() int) figures {
	f, stalled := b.watchUnlessStalled(period, harness.Patience, server, count)
	if stalled {
		b.Fatalf("no message was handled in %v", harness.Patience)
	}
	return f
}

func (b *bench) watchUnlessStalled(period, patience time.Duration, server *harness.Process, count func() int) (f figures, stalled bool) {
	// Both ends of the period follow an ack, so that a server which answers in bursts
	// is measured over whole ones.
	next := func() int {
		for last, deadline := count(), time.Now().Add(patience); !stalled && count() == last; time.Sleep(time.Millisecond) {
			stalled = time.Now().After(deadline)
		}
		return count()
	}
	next()
	time.Sleep(period / 4)
	before := next()
	began, busy, loading := time.Now(), b.cpuTime(server.PID()), b.cpuTime(os.Getpid())
	time.Sleep(period)
	handled := float64(next() - before)
	if stalled {
		return f, true
	}
	f[rate] = handled / time.Since(began).Seconds()
	f[cpu] = float64((b.cpuTime(server.PID()) - busy).Microseconds()) / handled
	f[loadCPU] = float64((b.cpuTime(os.Getpid()) - loading).Microseconds()) / handled
	f[memory] = b.peakMiB(server)
	return f, false
}

const (
	devices     = 64
	inFlight    = 16
	payloadSize = 256

	everything = `  - {name: all, match: "telemetry/#", to: [{egress: core, topic: telemetry}]}` + "\n"
)

// startCutOff starts a Sluice with one listener, whose egress is a Kafka that is
// not there, so that all it takes stays on its disk.
func (b *bench) startCutOff(protocol, routes string) (s *harness.Sluice, addr string) {
	addr = harness.Addr(b)
	return harness.StartSluice(b, gatewayConfig(protocol, addr, b.absentKafka(), routes)), addr
}

func (b *bench) absentKafka() string {
	return fmt.Sprintf("type: kafka, brokers: [%q]", harness.Addr(b))
}

// requireRoom refuses a figure that a full buffer has held down.
func (b *bench) requireRoom(s *harness.Sluice) {
	if s.Status("buffer.full").Bool() {
		b.Fatalf("the buffer is full; make room in TMPDIR, or lower -duration or -backlog")
	}
}

func gatewayConfig(protocol, addr, egress, routes string) string {
	return fmt.Sprintf("ingress: {in: {type: %s, listen: %q}}\negress: {core: {%s}}\nroutes:\n%s", protocol, addr, egress, routes)
}
