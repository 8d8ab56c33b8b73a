package link

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/internal/message"
)

const (
	// olderAge is as long as Kafka keeps a command by default, and so as far back as a
	// standby that has been down can read.
	olderAge = 7 * 24 * time.Hour

	// A lane's older fingerprints take a twentieth of the room for state at most, at about olderBytes each.
	olderShare, olderBytes = 20, 100
)

// older is the fingerprints of one lane that no longer fit an Inbox's memory. A standby hub may
// hold any number of commands, so they move to disk alone and are forgotten by age or for room:
//
//	link/NAME/older/LANE/has/FINGERPRINT   nothing
//	link/NAME/older/LANE/page/PAGE         when it moved, and its fingerprints
//
// Whoever holds the lane's turn owns it.
type older struct {
	buffer   *buffer.Buffer
	prefix   string
	from     string // the pages before this key are deleted, though perhaps not yet synced
	any      bool
	unsynced []moved
}

// moved is fingerprints that are on their way to the disk, where they cannot be looked up yet.
type moved struct {
	receipt      ingress.Receipt
	fingerprints map[uint64]bool
}

func newOlder(b *buffer.Buffer, prefix string) *older {
	keys, _ := b.StateSize(prefix)
	return &older{buffer: b, prefix: prefix, any: keys > 0}
}

func (o *older) key(fingerprint uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(o.prefix+"has/"), fingerprint))
}

func (o *older) has(fingerprint uint64) (bool, error) {
	if !o.any {
		return false, nil
	}
	for len(o.unsynced) > 0 && o.unsynced[0].receipt.Ready() {
		o.unsynced = slices.Delete(o.unsynced, 0, 1)
	}
	if slices.ContainsFunc(o.unsynced, func(m moved) bool { return m.fingerprints[fingerprint] }) {
		return true, nil
	}
	_, found, err := o.buffer.Get(o.key(fingerprint))
	return found, err
}

// add stages the fingerprints that begin at a page, and the removal of some that are too old
// or too many. Call submitted if the buffer takes the batch.
func (o *older) add(p *ingress.Publisher, page uint64, fingerprints []uint64) (submitted func(ingress.Receipt), err error) {
	if len(fingerprints) == 0 {
		return func(ingress.Receipt) {}, nil
	}
	from, err := o.trim(p, len(fingerprints))
	if err != nil {
		return nil, err
	}
	set, value := map[uint64]bool{}, binary.LittleEndian.AppendUint64(nil, uint64(o.buffer.Now()))
	for _, fingerprint := range fingerprints {
		set[fingerprint], value = true, binary.LittleEndian.AppendUint64(value, fingerprint)
		p.Put(o.key(fingerprint), nil)
	}
	p.Put(fmt.Sprintf("%spage/%016x", o.prefix, page), value)
	return func(receipt ingress.Receipt) {
		o.from, o.any, o.unsynced = from, true, append(o.unsynced, moved{receipt, set})
	}, nil
}

// trim removes up to twice as many as are coming, so that it catches up in small commits.
func (o *older) trim(p *ingress.Publisher, coming int) (from string, err error) {
	kept, _ := o.buffer.StateSize(o.prefix + "has/")
	surplus, removed := kept+coming-int(o.buffer.QueueSpace()/olderShare/olderBytes), 0
	from = o.from
	err = o.buffer.ScanFrom(o.prefix+"page/", from, func(key string, value []byte) error {
		f := message.Fields{Rest: value}
		age := time.Duration(o.buffer.Now() - int64(f.Uint64()))
		if removed >= 2*coming || removed >= surplus && age < olderAge {
			return buffer.StopScan
		}
		for ; len(f.Rest) >= 8; removed++ {
			p.Delete(o.key(f.Uint64()))
		}
		p.Delete(key)
		from = key + "\x00"
		return nil
	})
	return from, err
}
