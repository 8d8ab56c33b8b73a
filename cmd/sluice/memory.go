package main

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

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
	heapTarget = 176 << 20
	// leastHeadroom spares a small, busy heap hundreds of collections a second.
	leastHeadroom = 16 << 20
	// runtimeLeastHeap is the smallest goal that Go sets at GOGC=100. It grows with GOGC.
	runtimeLeastHeap = 4 << 20
)

// gcPercent returns the GOGC for a program that has so many bytes in use. The heap may
// double while that keeps it within heapTarget. Near that it may still grow by an eighth,
// and beyond it by more again, since a program that needs so much gains little from the CPU
// that a tight heap costs.
func gcPercent(inUse int64) int {
	inUse = max(inUse, runtimeLeastHeap)
	headroom := max(min(inUse, heapTarget-inUse), inUse-heapTarget, inUse/8, leastHeadroom)
	const step = 4 // to change it stops the world
	return int((100*headroom/inUse + step/2) / step * step)
}

// paceCollector sets GOGC after each collection, until ctx ends, unless the operator has
// set it or GOMEMLIMIT. A memory limit would not do: a heap that must pass it would be
// collected without pause.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	var afterCollection func(percent int)
	afterCollection = func(percent int) {
		if ctx.Err() != nil {
			return
		}
		metrics.Read(samples)
		next := gcPercent(int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()))
		if next != percent {
			debug.SetGCPercent(next)
		}
		runtime.AddCleanup(new(*int), afterCollection, next) // the next collection frees it
	}
	runtime.AddCleanup(new(*int), afterCollection, 100)
}

// releaseStartUp gives the system back the memory that only starting needed.
func releaseStartUp(log *slog.Logger) {
	debug.FreeOSMemory()
	if err := releaseCode(); err != nil {
		log.Debug("the code that ran at the start stays resident", "cause", err)
	}
}
