package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var scale = scenario{"scale", "Ten times the backlog, the connections and the routes, beside a tenth of each. " +
	"Time and memory should grow no faster than the work; the target allows a tenth more for noise. " +
	"Each backlog is queued once, in messages of 256 B. A restart runs from kill -9 to the next ack, " +
	"with the data folder dropped from the page cache, as after a power cut.", runScale}

var inProportion = atMostTimes(11)

func runScale(b *bench) []row {
	got := b.alternate(b.sluiceBroker(b.holdIdle(idleConnections/10)), b.sluiceBroker(b.holdIdle(idleConnections)),
		b.startWithRoutes(400), b.startWithRoutes(4000))

	var small, large backlogCosts
	b.within(func() { small = b.queueAndRestart(int64(b.backlog) / 10) })
	b.within(func() { large = b.queueAndRestart(int64(b.backlog)) })
	size, tenth := humanize.Bytes(uint64(b.backlog)), humanize.Bytes(uint64(b.backlog)/10)
	return []row{
		{"Seconds to queue " + size, large.filling[delay], tenth, small.filling[delay], inProportion},
		{"Peak memory while it grew, MiB", large.filling[memory], tenth, small.filling[memory], smallEnough},
		{"Seconds to restart on " + size, large.restart[delay], tenth, small.restart[delay], atMost(2)},
		{"Peak memory after the restart, MiB", large.restart[memory], tenth, small.restart[memory], smallEnough},
		{"Seconds to accept 10,000 connections, one by one", got[1][delay], "1,000", got[0][delay], inProportion},
		{"Memory for them, MiB", got[1][memory], "1,000", got[0][memory], inProportion},
		{"Seconds from a start with 4,000 routes to the first ack", got[3][delay], "400", got[2][delay], inProportion},
		{"CPU a message with them, µs", got[3][cpu], "400", got[2][cpu], inProportion},
		{"Peak memory with them, MiB", got[3][memory], "400", got[2][memory], inProportion},
	}
}

type backlogCosts struct{ filling, restart figures }

func (b *bench) queueAndRestart(bytes int64) (costs backlogCosts) {
	s, addr := b.startCutOff("mqtt", everything+fmt.Sprintf("buffer: {max_size: %dMB}\n", 2*bytes/1e6+500))
	b.within(func() {
		began := time.Now()
		b.flood(addr)
		for held := int64(0); held < bytes; {
			harness.Eventually(b, "the backlog to grow", func() bool {
				time.Sleep(50 * time.Millisecond)
				b.requireRoom(s)
				last := held
				held = s.Status("buffer.bytes").Int()
				return held > last
			})
		}
		costs.filling = figures{delay: time.Since(began).Seconds(), memory: b.peakMiB(s.Process)}
	})
	var restarts []figures
	for range b.runs { // not in scopes of their own, whose end would stop the gateway
		backlog := s.Status("egress.core.backlog").Int()
		s.Kill()
		b.dropFromCache(s.Data)
		took := b.firstAck(s, addr)
		if s.Status("egress.core.backlog").Int() <= backlog {
			b.Fatalf("the backlog of %d messages did not come back with one more", backlog)
		}
		restarts = append(restarts, figures{delay: took, memory: b.peakMiB(s.Process)})
	}
	costs.restart = median(restarts)
	return costs
}

func (b *bench) dropFromCache(dir string) {
	syscall.Sync() // a dirty page would stay
	b.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		return evict(f)
	}))
}

// firstAck starts a gateway, and returns the seconds until a waiting device has an ack.
func (b *bench) firstAck(s *harness.Sluice, addr string) float64 {
	ctx, began := b.patience(), time.Now()
	run := load.Fleet{Addr: addr, Count: 1}.Start(ctx)
	took := make(chan time.Duration, 1)
	go func() {
		_, _ = run.Wait(ctx) // its one ack is checked below
		took <- time.Since(began)
	}()
	s.Start()
	seconds := (<-took).Seconds()
	if run.Acked() != 1 {
		b.Fatalf("the first message was not acknowledged")
	}
	return seconds
}

func (b *bench) startWithRoutes(n int) func() figures {
	return func() figures {
		addr := harness.Addr(b)
		s := harness.NewSluice(b, gatewayConfig("mqtt", addr, b.absentKafka(), routeForEach(n)))
		took := b.firstAck(s, addr)
		f := b.watch(s.Process, b.flood(addr).Acked)
		f[delay] = took
		return f
	}
}
