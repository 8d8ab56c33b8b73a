package mqtt

import (
	"encoding/base64"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MQTT forbids NUL in a string, and advises against the other control characters and
// against Unicode's non-characters. A receiver may hang up on any of them, and Mosquitto
// does, each time that it is sent the packet. So Sluice accepts them and sends none.

func inadvisable(r rune) bool {
	return unicode.IsControl(r) || 0xFDD0 <= r && r <= 0xFDEF || r&0xFFFE == 0xFFFE
}

func isAdvisable(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return utf8.ValidString(s[i:]) && !strings.ContainsFunc(s[i:], inadvisable)
		}
	}
	return true
}

// Name returns a topic or a property's name as it is sent, with an underscore for each
// character that MQTT advises against. It is never longer than what it was given.
func Name(s string) string {
	if isAdvisable(s) {
		return s
	}
	return strings.Map(func(r rune) rune {
		if inadvisable(r) {
			return '_'
		}
		return r
	}, strings.ToValidUTF8(s, "_"))
}

// value returns a property's value as it is sent, and whether it fits in a packet. One that
// MQTT advises against is spelled in base64, so that all its bytes can be had.
func value(s string) (string, bool) {
	if !isAdvisable(s) {
		s = "base64:" + base64.StdEncoding.EncodeToString([]byte(s))
	}
	return s, len(s) <= math.MaxUint16
}
