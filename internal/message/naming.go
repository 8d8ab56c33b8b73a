package message

import (
	"fmt"
	"hash/crc32"
	"strings"
)

// A Naming is what a broker allows in one kind of name.
type Naming struct {
	Dots     bool              // levels are parted by dots
	Allowed  func(rune) bool   // nil allows every character
	Reserved func(string) bool // names that the broker would act on; nil is none
	MaxBytes int
}

// Plain allows A-Z a-z 0-9 . _ and -, which most brokers do.
func Plain(r rune) bool {
	return r == '.' || r == '_' || r == '-' || '0' <= r && r <= '9' || 'A' <= r && r <= 'Z' || 'a' <= r && r <= 'z'
}

// Map gives any name one that the broker allows, and leaves those that it allows alone.
// A slash becomes a dot if levels are parted so, and a character that is not allowed
// becomes an underscore. An empty or reserved name gets an underscore before it. One
// that is too long is cut, and ends with a checksum of the whole.
func (n Naming) Map(name string) string {
	legal := strings.Map(func(r rune) rune {
		if r == '/' && n.Dots {
			r = '.'
		}
		if n.Allowed != nil && !n.Allowed(r) {
			return '_'
		}
		return r
	}, name)
	if legal == "" || n.Reserved != nil && n.Reserved(legal) {
		legal = "_" + legal
	}
	if len(legal) > n.MaxBytes {
		return fmt.Sprintf("%s-%08x", strings.ToValidUTF8(legal[:n.MaxBytes-9], ""), crc32.ChecksumIEEE([]byte(name)))
	}
	return legal
}
