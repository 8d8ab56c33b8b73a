package message

import "testing"

func TestCorrelationDataSurvivesAsText(t *testing.T) {
	for data, text := range map[string]string{
		"order-7": "order-7", "\x00\xff": "base64:AP8=", "a\n": "base64:YQo=", " a": "base64:IGE=",
		"base64:aGk=": "base64:aGk=", "base64:!": "base64:!",
	} {
		if got := CorrelationText(data); got != text {
			t.Errorf("%q is written %q, want %q", data, got, text)
		}
		if got := ParseCorrelation(text); got != data {
			t.Errorf("%q is read as %q, want %q", text, got, data)
		}
	}
}
