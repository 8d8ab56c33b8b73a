package mqtt

import "context"

// A Ticket is the broker's answer to one packet, to come.
type Ticket struct {
	id      uint16
	size    int      // of the packet
	place   AckPlace // of a PUBLISH
	filters []string // of a SUBSCRIBE; nil for a PUBLISH

	done     chan struct{} // closed once the fields below are set
	err      error
	answered bool // by an ack, and not by the end of the connection
	alone    bool // no other PUBLISH awaited an answer when the connection ended
}

// Wait returns nil once the broker has taken the packet. If it refused it, or hung
// up with a reason, the error is an *Error.
func (t *Ticket) Wait(ctx context.Context) error {
	if t.Done() {
		return t.err
	}
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done reports whether Wait would return at once.
func (t *Ticket) Done() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// Lost reports whether the connection has ended with the packet unanswered.
func (t *Ticket) Lost() bool { return t.Done() && !t.answered }

// Culprit reports whether the error that Wait gives can only be about this packet.
func (t *Ticket) Culprit() bool { return t.Done() && (t.answered || t.alone) }
