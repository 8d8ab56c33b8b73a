package main

import (
	"fmt"
	"path/filepath"

	"sluice/tests/harness"
)

var encryption = scenario{"encryption", "What [encryption](encryption.md) costs. " +
	"At rest, it is paid as messages come in, so that is measured with the egress down. " +
	"From end to end, it is paid as they leave, so that is measured as a backlog drains into the embedded log.", runEncryption}

func runEncryption(b *bench) []row {
	key, reader := filepath.Join(b.TempDir(), "buffer.key"), filepath.Join(b.TempDir(), "reader")
	harness.Output(b, "", harness.Binary(b), "key", "buffer", key)
	harness.Output(b, "", harness.Binary(b), "key", "recipient", reader)
	endToEnd := func(format string, messages int) func() figures {
		to := fmt.Sprintf("topic: t, encrypt_for: %q, encrypt_format: %s", reader+".pem", format)
		return func() figures { return b.drainBacklog("type: log", to, b.backlogFor(messages)) }
	}
	got := b.alternate(
		b.mqttRate(everything),
		b.mqttRate(everything+fmt.Sprintf("buffer: {encryption: {key: {file: %q}}}\n", key)),
		func() figures { return b.drainBacklog("type: log", "topic: t", b.backlogFor(400_000)) },
		endToEnd("sluice1", 15_000),
		endToEnd("sluice2", 400_000),
	)
	const plain = "plain"
	return []row{
		{"At rest: acks a second", got[1][rate], plain, got[0][rate], nil},
		{"At rest: CPU a message, µs", got[1][cpu], plain, got[0][cpu], nil},
		{"End to end, sluice1: delivered a second", got[3][rate], plain, got[2][rate], nil},
		{"End to end, sluice2: delivered a second", got[4][rate], plain, got[2][rate], atLeastTimes(0.5)},
	}
}
