package buffer

import (
	"encoding/binary"

	"sluice/internal/message"
)

// An op is the body of a frame in the store's log: a kind, and then
//
//	put            key, value
//	delete         key
//	push           run, number, a count and that many queues, data
//	remove         queue, number
//	drop           queue
//	delete prefix  prefix
//
// A new push has a zero run and number, and takes its segment's run and its
// frame's sequence number. Compaction writes them out when it copies the item.
type op struct {
	kind        byte
	name        string
	run, number uint64
	queues      []string
	data        []byte
}

const (
	opPut = iota + 1
	opDelete
	opPush
	opRemove
	opDrop
	opDeletePrefix
)

func (o op) append(frames []byte) []byte {
	b, start := beginFrame(frames)
	b = append(b, o.kind)
	switch o.kind {
	case opPush:
		b = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, o.run), o.number), uint64(len(o.queues)))
		for _, name := range o.queues {
			b = message.AppendField(b, name)
		}
	case opRemove:
		b = binary.AppendUvarint(message.AppendField(b, o.name), o.number)
	default:
		b = message.AppendField(b, o.name)
	}
	return endFrame(append(b, o.data...), start)
}

// decode borrows body, and reuses the memory of queues. An op that is cut short, or
// of no known kind, is not ok.
func (o *op) decode(body []byte) (ok bool) {
	f := message.Fields{Rest: body}
	kind := f.Uvarint()
	*o = op{kind: byte(kind), queues: o.queues[:0]}
	switch kind {
	case opPut:
		o.name = f.Text()
		o.data = f.Rest
	case opPush:
		o.run, o.number = f.Uvarint(), f.Uvarint()
		for range f.Count() {
			o.queues = append(o.queues, f.Text())
		}
		o.data = f.Rest
	case opRemove:
		o.name, o.number = f.Text(), f.Uvarint()
	case opDelete, opDrop, opDeletePrefix:
		o.name = f.Text()
	default:
		return false
	}
	return !f.Short
}
