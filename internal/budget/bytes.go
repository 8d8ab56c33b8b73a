package budget

import (
	"math/bits"
	"sync"
)

const smallestArray = 512

// arrays holds, at index n, spare arrays of 1<<n bytes.
var arrays [31]sync.Pool

func class(size int) int { return bits.Len(uint(max(size, smallestArray) - 1)) }

// arraySize returns the length of the array that allocate gives for this size.
func arraySize(size int) int { return 1 << class(size) }

func allocate(size int) *[]byte {
	if array, ok := arrays[class(size)].Get().(*[]byte); ok {
		return array
	}
	return new(make([]byte, arraySize(size)))
}

// free leaves an array that allocate did not give to the collector.
func free(array *[]byte) {
	if array != nil && len(*array) == arraySize(len(*array)) {
		arrays[class(len(*array))].Put(array)
	}
}

// Bytes is a message in an array that is used again once it is freed.
type Bytes struct {
	array  *[]byte
	length int
}

// Data returns the message, which is good until Free.
func (b *Bytes) Data() []byte {
	if b.array == nil {
		return nil
	}
	return (*b.array)[:b.length:b.length]
}

// Free gives the array back, and leaves its reservation as it is.
func (b *Bytes) Free() {
	free(b.array)
	*b = Bytes{}
}
