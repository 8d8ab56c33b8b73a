package ingress

import (
	"context"
	"errors"
	"time"

	"sluice/buffer"
)

// A dead uplink must not blind the plant. Messages at QoS 0 have no ack to withhold, so
// when their lane stays full they go to the local subscribers alone, and their routed
// copies are shed: dropped and counted. They wait, and lose nothing, if the lane is full
// only for a moment, or if there is no subscriber whom the wait could blind.
const (
	// ShedAfter is how long messages at QoS 0 wait for a full lane.
	ShedAfter = time.Second
	// shedMemory is how long after one batch is shed the next ones do not wait.
	shedMemory = 10 * time.Second
)

// sheddable reports whether the batch in hand is routed messages of QoS 0 and no others.
func (p *Publisher) sheddable() bool {
	return p.routed && !p.acknowledged && p.input.subscribers != nil
}

// Heard reports whether a subscriber may want what this publisher sends.
func (p *Publisher) Heard() bool {
	return p.input.subscribers != nil && p.input.subscribers.Listening(p.level)
}

// shed takes the routed copies out of the batch in hand, if a full lane is why it
// was refused and waiting would keep something from subscribers.
func (p *Publisher) shed(refusal error) bool {
	laneFull := errors.Is(refusal, ErrFull) && !errors.Is(refusal, buffer.ErrStateFull) && !errors.Is(refusal, errOverRate) && !p.input.gate.shutter.shut()
	if !laneFull || !p.sheddable() || !p.taken && !p.Heard() {
		return false
	}
	noted := p.loseBirths()
	if !noted {
		return false
	}
	d := p.input
	total := d.shed.Add(uint64(p.batch.DropAppends()))
	p.routed, p.sync = false, nil
	d.gate.shedUntil.Store(d.Now() + int64(shedMemory))
	d.shedLog.Do(func() {
		d.Log.Warn("a lane is full, so messages at QoS 0 reach local subscribers only; get its egress delivering, or raise buffer.max_size", "lost_so_far", total)
	})
	return true
}

// storeOrShed is store, for a batch that may be shed rather than wait.
func (p *Publisher) storeOrShed(ctx context.Context, patient bool) (buffer.Receipt, error) {
	for waited := false; p.sheddable(); waited = true {
		stored, err := p.store(ctx, false)
		if !errors.Is(err, ErrFull) {
			return stored, err
		}
		due := waited || p.input.Now() < p.input.gate.shedUntil.Load()
		if due && p.shed(err) {
			break
		}
		if !patient {
			return stored, err
		}
		if waited && ctx.Err() != nil {
			return stored, ctx.Err()
		}
		moment, cancel := context.WithTimeout(ctx, ShedAfter)
		stored, err = p.store(moment, true)
		expired := moment.Err() != nil
		cancel()
		if err == nil || !expired {
			return stored, err
		}
	}
	return p.store(ctx, patient)
}
