package bridge

import (
	"hash/maphash"
	"maps"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// receipts remember the last stored message of each packet id, so that one which the broker
// sends again after a broken connection is not admitted twice. A message is taken for a resend
// only if the broker cannot have read the first one's ack, and so cannot have freed its id.
// The goroutine that reads the backlog owns them. The zero value is ready.
type receipts struct {
	byID    map[uint16]receipt
	current *mqtt.Client // the last connection that has brought a new message
}

type receipt struct {
	digest uint64
	from   *mqtt.Client
	ack    mqtt.AckPlace
}

var digestSeed = maphash.MakeSeed()

func digest(m *message.Message) uint64 {
	return maphash.Comparable(digestSeed, [2]uint64{maphash.String(digestSeed, m.Topic), maphash.Bytes(digestSeed, m.Payload)})
}

// stored reports whether an arrival is a message that is on disk already.
func (r *receipts) stored(a arrival) bool {
	if a.m.QoS == 0 {
		return false
	}
	if !a.dup && a.from != r.current { // Resends come before anything new.
		r.current = a.from
		maps.DeleteFunc(r.byID, func(_ uint16, old receipt) bool { return old.from != a.from })
	}
	old, known := r.byID[a.id]
	return known && a.dup && old.digest == a.digest && a.from.Resends(old.from, old.ack)
}

// acknowledge is for an arrival that is on disk.
func (r *receipts) acknowledge(a arrival) {
	if a.m.QoS == 0 {
		return
	}
	if r.byID == nil {
		r.byID = map[uint16]receipt{}
	}
	r.byID[a.id] = receipt{a.digest, a.from, a.from.Ack(a.m.QoS, a.id)}
}
