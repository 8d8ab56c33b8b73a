package config

import "testing"

func TestAnAddressHasAHostAndAPortThatExists(t *testing.T) {
	for text, want := range map[string]bool{
		"broker.example:1883": true, "[::1]:65535": true, "[fe80::1%eth0]:1": true,
		"": false, "broker.example": false, ":1883": false, "broker:": false, "broker:0": false, "broker:88830": false,
		"broker:188e": false, "tcp://broker:1883": false, "user@broker:1883": false, "broker :1883": false, "::1:1883": false,
	} {
		if IsAddress(text) != want {
			t.Errorf("IsAddress(%q) is %v", text, !want)
		}
	}
}
