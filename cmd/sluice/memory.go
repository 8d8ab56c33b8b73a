package main

import (
	"log/slog"
	"math"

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
