package main

import (
	"os"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var wear = scenario{"wear", "Bytes written to disk for each message of 256 B, at 10 a second with the egress down. " +
	"They are what the kernel charges to the process, which leaves out the file system's journal.", runWear}

const wearRate = 10

func runWear(b *bench) []row {
	got := b.alternate(b.wearWith(""), b.wearWith("buffer: {sync_interval: 1s}"), b.bareWear)
	const bare = "a bare append and fdatasync"
	return []row{
		{"Bytes a message", got[0][written], bare, got[2][written], nil},
		{"Bytes a message with `sync_interval: 1s`", got[1][written], bare, got[2][written], nil},
	}
}

func (b *bench) wearWith(settings string) func() figures {
	return func() figures {
		s, addr := b.startCutOff("mqtt", everything+settings)
		run := load.Fleet{Addr: addr, InFlight: 10 * wearRate, Size: payloadSize, Rate: wearRate}.Start(b.context())

		// Both readings follow an ack, so that they span whole commits.
		afterAck := func() (bytes float64, acked int) {
			last := run.Acked()
			harness.Eventually(b, "an ack", func() bool { return run.Acked() > last })
			return b.bytesWritten(s.PID()), run.Acked()
		}
		bytesBefore, ackedBefore := afterAck()
		time.Sleep(b.duration)
		bytes, acked := afterAck()
		return figures{written: (bytes - bytesBefore) / float64(acked-ackedBefore)}
	}
}

func (b *bench) bareWear() figures {
	const messages = 100
	write, before := b.syncedWrite(payloadSize, true), b.bytesWritten(os.Getpid())
	for range messages {
		write()
	}
	return figures{written: (b.bytesWritten(os.Getpid()) - before) / messages}
}
