package egress

import (
	"context"
	"errors"
)

// A Holder is a Destination that keeps batches back by its own settings, as on a metered line.
// That is no failure, and its backlog is no sign that it cannot keep up.
type Holder interface {
	// Held says why a batch waits now, or returns "".
	Held() string
}

// A Metered is a Holder's Session.
type Metered interface {
	// AwaitAllowance returns once the lane may send a batch, and reports whether it had to wait.
	AwaitAllowance(ctx context.Context) (waited bool, err error)
}

// errStale ends a session that has waited for its allowance, perhaps for hours. What it had read
// has aged meanwhile, and may have expired, so the next session reads it again.
var errStale = errors.New("the lane has waited for its allowance")

func awaitAllowance(ctx context.Context, s Session) error {
	metered, ok := s.(Metered)
	if !ok {
		return nil
	}
	waited, err := metered.AwaitAllowance(ctx)
	if err == nil && waited {
		return errStale
	}
	return err
}

func heldBy(d Destination) string {
	if holder, ok := d.(Holder); ok {
		return holder.Held()
	}
	return ""
}
