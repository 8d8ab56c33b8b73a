package egress

import (
	"testing"

	"github.com/klauspost/compress/snappy"
)

func FuzzSpiltPage(f *testing.F) {
	f.Add([]byte("\x05plant\x01\x00\x00\x00\x00\x00\x00\x00\x07\x80\x80\x01"))
	f.Fuzz(func(t *testing.T, page []byte) {
		for _, value := range [][]byte{page, snappy.Encode(nil, page)} {
			hops, last, err := parseSpilt(value)
			if _, found := hops[last]; err == nil && len(hops) > 0 && !found {
				t.Errorf("the last record, %d, is not among %v", last, hops)
			}
		}
	})
}
