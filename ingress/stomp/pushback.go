package stomp

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"sluice/ingress"
	"sluice/internal/budget"
	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

// A client that is pushed back may be the very consumer whose ACKs would free the room. So
// when a submit first has to wait, a second goroutine takes the reading over. It applies
// ACKs and NACKs at once, and leaves all other frames to be handled in order.

// submit waits for room, and has the connection read meanwhile. That ends the life of the
// frames that point into the reader's buffer.
func (c *conn) submit(ctx context.Context) (ingress.Receipt, error) {
	stored, err := c.publisher.TrySubmit(ctx)
	if !errors.Is(err, ingress.ErrFull) {
		return stored, err
	}
	if c.ahead == nil {
		c.startReadAhead(ctx)
	}
	return c.publisher.Submit(ctx)
}

func (c *conn) startReadAhead(ctx context.Context) {
	c.ahead = ingress.NewReadAhead[*wire.Frame](c.publisher, c.awaitedAcks)
	if c.ahead == nil {
		return
	}
	// A reservation has one owner, so the open transactions move to one of their own.
	_ = c.memory.Grow(-c.reserved) // to give back never fails
	c.reserved, c.transactionMemory = 0, new(budget.Reservation)
	c.input.Reserve(ctx, c.transactionMemory, c.stop)
	c.message = message.Message{}
	c.reading.Go(func() {
		c.ahead.End(c.readAhead(ctx))
		// What the client has sent may wait for long. Others must not wait for what it was sent.
		select {
		case <-ctx.Done():
		case <-time.After(closeGrace):
			c.releaseDeliveries()
		}
	})
}

func (c *conn) awaitedAcks() (owed, awaited bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sub := range c.serials {
		if sub.mode != ackAuto {
			owed, awaited = owed || sub.feed.InFlight() > 0, awaited || sub.feed.AwaitsAcks()
		}
	}
	return owed, awaited
}

func (c *conn) releaseDeliveries() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sub := range c.serials {
		sub.stop()
		sub.feed.Close()
	}
}

// readAhead reads until it has a reason to stop.
func (c *conn) readAhead(ctx context.Context) error {
	for {
		f := new(wire.Frame)
		ok, err := c.reader.Next(f)
		switch {
		case err != nil:
			return faultIn(f, err)
		case !ok:
			err = c.fill(ctx)
		case c.settleNow(f):
		default:
			size := detach(f)
			err = c.ahead.Put(ctx, f, size)
		}
		if err != nil {
			return err
		}
	}
}

// settleNow applies an ACK or a NACK that is in no transaction, and reports whether nothing is
// left to do for the frame. Otherwise it is handled again in its turn, for its receipt or its ERROR.
func (c *conn) settleNow(f *wire.Frame) bool {
	_, inTransaction := f.Lookup("transaction")
	_, wantsReceipt := f.Lookup("receipt")
	if f.Command != wire.Ack && f.Command != wire.Nack || inTransaction || hasBody(f) {
		return false
	}
	return c.acknowledge(f) == nil && !wantsReceipt
}

// catchUp handles the frames that are read ahead, for the rest of the connection.
func (c *conn) catchUp(ctx context.Context) error {
	for {
		frames, err := c.ahead.Take(ctx)
		for i := 0; i < len(frames) && err == nil; i++ {
			err = c.handle(ctx, frames[i])
		}
		if err := c.endRun(ctx, err); err != nil {
			return err
		}
	}
}

// detach makes a frame independent of the reader's buffer, and returns about what it then holds.
func detach(f *wire.Frame) (size int) {
	const frameOverhead, headerOverhead = 80, 48
	f.Command, f.Body = strings.Clone(f.Command), bytes.Clone(f.Body)
	size = frameOverhead + len(f.Body)
	headers := make([]message.Header, len(f.Headers))
	for i, h := range f.Headers {
		headers[i] = message.Header{Name: strings.Clone(h.Name), Value: strings.Clone(h.Value)}
		size += headerOverhead + len(h.Name) + len(h.Value)
	}
	f.Headers = headers
	return size
}
