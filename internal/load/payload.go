package load

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"sync"
)

const (
	beforeDevice = `{"device":"`
	beforeSeq    = `","seq":`
	beforePad    = `,"pad":"`
	afterPad     = `"}`
)

// padding is cut from random digits, so that payloads do not compress to nothing.
var padding = sync.OnceValue(func() []byte {
	digits, random := make([]byte, 1<<20), rand.New(rand.NewPCG(1, 2))
	for i := range digits {
		digits[i] = '0' + byte(random.IntN(10))
	}
	return digits
})

// AppendPayload appends the message that a device sends under this number.
func AppendPayload(b []byte, device string, seq, size int) []byte {
	end := len(b) + size - len(afterPad)
	b = append(append(append(b, beforeDevice...), device...), beforeSeq...)
	b = append(strconv.AppendInt(b, int64(seq), 10), beforePad...)

	from := uint32(seq)
	for i := range len(device) {
		from = from*2654435761 + uint32(device[i])
	}
	digits := padding()
	for pad := digits[from%uint32(len(digits)):]; len(b) < end; pad = digits {
		b = append(b, pad[:min(len(pad), end-len(b))]...)
	}
	return append(b, afterPad...)
}

// identify returns which message a payload claims to be, or a number below zero.
func identify(payload []byte) (device []byte, seq int) {
	device, rest, _ := bytes.Cut(bytes.TrimPrefix(payload, []byte(beforeDevice)), []byte(beforeSeq))
	number, _, _ := bytes.Cut(rest, []byte(beforePad))
	seq, err := strconv.Atoi(string(number))
	if err != nil {
		return nil, -1
	}
	return device, seq
}
