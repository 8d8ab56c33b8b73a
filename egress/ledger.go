package egress

import (
	"context"
	"errors"
)

// A Ledger is a Session whose receiver is shared by hubs, and keeps values for them by key.
// The loop keeps each sending site's cursor there, so a message arrives once and in order
// whichever hubs it has passed. Any receiver can be one that stores a batch and its
// Batch.Swaps together or not at all, and refuses them with ErrConflict if a value is no
// longer the Old one. It must have one batch in flight, and take one that has Swaps and no Items.
// A batch of many sites may be up to four times as large as its Terms say.
type Ledger interface {
	// Load returns a key's value, or nil. It may be out of date, but is never older than
	// what the session has loaded or stored before, or than the value that caused the last
	// ErrConflict. It is called only while nothing is in flight.
	Load(ctx context.Context, key string) ([]byte, error)

	// Forgets reports whether the receiver has been seen to drop old values, as it should not.
	Forgets() bool
}

// LedgerPrefix begins every key that the loop uses in a Ledger.
const LedgerPrefix = "sites/"

// A Swap replaces a key's value in a Ledger. Nil is no value.
type Swap struct {
	Key      string
	Old, New []byte
}

// ErrConflict is the error of a Ledger's wait when another hub has changed a value. It is
// no failure: the loop opens another session at once, and sends what is still missing.
var ErrConflict = errors.New("another hub has delivered some of the same messages")
