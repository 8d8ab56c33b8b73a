package egress

import (
	"context"

	"sluice/buffer"
)

// A hub has a message twice if its edge has sent it by two regions. Where the receiver is no Ledger, the
// loop keeps the sites' cursors in its own buffer, so that it sends only the first. They are saved as the
// lane's cursor moves, and a failure can leave them behind it. So they are trusted with nothing
// but the lane's messages: a letter, whose hole they may lack, is always sent.

// An ownLedger is the Ledger of one session.
type ownLedger struct {
	buffer *buffer.Buffer
	prefix string
	values map[string][]byte // that the session has loaded or changed
}

// mostOwnValues is how many are kept in memory.
const mostOwnValues = 1 << 15

func (l *ownLedger) Forgets() bool { return false }

func (l *ownLedger) Load(_ context.Context, key string) ([]byte, error) {
	if value, known := l.values[key]; known {
		return value, nil
	}
	value, _, err := l.buffer.Get(l.prefix + key)
	if err != nil {
		return nil, stall{err}
	}
	put(&l.values, key, value)
	return value, nil
}

// swap has later batches see a flight's swaps at once, and the buffer once the flight is let go of.
func (l *ownLedger) swap(f *flight, swaps []Swap) {
	if f.remove == nil {
		f.remove = new(buffer.Batch)
	}
	for _, swap := range swaps {
		put(&l.values, swap.Key, swap.New)
		if swap.New == nil {
			f.remove.Delete(l.prefix + swap.Key)
		} else {
			f.remove.Put(l.prefix+swap.Key, swap.New)
		}
	}
}

// trimOwnLedger is called between batches.
func (d *delivery) trimOwnLedger(ctx context.Context) error {
	if d.sites == nil || d.sites.own == nil || len(d.sites.own.values) < mostOwnValues {
		return nil
	}
	clear(d.sites.own.values)
	return d.save(ctx)
}
