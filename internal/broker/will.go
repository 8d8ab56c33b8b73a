package broker

import (
	"context"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// willHeadStart is how long a returning client waits for its own will, which
// must not overwrite what it says next. Only a full buffer makes a will so slow.
const willHeadStart = 2 * time.Second

// willPatience is how long subscribers wait for a will's routed copy to be stored.
const willPatience = time.Second

// maxWaitingWills is how many of a space's wills may wait for room in the buffer, each
// with a goroutine. Past it, a client that brings one more is refused.
const maxWaitingWills = 20_000

// A will is on disk from its client's Attach until it is dropped, or until the commit
// that publishes it.
// Broker.mu guards it.
type will struct {
	serial uint64
	name   string // of its session
	m      *message.Message
	delay  time.Duration
	due    int64 // by the steady clock; zero while its client is connected

	timer     *time.Timer
	published chan struct{} // made when publishing begins, and closed when it ends
}

// DropWill withdraws the will, for a client that says goodbye.
func (c *Conn) DropWill() {
	b := c.s.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.will != nil {
		b.writeBehind(c.will.erase)
		c.will = nil
	}
}

func (b *Broker) scheduleWill(w *will, delay time.Duration) {
	if w.name != "" {
		b.wills[w.name] = w
	}
	if delay <= 0 {
		b.publishWill(w)
		return
	}
	w.due = b.buf.Now() + int64(delay)
	b.writeBehind(w.save)
	w.timer = b.after(delay, func() {
		if b.wills[w.name] == w {
			b.publishWill(w)
		}
	})
}

// cancelWill withdraws the delayed will of a client that is back in time.
func (b *Broker) cancelWill(batch *buffer.Batch, name string) {
	if w := b.wills[name]; w != nil && w.published == nil {
		w.timer.Stop()
		w.erase(batch)
		delete(b.wills, name)
	}
}

// publishWill gives each will a goroutine, so that one which waits for room in
// a lane does not hold up those that need none.
func (b *Broker) publishWill(w *will) {
	if w.published != nil {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.published = make(chan struct{})
	sp := b.spaceOf(w.m.Topic)
	sp.wills++
	b.spawn(func() {
		defer close(w.published)
		var err error
		select {
		case <-b.started:
			err = b.admitWill(w)
		case <-b.ctx.Done():
			return
		}
		if err != nil && (b.ctx.Err() != nil || b.buf.Stats().Failure != nil) {
			return // it stays on disk for the next start
		}
		if err != nil {
			b.drop(dropWill, w.name+": "+err.Error())
			b.writeBehind(w.erase)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		sp.wills--
		if b.wills[w.name] == w {
			delete(b.wills, w.name)
		}
	})
}

// admitWill publishes a will in one commit if it can. A will says that a device is gone,
// which subscribers must hear even if the uplink is dead. So if it has to wait, they get
// it first, in the commit that notes this in its record, and the routes get it when they can.
func (b *Broker) admitWill(w *will) error {
	if w.m.Offer != message.Offered {
		moment, cancel := context.WithTimeout(b.ctx, willPatience)
		defer cancel()
		err := b.publish(moment, w.m, w.erase) // which fills in when and where it came in
		if err == nil || moment.Err() == nil || b.ctx.Err() != nil {
			return err
		}
		var batch buffer.Batch
		defer batch.Reset()
		w.m.Offer = message.Offered
		if _, err := b.Offer(&batch, w.m); err != nil {
			return err
		}
		w.save(&batch)
		if _, err := b.buf.Submit(b.ctx, &batch); err != nil {
			return err
		}
	}
	return b.publish(b.ctx, w.m, w.erase)
}

func (w *will) await(ctx context.Context) {
	select {
	case <-w.published:
	case <-time.After(willHeadStart):
	case <-ctx.Done():
	}
}
