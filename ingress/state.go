package ingress

import (
	"context"
	"slices"

	"sluice/buffer"
)

// StopScan, returned by a scan's visit, ends the scan with no error.
var StopScan = buffer.StopScan

// Count returns how many synced state keys have the prefix.
func (d *Input) Count(prefix string) int {
	keys, _ := d.gate.opts.Buffer.StateSize(prefix)
	return keys
}

// Grows says that the staged state adds to what the buffer keeps. The batch is then pushed
// back while there is no room for state, as it is for a full lane.
func (p *Publisher) Grows() {
	p.begin()
	p.batch.Grows = true
}

// Repeat discards what is staged, which has been submitted once before. It returns the receipt
// that its answer must wait for, which on a sync route covers the delivery of the original.
func (p *Publisher) Repeat() Receipt {
	receipt := p.input.Latest()
	receipt.sync = slices.Clone(p.sync)
	p.Discard()
	return receipt
}

// Stored is Wait for the disk alone.
func (r Receipt) Stored(ctx context.Context) error { return r.stored.Wait(ctx) }
