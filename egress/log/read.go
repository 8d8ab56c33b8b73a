package log

import (
	"context"
	"fmt"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/message"
)

// A Reader replays a log, whether or not a gateway is writing to it. It takes no
// lock, and holds nothing back from retention. By default it reads from the
// oldest message to the newest; at most one of Since, ID and End may be set.
type Reader struct {
	Dir string
	FS  buffer.FS // the real disk if nil

	Encryption *buffer.Encryption // the gateway's

	Since time.Time  // only messages that first came in then or later
	ID    message.ID // start with this message
	End   bool       // start after the newest

	// Idle, if not nil, makes Read wait for more at the end of the log. It is called
	// whenever there is nothing to read, and its error ends Read.
	Idle func() error

	// Skipped, if not nil, is told of messages that are damaged, or that retention
	// dropped just ahead of the reader.
	Skipped func(buffer.Damage)
}

// Read calls visit with each message as it was delivered, until that returns an error.
func (r Reader) Read(ctx context.Context, visit func(*egress.Item) error) error {
	started := !r.End && r.ID.IsZero()
	atEnd := func() error {
		if !started && !r.End {
			return fmt.Errorf("the log has no message %v: it was routed elsewhere, or retention has dropped it; read from a time instead", r.ID)
		}
		started = true
		return nil
	}
	f := buffer.Follower{FS: r.FS, Dir: r.Dir, Encryption: r.Encryption, Lane: storedLane, Since: r.Since, Damaged: r.Skipped}
	if r.End {
		f.Since = time.Now()
	}
	if r.Idle != nil {
		f.Idle = func() error {
			if err := atEnd(); err != nil {
				return err
			}
			return r.Idle()
		}
	}
	err := f.Read(ctx, func(m *message.Message) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		started = started || m.ID == r.ID
		if !started || !r.Since.IsZero() && time.Unix(0, m.Time).Before(r.Since) {
			return nil
		}
		return visit(restore(m))
	})
	if err != nil {
		return err
	}
	return atEnd()
}
