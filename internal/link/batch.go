package link

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"sluice/internal/message"
)

// A batch is laid out in columns, because like compresses best next to like:
//
//	section   run (8 bytes), end, count, then as fields: heads, and the columns below;
//	          then, from version 2 on, 1 if it is cut short or else 0, and a cursor with gaps if there are any
//	section   the payloads, end to end
//
// A section is a byte (0: plain, 1: zstd) and a field. A head is a message's stored
// form without what the columns and payloads hold. One device's messages have the
// same head, which is sent once.
const (
	columnHead  = iota // uvarint: which head
	columnSize         // uvarint: the payload's length
	columnPlace        // this and the rest are varints: the change from the message before
	columnSeq
	columnTime
	columnTTL   // in milliseconds
	columnAge   // in ageUnits; version 1 lacks this and the next, and each is empty if all are zero
	columnFirst // the place at the first site of a chain
	columns
)

// ageUnit is coarse, so that live messages have no age and a backlog's compress to nothing.
const ageUnit = 100 * time.Millisecond

// maxAge leaves room to add to an age.
const maxAge = 100 * 365 * 24 * time.Hour

func columnsOf(version int) int {
	if version < 2 {
		return columnAge
	}
	return columns
}

// The limits of a batch. MaxBytes counts each message's head and payload.
const (
	MaxMessages = 4096
	MaxBytes    = 32 << 20

	maxPlain = MaxBytes + MaxMessages*(columns+1)*binary.MaxVarintLen64
	maxFrame = maxPlain + 64
)

// ErrTooLarge is the error for a batch that is over the limits.
var ErrTooLarge = fmt.Errorf("a link carries at most %d MiB at once", MaxBytes>>20)

const errBatch = violation("a batch is malformed, or over the limits of size")

// All links share the coders. They are made at start, since their channels must
// not belong to any one testing/synctest bubble.
var encoder, decoder = newEncoder(), newDecoder()

func coders() int { return min(runtime.GOMAXPROCS(0), 4) }

// newEncoder takes the fastest level. On JSON readings that also packs smaller than the
// default, and on logs and binary values it is within 6%.
func newEncoder() *zstd.Encoder {
	e, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(coders()),
		zstd.WithWindowSize(512<<10), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
	if err != nil {
		panic(err)
	}
	e.EncodeAll([]byte{0}, nil)
	return e
}

func newDecoder() *zstd.Decoder {
	d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(coders()), zstd.WithDecoderMaxMemory(maxPlain))
	if err != nil {
		panic(err)
	}
	return d
}

// A Batch is messages of one run of one lane, in order.
type Batch struct {
	Run   uint64
	End   uint64 // the last place that it accounts for, which need not be an item's
	Items []Item

	// Gaps has the runs of the sender's cursor that list any. It does not cross in version 1.
	Gaps message.Cursor

	// Cut says that the link cut this from a batch that goes on. The sender lets go only of whole ones.
	Cut bool
}

// An Item is a message and its place in the sender's run. The message's TTL is
// what was left of it when it was sent, and its Age is as of then. Its Ingress and Received do not cross,
// and of its Hop, only Only and First do.
type Item struct {
	Place   uint64
	Message message.Message
}

type packer struct {
	known                      map[string]uint64
	head, heads, meta, payload []byte
	column                     [columns][]byte
}

var packers = sync.Pool{New: func() any { return &packer{known: map[string]uint64{}} }}

func (p *packer) release() {
	if cap(p.payload)+cap(p.heads) > 4<<20 {
		return
	}
	clear(p.known)
	p.heads, p.payload = p.heads[:0], p.payload[:0]
	for i := range p.column {
		p.column[i] = p.column[i][:0]
	}
	packers.Put(p)
}

// A part is the first messages of a batch, packed as a batch of their own.
type part struct {
	body          []byte
	items, weight int
}

// cut lays out, for a version of the protocol, as many messages as weigh no more than limit, or else one.
// Where it can, it keeps the pieces of one message together.
func (b *Batch) cut(version, limit int) (part, error) {
	p, err := b.cutBefore(version, limit, len(b.Items))
	if err != nil || p.items == len(b.Items) {
		return p, err
	}
	start := p.items
	for start > 0 && b.Items[start].continues(&b.Items[start-1]) {
		start--
	}
	if start == 0 || start == p.items {
		return p, nil
	}
	return b.cutBefore(version, limit, start)
}

func (it *Item) continues(last *Item) bool {
	first := &it.Message.Hop.First
	return first.Piece.Follows && first.Mark == last.Message.Hop.First.Mark
}

// cutBefore is cut for no more than so many messages.
func (b *Batch) cutBefore(version, limit, most int) (part, error) {
	p := packers.Get().(*packer)
	defer p.release()
	var before [columns]int64
	var used [columns]bool
	total, count, end := 0, len(b.Items), b.End
	for i := range b.Items {
		m := b.Items[i].Message
		now := [columns]int64{
			columnPlace: int64(b.Items[i].Place), columnSeq: int64(m.ID.Seq), columnTime: m.Time, columnTTL: m.TTL.Milliseconds(),
			columnAge: int64(min(m.Age, maxAge) / ageUnit), columnFirst: int64(m.Hop.First.Mark.Place),
		}
		if m.TTL > 0 {
			now[columnTTL] = max(now[columnTTL], 1)
		}
		payload := m.Payload
		m.ID.Seq, m.Time, m.Received, m.TTL, m.Ingress, m.Payload = 0, 0, 0, 0, "", nil
		m.Offer, m.Age, m.Queued = message.OfferUnknown, 0, m.Queued.Truncate(time.Second)
		m.Hop = message.Hop{Only: m.Hop.Only, First: m.Hop.First}
		m.Hop.First.Mark.Place = 0
		if version < 2 { // A head must have no field that version 1 does not know.
			m.Hop, m.Clock, m.Queued, m.Rank, m.Will, m.BirthLost = message.Hop{}, message.SiteClock, 0, 0, false, false
		}
		p.head = m.Append(p.head[:0])
		size := len(p.head) + len(payload)
		// A cursor cannot tell two messages of one place apart.
		if i > 0 && (i >= most || weigh(i+1, total+size) > limit) && b.Items[i].Place != b.Items[i-1].Place {
			count, end = i, b.Items[i-1].Place
			break
		}
		total += size
		if total > MaxBytes || i >= MaxMessages {
			return part{}, ErrTooLarge
		}
		index, ok := p.known[string(p.head)]
		if !ok {
			index = uint64(len(p.known))
			p.known[string(p.head)], p.heads = index, message.AppendField(p.heads, p.head)
		}
		p.column[columnHead] = binary.AppendUvarint(p.column[columnHead], index)
		p.column[columnSize] = binary.AppendUvarint(p.column[columnSize], uint64(len(payload)))
		for c := columnPlace; c < columns; c++ {
			p.column[c], used[c] = binary.AppendVarint(p.column[c], now[c]-before[c]), used[c] || now[c] != 0
		}
		before, p.payload = now, append(p.payload, payload...)
	}
	p.meta = binary.AppendUvarint(binary.LittleEndian.AppendUint64(p.meta[:0], b.Run), end)
	p.meta = binary.AppendUvarint(p.meta, uint64(count))
	p.meta = message.AppendField(p.meta, p.heads)
	for c := columnAge; c < columns; c++ {
		if !used[c] {
			p.column[c] = p.column[c][:0]
		}
	}
	for _, column := range p.column[:columnsOf(version)] {
		p.meta = message.AppendField(p.meta, column)
	}
	if version >= 2 && count < len(b.Items) {
		p.meta = append(p.meta, 1)
	} else if version >= 2 {
		p.meta = append(p.meta, 0)
	}
	if version >= 2 && len(b.Gaps) > 0 {
		p.meta = b.Gaps.Append(p.meta)
	}
	return part{p.appendSection(p.appendSection(nil, p.meta), p.payload), count, weigh(count, total)}, nil
}

func (p *packer) appendSection(b, plain []byte) []byte {
	p.head = encoder.EncodeAll(plain, p.head[:0])
	if len(p.head) < len(plain) {
		return message.AppendField(append(b, 1), p.head)
	}
	return message.AppendField(append(b, 0), plain)
}

func readSection(f *message.Fields) ([]byte, error) {
	packed, data := f.Uvarint(), f.Bytes()
	switch {
	case f.Short || packed > 1:
		return nil, errBatch
	case packed == 0:
		return data, nil
	default:
		plain, err := decoder.DecodeAll(data, nil)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errBatch, err)
		}
		return plain, nil
	}
}

// unpack reads a batch. Its messages point into body, or into memory of their own.
func unpack(body []byte, version int) (*Batch, error) {
	sections := message.Fields{Rest: body}
	meta, err := readSection(&sections)
	if err != nil {
		return nil, err
	}
	payloads, err := readSection(&sections)
	if err != nil {
		return nil, err
	}
	f := message.Fields{Rest: meta}
	run, end, count, heads := f.Uint64(), f.Uvarint(), f.Count(), message.Fields{Rest: f.Bytes()}
	var column [columns]message.Fields
	var filled [columns]bool
	for c := range columnsOf(version) {
		column[c].Rest = f.Bytes()
		filled[c] = c < columnAge || len(column[c].Rest) > 0
	}
	cut := version >= 2 && f.Uvarint() != 0
	var gaps message.Cursor
	if version >= 2 && len(f.Rest) > 0 && len(f.Rest) <= maxResume/2 {
		gaps, err = message.ParseCursor(f.Rest)
		f.Rest = nil
	}
	if err != nil || f.Short || count > MaxMessages || len(f.Rest)+len(sections.Rest) > 0 {
		return nil, errBatch
	}

	type head struct{ first, size int } // the first item that has it, and its length
	var known []head
	var now [columns]int64
	b, total := &Batch{Run: run, End: end, Gaps: gaps, Cut: cut, Items: make([]Item, count)}, len(payloads)
	for i := range b.Items {
		m := &b.Items[i].Message
		index, size := column[columnHead].Uvarint(), column[columnSize].Uvarint()
		if index > uint64(len(known)) || size > uint64(len(payloads)) {
			return nil, errBatch
		}
		if index == uint64(len(known)) {
			stored := heads.Bytes()
			if m.Decode(stored) != nil {
				return nil, errBatch
			}
			m.Hop = message.Hop{Only: m.Hop.Only, First: m.Hop.First}
			known = append(known, head{i, len(stored)})
		}
		for c := columnPlace; c < columns; c++ {
			if filled[c] {
				now[c] += column[c].Varint()
			}
		}
		overflow, ttl := bits.Mul64(uint64(now[columnTTL]), uint64(time.Millisecond))
		total += known[index].size
		if total > MaxBytes || overflow != 0 || int64(ttl) < 0 || uint64(now[columnAge]) > uint64(maxAge/ageUnit) {
			return nil, errBatch
		}
		*m = b.Items[known[index].first].Message
		b.Items[i].Place, m.ID.Seq, m.Time, m.TTL = uint64(now[columnPlace]), uint64(now[columnSeq]), now[columnTime], time.Duration(ttl)
		m.Age = time.Duration(now[columnAge]) * ageUnit
		if m.Hop.First.Sender != "" {
			m.Hop.First.Mark.Place = uint64(now[columnFirst])
		}
		m.Payload, payloads = payloads[:size:size], payloads[size:]
	}
	for _, c := range column {
		if c.Short || len(c.Rest)+len(heads.Rest)+len(payloads) > 0 {
			return nil, errBatch
		}
	}
	return b, nil
}
