package budget

import (
	"bytes"
	"errors"
	"io"
	"syscall"

	"sluice/internal/wire/socket"
)

const (
	readSize  = 64 << 10 // the most that one read takes, unless a larger message is arriving
	burstSize = 16 << 10 // the most that waits for a burst, which is a TLS record
)

// A Buffer holds what has arrived on a connection and has not been parsed yet.
//
// Its array is paid for in one of three ways. A small one is the connection's allowance.
// An unfinished message that outgrows the allowance is reserved, and the connection is
// not read until that is granted. Room to read ahead, so that one read takes many
// messages, is a loan, and without one the Buffer takes less at a time. While it waits
// on plain TCP it holds only the unfinished message.
//
// One goroutine owns it. The zero Buffer has no budget.
type Buffer struct {
	memory   *Reservation
	reserved int   // the part of memory that is for the array
	borrowed int64 // the loan for the array

	array      *[]byte
	start, end int  // the bytes of array that have not been taken
	taken      bool // a message has been, since the last read
	stop       int  // how many bytes to hold at most after the next read; zero for any number
	burst      int  // the bytes read since the stream was last idle; on plain TCP, by the last Fill
	filled     bool // the last read took all the room that it was given

	raw     syscall.RawConn
	tryRead func(fd uintptr) bool // b.readNow, made once
	rawErr  error
}

// Charge has the buffer pay from r, which its owner may use for more. Call it before
// the first Fill, and Release after the last.
func (b *Buffer) Charge(r *Reservation) { b.memory = r }

// Bytes returns what has not been taken. It is good until the next Reserve or Fill.
func (b *Buffer) Bytes() []byte {
	if b.array == nil {
		return nil
	}
	return (*b.array)[b.start:b.end]
}

// Take passes over the first n bytes, which are whole messages.
func (b *Buffer) Take(n int) { b.start, b.taken = b.start+n, true }

// Skip passes over n bytes that are no message, such as a heart-beat.
func (b *Buffer) Skip(n int) { b.start += n }

// Cap returns the size of the array.
func (b *Buffer) Cap() int {
	if b.array == nil {
		return 0
	}
	return len(*b.array)
}

// Detach is Reservation.Detach for the buffer's reservation.
func (b *Buffer) Detach() (release func()) {
	b.reserved = 0
	return b.memory.Detach()
}

// Trim gives back the room to read ahead, for an owner that must wait before it parses.
// It moves the bytes.
func (b *Buffer) Trim() {
	if held := b.Bytes(); len(held) < b.Cap()/4*3 {
		old := b.array
		b.array, b.start, b.end = new(bytes.Clone(held)), 0, len(held)
		free(old)
	}
	if b.Cap() <= max(Allowance, b.reserved) {
		b.repay()
	}
}

// Release drops the bytes, and gives back their memory.
func (b *Buffer) Release() {
	b.start = b.end
	b.resize(0)
	b.repay()
	if b.reserved > 0 {
		_ = b.memory.Grow(-b.reserved) // to shrink cannot fail
		b.reserved = 0
	}
}

// Reserve waits for the memory to read more of the unfinished message, whose size is
// need, or unknown if that is zero. Fill does so too; this is for a caller that sets a
// deadline in between.
func (b *Buffer) Reserve(need int) error {
	if b.memory == nil {
		b.memory = new(Reservation)
	}
	held, size := b.end-b.start, 0
	switch {
	case need <= Allowance && held < Allowance:
	case held < b.reserved && !b.taken:
		size = b.reserved
	default:
		size = arraySize(nextSize(held, need, 2*held))
	}
	if b.taken && size > 0 {
		b.memory.Renew()
	}
	b.taken = false
	if size > b.reserved && held < b.Cap()/2 && b.memory.crowded() {
		b.Trim() // the wait may be long
	}
	if size != b.reserved {
		if err := b.memory.Grow(size - b.reserved); err != nil {
			return err
		}
		b.reserved = size
	}
	// An overdraft ends with its message, so none of the next is read under it.
	b.stop = 0
	if size > 0 && need > held && b.memory.overdrawn() {
		b.stop = need
	}
	return nil
}

// Fill waits for more bytes from src, and takes what has come. src must be the same each time if
// it is a TCP connection. need is as for Reserve.
func (b *Buffer) Fill(src io.Reader, need int) error {
	if err := b.Reserve(need); err != nil {
		return err
	}
	if b.tryRead == nil {
		b.raw, b.tryRead = socket.Raw(src), b.readNow
	}
	held := b.end - b.start
	b.memory.BeginRead()
	err := b.read(src)
	b.memory.EndRead(b.end - b.start - held)
	return err
}

func (b *Buffer) read(src io.Reader) error {
	if b.raw != nil {
		if err := b.raw.Read(b.tryRead); err != nil {
			return err
		}
		return b.rawErr
	}
	size := readSize
	switch {
	case b.reserved > 0:
		size = b.reserved // a peer that stalls now must not sit on a loan
	case b.start == b.end && !b.filled:
		// Room for a burst like the last, so that it is one batch and not two.
		size, b.burst = min(b.burst+1, burstSize), 0
	}
	room := b.room(size)
	n, err := src.Read(room)
	b.end, b.burst, b.filled = b.end+n, min(b.burst+n, burstSize), n == len(room)
	if n > 0 {
		return nil // a stream gives its error again
	}
	return err
}

// readNow reads what the socket has. If that is nothing, it gives back the memory that
// it does not need before the runtime parks the goroutine.
func (b *Buffer) readNow(fd uintptr) (done bool) {
	// Thousands may be held up while they handle what they have read, so the first room is
	// only for about as much as last time.
	wanted := min(b.end-b.start+2*b.burst+1, readSize)
	room := b.room(wanted)
	n, err := socket.Read(fd, room)
	if !errors.Is(err, socket.ErrWouldBlock) {
		b.end, b.burst, b.rawErr = b.end+n, n, err
		if n == len(room) && arraySize(wanted) < readSize {
			b.readRest(fd)
		}
		return true
	}
	if held := b.end - b.start; held < b.Cap()/4 || b.Cap() > max(Allowance, b.reserved) {
		b.resize(held)
	}
	b.repay()
	return false
}

// readRest takes the rest of a burst that has outgrown its room, so that it is one batch
// and not two.
func (b *Buffer) readRest(fd uintptr) {
	room := b.room(readSize)
	if len(room) == 0 {
		return
	}
	n, _ := socket.Read(fd, room) // if the stream has ended, the next Fill finds that
	b.end, b.burst = b.end+n, b.burst+n
}

// room returns where to read, in an array of the wanted size if that can be borrowed.
func (b *Buffer) room(wanted int) []byte {
	size := max(arraySize(wanted), b.reserved)
	if paid := max(Allowance, b.reserved); size <= paid {
		b.repay()
	} else if !b.borrow(int64(size)) {
		size = paid
	}
	if b.Cap() != size {
		b.resize(size)
	} else if b.start > 0 {
		b.start, b.end = 0, copy(*b.array, b.Bytes())
	}
	if b.stop > 0 {
		size = min(size, b.stop)
	}
	return (*b.array)[b.end:size]
}

// borrow makes the loan this size, or else repays it.
func (b *Buffer) borrow(size int64) bool {
	budget := b.memory.budget
	if budget == nil || size == b.borrowed {
		return true
	}
	limit := budget.lendable
	if b.raw == nil { // such a read keeps its array while it waits
		limit = budget.lastingLimit() / 2
	}
	b.repay()
	if budget.lend(size, limit) {
		b.borrowed = size
	}
	return b.borrowed > 0
}

func (b *Buffer) repay() {
	if b.borrowed > 0 {
		b.memory.budget.lent.Add(-b.borrowed)
		b.borrowed = 0
	}
}

// resize moves the bytes to the smallest array that has size bytes.
func (b *Buffer) resize(size int) {
	old, held := b.array, b.Bytes()
	b.array = nil
	if size > 0 {
		b.array = allocate(size)
		copy(*b.array, held)
	}
	b.start, b.end = 0, len(held)
	free(old)
}
