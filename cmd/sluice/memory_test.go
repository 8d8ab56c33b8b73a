package main

import (
	"log/slog"
	"runtime/debug"
	"testing"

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
