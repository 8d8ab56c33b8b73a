package ingress

import (
	"errors"
	"fmt"
	"slices"

	"sluice/internal/message"
)

// A source's batch is cut at these sizes, which bound its memory.
const (
	batchBytes    = 1 << 20
	batchMessages = 4096
)

var errNoRoom = errors.New("the buffer is full, so messages wait at their source; mend the egress that holds them up, or raise buffer.max_size")

// Full reports whether a source should submit what is staged before it reads more. It goes
// by the size that the batch has in the buffer, with its headers, state and subscribers' copies.
func (p *Publisher) Full() bool {
	// This is less than a segment, which a lane that is not full always has room for.
	limit := min(batchBytes, p.input.gate.opts.Buffer.LaneSpace()/256)
	return int64(p.batch.Size()) >= limit || p.messages >= batchMessages || p.Due()
}

// CanStore returns an error while no message from this input could be stored: the disk has
// failed, or every lane that its routes use is full. Local subscribers need no lane.
func (d *Input) CanStore() error {
	stats := d.gate.opts.Buffer.Stats()
	if stats.Failure != nil {
		return fmt.Errorf("the buffer has stopped, so messages wait at their source; check the disk, and start Sluice again: %w", stats.Failure)
	}
	lanes := d.gate.routes.current.Load().table.Lanes(d.Name)
	hasRoom := func(lane message.Lane) bool { return !stats.Lanes[lane].Full }
	if d.subscribers == nil && len(lanes) > 0 && !slices.ContainsFunc(lanes, hasRoom) {
		return errNoRoom
	}
	return nil
}
