package stomp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	wire "sluice/internal/wire/stomp"
)

// A verdict is an ACK or a NACK.
type verdict struct {
	sub     *subscription // nil if it has ended
	number  uint64
	refused bool
}

// acknowledge ignores a message that was settled already, as a client cannot
// know what is in flight when it unsubscribes or aborts.
func (c *conn) acknowledge(f *wire.Frame) error {
	id := cmp.Or(f.Get("id"), f.Get("message-id"))
	rest, ours := strings.CutPrefix(id, c.session+"-")
	serialText, numberText, _ := strings.Cut(rest, "-")
	serial, serialErr := strconv.ParseUint(serialText, 10, 64)
	number, numberErr := strconv.ParseUint(numberText, 10, 64)
	if !ours || serialErr != nil || numberErr != nil {
		return fmt.Errorf("%s names %.60q, which was not sent on this connection; use the MESSAGE's ack header as the id", f.Command, id)
	}
	requeue, err := flag(f, "requeue", true)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	v := verdict{c.serials[serial], number, f.Command == wire.Nack && requeue}
	if name, ok := f.Lookup("transaction"); ok {
		return c.addToTransaction(name, func(t *transaction) { t.verdicts = append(t.verdicts, v) })
	}
	v.apply(v.claim())
	if v.sub != nil {
		c.unsynced[v.sub] = true
	}
	return nil
}

// syncAcks returns once the ACKs so far are on disk.
func (c *conn) syncAcks(ctx context.Context) error {
	c.mu.Lock()
	subs := slices.Collect(maps.Keys(c.unsynced))
	clear(c.unsynced)
	c.mu.Unlock()
	for _, sub := range subs {
		if err := sub.feed.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

// claim takes the deliveries that the verdict is about off its subscription's list.
func (v verdict) claim() (deliveries []uint16) {
	sub := v.sub
	if sub == nil {
		return nil
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	from, found := slices.BinarySearchFunc(sub.unacked, v.number, func(u unacked, n uint64) int { return cmp.Compare(u.number, n) })
	to := from
	if found {
		to++
	}
	if sub.mode == ackCumulative {
		from = 0
	}
	for _, u := range sub.unacked[from:to] {
		deliveries = append(deliveries, u.delivery)
	}
	sub.unacked = slices.Delete(sub.unacked, from, to)
	return deliveries
}

func (v verdict) apply(deliveries []uint16) {
	if v.refused {
		for _, id := range deliveries {
			v.sub.feed.Nack(id)
		}
	} else if len(deliveries) > 0 {
		v.sub.feed.Ack(deliveries...)
	}
}
