package mqtt

import (
	"errors"
	"math"
)

// A broker that resumes a session sends again, under its packet id, each message whose ack it
// has not read. That may look just like a new message, since an id is free again once its ack is
// read. So a Client keeps track of which acks the broker cannot have read: those that came too
// late to be sent, and those behind a PUBLISH that the broker hung up on.

// An AckPlace says where an ack stands among a connection's packets: behind how many PUBLISHes.
type AckPlace uint64

const neverSent AckPlace = math.MaxUint64

// ExpectDenial tells that the broker has denied the topic of the next PUBLISH before. If it hangs
// up on that, the reset of the connection can swallow its answer.
func (c *Client) ExpectDenial() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.denied = c.published + 1
}

// noteLife is for a packet from the broker that answers no PUBLISH. Once all of those are
// answered, it shows that the broker has gone on past a denial.
func (c *Client) noteLife() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && c.denied <= c.published && len(c.window) == 0 {
		c.denied = 0
	}
}

// firstUnread returns the place from which acks were not read, on a connection that ends with
// this error. The caller holds mu.
func (c *Client) firstUnread(err error) AckPlace {
	switch {
	case reasonOf(err) == NotAuthorized && len(c.window) > 0:
		return c.published // one of the unanswered was denied, and none is later than this
	case c.denied != 0 && errors.Is(err, ErrHungUp):
		return c.denied
	default:
		return neverSent
	}
}

// Resends reports whether the broker still has a message in flight on this connection that was
// acknowledged, at this place, on an earlier one.
func (c *Client) Resends(earlier *Client, ack AckPlace) bool {
	if c == earlier || c.session != earlier.session {
		return false
	}
	earlier.mu.Lock()
	defer earlier.mu.Unlock()
	return ack >= earlier.unread
}
