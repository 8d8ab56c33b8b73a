package message

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestNamingMapsWhatABrokerForbids(t *testing.T) {
	n := Naming{Dots: true, Allowed: Plain, Reserved: func(s string) bool { return s == "CC" }, MaxBytes: 20}
	for name, want := range map[string]string{
		"a/b": "a.b", "Fine_1-2.x": "Fine_1-2.x", "pump 1 ": "pump_1_", "ü\xff": "__", "": "_", "CC": "_CC",
	} {
		if got := n.Map(name); got != want {
			t.Errorf("%q is mapped to %q, not %q", name, got, want)
		}
	}
}

func TestNamingKeepsLongNamesApartAndWhole(t *testing.T) {
	n, long := Naming{MaxBytes: 20}, strings.Repeat("ü", 30)
	a, b := n.Map(long+"a"), n.Map(long+"b")
	if a == b || len(a) > 20 || !utf8.ValidString(a) || n.Map(a) != a {
		t.Errorf("got %q and %q", a, b)
	}
}
