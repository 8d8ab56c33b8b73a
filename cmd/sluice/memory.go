package main

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"sluice/internal/config"
)

// limitMemory has the garbage collector keep within the memory that a container or a systemd
// unit allows. Go does not read that limit itself, and lets the heap grow to twice what is in use.
func limitMemory(log *slog.Logger, allowed memlimit.Provider) {
	limit, err := memlimit.Set(memlimit.WithProvider(allowed))
	switch {
	case err != nil:
		log.Debug("found no memory limit to keep within", "cause", err)
	case limit < math.MaxInt64:
		log.Info("collecting garbage to stay within a memory limit", "limit", config.Size(limit))
	}
}

const (
	// heapTarget is for the heap and the stacks together. With the program's code and the
	// runtime's own tables, it comes to less than 256 MiB.
	heapTarget = 160 << 20
	// siteTarget is added for each linked site, and is twice what one takes. A hub of a thousand
	// would otherwise be at heapTarget, and spend half of its CPU collecting.
	siteTarget = 256 << 10
	// leastHeadroom spares a small, busy heap hundreds of collections a second.
	leastHeadroom = 16 << 20
	// runtimeLeastHeap is the smallest goal that Go sets at GOGC=100. It grows with GOGC.
	runtimeLeastHeap = 4 << 20

	// A busy program hears of a collection only when its sweep ends, by which time the heap
	// has reached the goal that the old GOGC gave. So a large heap is also polled, for
	// pollTime after each collection. An idle program is not woken.
	pollInterval = 25 * time.Millisecond
	pollTime     = 3 * time.Second
)

// gcPercent returns the GOGC for a program that has so many bytes in use. The heap may
// double while that keeps it within its target. Near that it may still grow by an eighth,
// and beyond it by more again, since a program that needs so much gains little from the CPU
// that a tight heap costs.
func gcPercent(inUse, sites int64) int {
	target := heapTarget + sites*siteTarget
	inUse = max(inUse, runtimeLeastHeap)
	headroom := max(min(inUse, target-inUse), inUse-target, inUse/8, leastHeadroom)
	const step = 4 // to change it stops the world
	return int((100*headroom/inUse + step/2) / step * step)
}

// paceCollector keeps GOGC at gcPercent until ctx ends, unless the operator has set it or
// GOMEMLIMIT. A memory limit would not do: a heap that must pass it would be collected
// without pause.
func paceCollector(ctx context.Context, linkedSites func() int64) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	collected := make(chan struct{}, 1)
	signalCollections(ctx, collected)
	go func() {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		var poll <-chan time.Time
		for percent, pollUntil := 100, time.Now(); ; {
			select {
			case <-ctx.Done():
				return
			case <-collected:
				pollUntil = time.Now().Add(pollTime)
			case <-poll:
			}
			metrics.Read(samples)
			inUse := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
			if next := gcPercent(inUse, linkedSites()); next != percent {
				debug.SetGCPercent(next)
				percent = next
			}
			if inUse > heapTarget/4 && time.Now().Before(pollUntil) {
				poll = time.After(pollInterval)
			}
		}
	}()
}

// signalCollections signals some time after each collection, until ctx ends.
func signalCollections(ctx context.Context, collected chan<- struct{}) {
	runtime.AddCleanup(new(*int), func(struct{}) { // the next collection frees it
		select {
		case collected <- struct{}{}:
		default:
		}
		if ctx.Err() == nil {
			signalCollections(ctx, collected)
		}
	}, struct{}{})
}

// releaseStartUp gives the system back the memory that only starting needed.
func releaseStartUp(log *slog.Logger) {
	debug.FreeOSMemory()
	if err := releaseCode(); err != nil {
		log.Debug("the code that ran at the start stays resident", "cause", err)
	}
}
