package buffer

import (
	"encoding/binary"
	"sync"

	"sluice/internal/message"
)

// A Batch is writes that become durable together or not at all. Its methods copy
// what they are given. The zero value is ready for use, by one goroutine, and
// holds no memory between a Submit and its next write.
type Batch struct {
	// Lazy says that nobody waits for this batch, so it forces no sync. It goes
	// with the next commit, or within a tenth of a second.
	Lazy bool

	// Occasional says that the batch's publisher speaks seldom, so that a moment's wait does not
	// limit its rate. Unless it is urgent, it forces no sync within 2 ms of the start of the last.
	Occasional bool

	// Relayed lets the batch use the room kept for other sites. Two sites that are
	// both full can then still empty into each other.
	Relayed bool

	// Overdraws, if it is set and returns true, lets it use what Overdraw has granted too. It is called under the buffer's lock.
	Overdraws func() bool

	// Prompt lets the batch join the next commit however large that is already, so
	// that a stuck disk cannot block a caller who holds a lock. The caller must bound
	// how much it submits so.
	Prompt bool

	// Share, if set, is charged for what the batch appends to the lanes. The batch
	// waits while that is taken, as it does for a full lane.
	Share *Share

	// Derived says that the batch's messages are made of what the buffer already holds,
	// and cannot free until they are written. Only a full disk makes it wait: see Pace.
	Derived bool

	// Grows says that the batch brings new state for a publisher, so it waits while
	// there is no Room, as it does for a full lane. A batch that frees room must not
	// set it, or it would wait for itself.
	Grows bool

	*staged
}

// staged is a batch's memory.
type staged struct {
	frames [logCount][]byte
	moves  []move
	then   []func(Receipt)
	when   []func() bool

	optional []optionalWrites
}

// optionalWrites are a stretch of the store's frames.
type optionalWrites struct {
	from, to int
	keep     func() bool
}

type move struct {
	cursor *Cursor
	to     Position
}

var stagedPool = sync.Pool{New: func() any { return new(staged) }}

func (b *Batch) stage() *staged {
	if b.staged == nil {
		b.staged = stagedPool.Get().(*staged)
	}
	return b.staged
}

// Append adds a message to a lane, once for all its addresses. A record's body is
// the count of addresses, their indexes in the segment's header, and the message.
func (b *Batch) Append(lane message.Lane, to []*Address, m *message.Message) {
	frames, start := beginFrame(b.stage().frames[lane])
	frames = binary.AppendUvarint(frames, uint64(len(to)))
	for _, a := range to {
		frames = binary.AppendUvarint(frames, a.index)
	}
	b.frames[lane] = endFrame(m.Append(frames), start)
}

func (b *Batch) add(o op) { b.stage().frames[storeLog] = o.append(b.stage().frames[storeLog]) }

// Put sets a state key. Keys that begin with "buffer/" are the buffer's own.
func (b *Batch) Put(key string, value []byte) { b.add(op{kind: opPut, name: key, data: value}) }

// Delete removes a state key, if it is there.
func (b *Batch) Delete(key string) { b.add(op{kind: opDelete, name: key}) }

// DeletePrefix removes every state key that has the prefix, at the cost of one.
func (b *Batch) DeletePrefix(prefix string) { b.add(op{kind: opDeletePrefix, name: prefix}) }

// Push adds an item to the end of each queue, and stores its data once.
func (b *Batch) Push(data []byte, queues ...string) {
	if len(queues) > 0 {
		b.add(op{kind: opPush, queues: queues, data: data})
	}
}

// Remove takes an item out of a queue, if it is there.
func (b *Batch) Remove(queue string, number uint64) {
	b.add(op{kind: opRemove, name: queue, number: number})
}

// Drop takes every item out of a queue.
func (b *Batch) Drop(queue string) { b.add(op{kind: opDrop, name: queue}) }

// Advance moves a cursor, and saves it, in the same commit as the rest.
func (b *Batch) Advance(c *Cursor, to Position) {
	b.stage().moves = append(b.stage().moves, move{c, to})
}

// Then has Submit call f if the batch is taken, which is before it is synced. The
// calls for all batches come one at a time, in their order on disk, under the
// buffer's lock: f must be quick, and must not call the buffer.
func (b *Batch) Then(f func(Receipt)) { b.stage().then = append(b.stage().then, f) }

// When makes the batch wait, as one that Grows does, until hasRoom is true. It is for a
// caller that divides the Room further. hasRoom is asked under the buffer's lock, again
// after each commit and each second: it may call Room and Fill, and nothing else here.
func (b *Batch) When(hasRoom func() bool) { b.stage().when = append(b.stage().when, hasRoom) }

// Optional stages the state writes that write makes, which Submit leaves out unless keep is true.
// It asks keep once, as it takes the batch, in the way that it calls Then's functions and before those.
func (b *Batch) Optional(write func(), keep func() bool) {
	from := len(b.stage().frames[storeLog])
	write()
	b.optional = append(b.optional, optionalWrites{from, len(b.frames[storeLog]), keep})
}

func (s *staged) dropUnkept() {
	frames := s.frames[storeLog]
	kept, next := frames[:0], 0
	for _, o := range s.optional {
		if !o.keep() {
			kept, next = append(kept, frames[next:o.from]...), o.to
		}
	}
	if next > 0 {
		s.frames[storeLog] = append(kept, frames[next:]...)
	}
}

// DropAppends takes the lanes' messages out of the batch, and returns how many there were.
func (b *Batch) DropAppends() (n int) {
	if b.staged == nil {
		return 0
	}
	for lane := range message.Lanes {
		for frames := b.frames[lane]; len(frames) > 0; n++ {
			_, frames = cutFrame(frames)
		}
		b.frames[lane] = b.frames[lane][:0]
	}
	return n
}

// Size is how many bytes the batch will write.
func (b *Batch) Size() (n int) {
	if b.staged != nil {
		for _, frames := range b.frames {
			n += len(frames)
		}
	}
	return n
}

// Reset discards the batch's writes and clears its settings.
func (b *Batch) Reset() {
	if s := b.staged; s != nil {
		for i := range s.frames {
			s.frames[i] = s.frames[i][:0]
		}
		clear(s.then)
		clear(s.moves)
		clear(s.when)
		clear(s.optional)
		s.optional = s.optional[:0]
		s.then, s.moves, s.when = s.then[:0], s.moves[:0], s.when[:0]
		stagedPool.Put(s)
	}
	*b = Batch{}
}
