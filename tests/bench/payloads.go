package main

import (
	"fmt"
	"os"
	"path/filepath"

	"sluice/internal/load"
)

var payloads = scenario{"payloads", "Acknowledged payload bytes a second, by size, with the egress down. " +
	"Beside it, one thread appends 8 MiB at a time to a file on the same disk, with an fdatasync after each.", runPayloads}

func runPayloads(b *bench) (rows []row) {
	const chunk = 8 << 20
	sizes := []struct {
		kB, devices, inFlight int
		name                  string
		target                *target
	}{{1, 64, 16, "1 KB", nil}, {65, 16, 16, "65 KB", atLeastTimes(0.7)}, {600, 16, 2, "600 KB", atLeastTimes(0.7)}, {1000, 16, 2, "1 MB", atLeastTimes(0.7)}}
	contenders := []func() figures{func() figures { return repeat(b.duration, b.syncedWrite(chunk, true)) }}
	for _, size := range sizes {
		contenders = append(contenders, func() figures {
			s, addr := b.startCutOff("mqtt", everything)
			run := load.Fleet{Addr: addr, Devices: size.devices, InFlight: size.inFlight, Size: 1000 * size.kB}.Start(b.context())
			f := b.watch(s.Process, run.Acked)
			b.requireRoom(s)
			return f
		})
	}
	got := b.alternate(contenders...)
	disk, peak := got[0][rate]*chunk/1e6, 0.0
	g := group{title: "MB a second, synced"}
	for i, size := range sizes {
		ours := got[i+1][rate] * float64(size.kB) / 1000
		rows = append(rows, row{fmt.Sprintf("%s, %d connections, %d in flight: MB a second", size.name, size.devices, size.inFlight), ours, "the disk", disk, size.target})
		g.bars, peak = append(g.bars, bar{"Sluice, " + size.name, ours, true}), max(peak, got[i+1][memory])
	}
	g.bars = append(g.bars, bar{"The disk, bare", disk, false})
	b.chart("Megabytes a second by payload size, beside the bare disk", g)
	return append(rows, row{what: "Peak memory at any size, MiB", ours: peak, target: smallEnough})
}

// syncedWrite returns a step that writes so many bytes to a new file, and syncs them.
func (b *bench) syncedWrite(size int, appending bool) func() {
	f, err := os.Create(filepath.Join(b.TempDir(), "bare"))
	b.must(err)
	b.Cleanup(func() { _ = f.Close() })
	data, at := load.AppendPayload(nil, "bare", 0, size), int64(0)
	return func() {
		_, err := f.WriteAt(data, at)
		b.must(err)
		b.must(fdatasync(f))
		if appending {
			at += int64(len(data))
		}
	}
}
