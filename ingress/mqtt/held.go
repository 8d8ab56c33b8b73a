package mqtt

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"sluice/internal/budget"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// A heldPacket waits in a stall, from when it is read until it is submitted.
type heldPacket struct {
	frame     mqtt.Frame
	number    uint64 // in the order of reading
	size      int    // in memory
	topic     string // of a PUBLISH that is retained, or that has an alias
	origin    uint64
	qos0      bool
	retain    bool
	overtakes bool
}

// heldOverhead is about what a heldPacket takes beyond its bytes.
const heldOverhead = 96

func (h *heldPacket) decode(p *mqtt.Publish, v mqtt.Version) {
	_ = p.Decode(h.frame, v) // the reader has decoded it once
	p.Message.Origin = h.origin
	if h.topic != "" {
		p.Message.Topic = h.topic
	}
}

func (h *heldPacket) changesSubscriptions() bool {
	return h.frame.Type() == mqtt.SUBSCRIBE || h.frame.Type() == mqtt.UNSUBSCRIBE
}

// A holdQueue is a stall's packets. It is safe for concurrent use.
type holdQueue struct {
	loan *budget.Loan

	mu         sync.Mutex
	ordered    []*heldPacket
	overtaking []*heldPacket // messages of QoS 0 that may go ahead of the ordered
	last       uint64
	size       int                      // of those two lists
	retained   map[string]retainedCount // by topic
	changes    int                      // SUBSCRIBE and UNSUBSCRIBE packets
	refusing   bool                     // no more is held, and the connection ends once the rest is submitted
	over       bool
}

type retainedCount struct{ all, ordered int }

// An outcome is what became of a packet that was offered to a holdQueue.
type outcome int

const (
	held        outcome = iota
	refused             // it is dropped, with no ack
	independent         // it need not wait for what is held
	caughtUp            // nothing is held any more
)

// adopt counts the batch that a stall begins with, and returns what stands for it.
func (q *holdQueue) adopt(b *batch) []*heldPacket {
	staged := []*heldPacket{{size: b.size}}
	for topic := range bytes.SplitSeq(b.retained, []byte{0}) {
		if len(topic) > 0 {
			staged = append(staged, &heldPacket{topic: string(topic), retain: true})
		}
	}
	for _, h := range staged {
		q.count(h, 1)
	}
	return staged
}

// add holds a copy of a packet. p is the packet decoded, if it is a PUBLISH.
func (q *holdQueue) add(f mqtt.Frame, p *mqtt.Publish, v mqtt.Version) outcome {
	h := &heldPacket{frame: f}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.over:
		return caughtUp
	case h.changesSubscriptions() && q.changes == 0 && !q.retainsFor(f, v):
		return independent
	case q.refusing:
		return refused
	}
	if p != nil {
		m := &p.Message
		h.qos0, h.retain, h.origin = m.QoS == 0, m.Retain, m.Origin
		if p.Alias != 0 {
			h.topic = m.Topic // which is the alias table's own copy
		} else if m.Retain {
			h.topic, h.size = strings.Clone(m.Topic), len(m.Topic)
		}
		// A retained value that overtook an older one would be replaced by it.
		h.overtakes = h.qos0 && (!h.retain || q.retained[h.topic].ordered == 0)
	}
	q.last++
	h.frame.Body, h.number, h.size = bytes.Clone(f.Body), q.last, h.size+heldOverhead+len(f.Body)
	if h.overtakes {
		q.overtaking = append(q.overtaking, h)
	} else {
		q.ordered = append(q.ordered, h)
	}
	q.size += h.size
	q.count(h, 1)
	return held
}

// retainsFor reports whether a SUBSCRIBE must see a retained value that is still held.
func (q *holdQueue) retainsFor(f mqtt.Frame, v mqtt.Version) bool {
	var p mqtt.Subscribe
	if f.Type() != mqtt.SUBSCRIBE || p.Decode(f, v) != nil {
		return false
	}
	for topic := range q.retained {
		if slices.ContainsFunc(p.Subscriptions, func(s mqtt.Subscription) bool { return message.Match(s.Filter, topic) }) {
			return true
		}
	}
	return false
}

func (q *holdQueue) count(h *heldPacket, n int) {
	q.loan.Add(n * h.size)
	if h.changesSubscriptions() {
		q.changes += n
	}
	if !h.retain {
		return
	}
	if q.retained == nil {
		q.retained = map[string]retainedCount{}
	}
	count := q.retained[h.topic]
	count.all += n
	if !h.overtakes {
		count.ordered += n
	}
	q.retained[h.topic] = count
	if count.all == 0 {
		delete(q.retained, h.topic)
	}
}

// next takes the oldest packet, if there is one and it can join the batch.
func (q *holdQueue) next(b *batch) *heldPacket {
	q.mu.Lock()
	defer q.mu.Unlock()
	from := &q.ordered
	if len(q.ordered) == 0 || len(q.overtaking) > 0 && q.overtaking[0].number < q.ordered[0].number {
		from = &q.overtaking
	}
	if len(*from) == 0 {
		return nil
	}
	if h := (*from)[0]; b.size > 0 && (h.changesSubscriptions() || h.qos0 != b.qos0) {
		return nil
	}
	return q.takeFirst(from)
}

func (q *holdQueue) nextOvertaking() *heldPacket {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.overtaking) == 0 {
		return nil
	}
	return q.takeFirst(&q.overtaking)
}

func (q *holdQueue) takeFirst(packets *[]*heldPacket) *heldPacket {
	h := (*packets)[0]
	(*packets)[0] = nil
	*packets, q.size = (*packets)[1:], q.size-h.size
	return h
}

// release forgets packets that have been submitted.
func (q *holdQueue) release(packets []*heldPacket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, h := range packets {
		q.count(h, -1)
	}
}

// finish reports whether all has been submitted. If so, nothing more is held.
func (q *holdQueue) finish() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.over = len(q.ordered)+len(q.overtaking) == 0 && !q.refusing
	return q.over
}

// close drops what is held. What comes later is refused, unless all was submitted: no
// message may be stored after one that was dropped.
func (q *holdQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ordered, q.overtaking, q.size, q.refusing = nil, nil, 0, true
	q.loan.Release()
}

func (q *holdQueue) refuse() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusing = true
}

func (q *holdQueue) isRefusing() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.refusing
}

func (q *holdQueue) bytes() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.size
}

// affordable reports whether all stalls together are within their share of the memory.
func (q *holdQueue) affordable() bool { return q.loan.Grow(0) }
