package writes

import "testing"

func TestAFloatTakesTheNearestFractionButNoOtherWholeNumber(t *testing.T) {
	for _, c := range []struct {
		text string
		bits int
		fits bool
	}{
		{"0.1", 32, true}, {"16777216", 32, true}, {"16777217", 32, false}, {"1e30", 32, true}, {"1e39", 32, false},
		{"16777217", 64, true}, {"9007199254740993", 64, false},
	} {
		n, err := Value{[]byte(c.text)}.Number()
		if err != nil {
			t.Fatal(err)
		}
		if _, fits := Float(n, c.bits); fits != c.fits {
			t.Errorf("%s fits in %d bits: %v", c.text, c.bits, fits)
		}
	}
}
