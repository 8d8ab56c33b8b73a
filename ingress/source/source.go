// Package source is the one loop for every ingress that dials or polls. A source is to
// ingress what a destination is to egress: it opens a session and reads from it. The loop
// stores what was read, has it acknowledged, opens another session after any error, and
// reports how things stand.
//
// The loop takes nothing that it cannot store. It opens no session while the buffer has
// failed or is full, and it reads no more until the last batch has found room. That matters
// because a broker may count each delivery that is not acknowledged, and drop a message
// after too many.
//
// A type that polls gives Targets to a Poller, which schedules them and is the loop's source. One that
// subscribes gives a Source for each target to Subscribe, and stages its readings with Points.
package source

import (
	"context"

	"sluice/ingress"
)

// A Source is an adapter for one kind of broker or server. It has no retry loop.
type Source interface {
	// Open connects, and resumes from what is on disk. The last session has been
	// closed. The context ends when the ingress stops, so Open sets its own deadline.
	Open(ctx context.Context) (Session, error)
}

// A Reader gives messages. The loop calls it from one goroutine.
type Reader interface {
	// Read waits for messages or for the time of the next poll. It stages what is at hand
	// until the batch is Full, and must return when its context ends. What it has staged is
	// stored even if it also returns an error.
	Read(ctx context.Context, batch *Batch) error
}

// A Session is one connection to a source. It ends at the first error of Read or Watch.
type Session interface {
	Reader

	// Publisher returns what the session's messages are staged with. It is asked for once.
	Publisher() *ingress.Publisher

	// Watch runs beside Read, and returns when the session is lost or its context ends. It
	// calls up as soon as messages can come, and again whenever the trouble changes. Trouble
	// is why some messages cannot come, such as a missing topic, or nil.
	Watch(ctx context.Context, up func(trouble error)) error

	// Close hangs up, after Read and Watch have returned.
	Close()
}

// A Batch is what one Read stages. It is stored whole or not at all.
type Batch struct {
	*ingress.Publisher

	// Submitted, if Read sets it, is called when the buffer has taken the batch, which may
	// not be on disk yet.
	Submitted func(ingress.Receipt)
	// Ack, if Read sets it, is called once this batch and all before it are on disk. The
	// next Read waits for it.
	Ack func() error
	// More, if Read sets it, has Read called again even if the session is lost. It is for a source
	// that holds more than the batch took, and may not be sent it again.
	More bool
}
