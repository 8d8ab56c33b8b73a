package broker

import "time"

// A wide fan-out is far more work than taking the message in, so a burst can
// outrun subscribers that read as fast as Sluice writes, and their copies would go by
// way of the disk. The publisher is slowed instead, but only for time that they
// have earned by taking deliveries: stalled subscribers cannot hold it up, nor can
// a few slow ones, nor any number while most keep up.
const (
	paceBehind  = 2048 // messages that wait for a subscriber who is behind
	paceCrowd   = 8    // the fewest of those that slow a publisher
	paceEarning = 20 * time.Microsecond
	paceSavings = 4096 // the most deliveries that a subscriber has in hand
	paceLongest = 20 * time.Millisecond
)

// earn credits a mailbox with deliveries taken.
func (x *mailbox) earn(deliveries int) {
	if x.earned.Load() < paceSavings {
		x.earned.Add(int32(deliveries))
	}
}

// pause returns how long the publisher of an offer should wait.
func (o *offer) pause() (d time.Duration) {
	all, lagging := 0, 0
	for _, p := range o.fanOuts {
		all += len(p.boxes)
		for _, box := range p.boxes {
			if box.pressure.Load()&behind != 0 {
				lagging++
			}
		}
	}
	if lagging < paceCrowd || lagging <= all/2 {
		return 0
	}
	for _, p := range o.fanOuts {
		for _, box := range p.boxes {
			if box.pressure.Load()&behind != 0 && box.earned.Load() > 0 {
				box.earned.Add(-1)
				d += paceEarning
			}
		}
	}
	return min(d, paceLongest)
}
