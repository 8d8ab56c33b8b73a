package mqtt

import (
	"sync"

	"sluice/internal/wire/mqtt"
)

// maxTurns is how many of a listener's connections may be publishing at once. The turns run
// out only when that many wait for the next commit. Each of those holds a deep stack, a
// read's array and its staged messages, and all are woken by every commit. The rest
// queue in order of arrival, and hold only the bytes that they have read.
const maxTurns = 256

// consumeInTurn is consume, after a wait if the listener is busy. A read that begins with
// an ack, a ping or a message at QoS 0 may need no commit, and so takes no turn.
func (c *conn) consumeInTurn() error {
	if !mqtt.BeginsWithAckedPublish(c.reader.Buffer.Bytes()) {
		return c.consume()
	}
	defer c.endTurn()
	select {
	case c.server.turns <- struct{}{}:
		c.holdsTurn = true
		return c.consume()
	default:
	}
	// Publishing needs a deep stack, which each of thousands would otherwise keep.
	var err error
	var consuming sync.WaitGroup
	c.awaitTurn()
	consuming.Go(func() { err = c.consume() })
	consuming.Wait()
	return err
}

// awaitTurn returns without one if the connection is to end, since what has been read still counts.
func (c *conn) awaitTurn() {
	c.reader.Buffer.Trim()
	c.pulse.queued.Store(true)
	defer c.pulse.queued.Store(false)
	select {
	case c.server.turns <- struct{}{}:
		c.holdsTurn = true
	case <-c.ctx.Done():
	}
}

func (c *conn) endTurn() {
	if c.holdsTurn {
		c.holdsTurn = false
		<-c.server.turns
	}
}
