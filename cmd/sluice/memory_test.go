package main

import (
	"context"
	"log/slog"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestTheCollectorKeepsWithinAContainersLimitUnlessItWasGivenOne(t *testing.T) {
	before := debug.SetMemoryLimit(-1)
	defer debug.SetMemoryLimit(before)
	for given, want := range map[string]int64{"": 9 << 30, "20GiB": before} {
		t.Setenv("GOMEMLIMIT", given)
		limitMemory(slog.New(slog.DiscardHandler), memlimit.Limit(10<<30))
		if got := debug.SetMemoryLimit(before); got != want {
			t.Errorf("with GOMEMLIMIT=%s the limit is %d, not %d", given, got, want)
		}
	}
}

func TestTheHeapsHeadroomShrinksNearTheTargetAndNeverVanishes(t *testing.T) {
	for inUse, want := range map[int64]int{0: 400, 8 << 20: 200, 64 << 20: 100, 100 << 20: 60, heapTarget: 12, 320 << 20: 52, 64 << 30: 100} {
		if got := gcPercent(inUse, 0); got != want {
			t.Errorf("with %d MiB in use GOGC is %d, not %d", inUse>>20, got, want)
		}
	}
}

func TestTheCollectorIsPacedAfterEachCollection(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var sites atomic.Int64
	paceCollector(ctx, sites.Load)
	await := func(what string, holds func(percent uint64) bool) {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
			metrics.Read(sample)
			if holds(sample[0].Value.Uint64()) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("with %s GOGC stays %d", what, sample[0].Value.Uint64())
			}
		}
	}
	large := make([]byte, 150<<20) // never touched, so never resident
	await("a large heap", func(percent uint64) bool { return percent < 50 })
	sites.Store(1000)
	await("the same at a hub of many sites", func(percent uint64) bool { return percent == 100 })
	sites.Store(0)
	await("its sites gone", func(percent uint64) bool { return percent < 50 })
	runtime.KeepAlive(large)
	await("a small heap", func(percent uint64) bool { return percent >= 100 })
}
