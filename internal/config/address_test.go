package config

import "testing"

func TestAnAddressHasAHostAndAPortThatExists(t *testing.T) {
	for text, want := range map[string]bool{
		"broker.example:1883": true, "[::1]:65535": true, "[fe80::1%eth0]:1": true,
		"": false, "broker.example": false, ":1883": false, "broker:": false, "broker:0": false, "broker:88830": false,
		"broker:188e": false, "tcp://broker:1883": false, "user@broker:1883": false, "broker :1883": false, "::1:1883": false,
		"[a:1,b:2]:7447": false, "a,b:2": false, "a;b:2": false, "192.0.2:1": false, "192.0.2.256:1": false, "kafka_1.example.:1": true,
	} {
		if IsAddress(text) != want {
			t.Errorf("IsAddress(%q) is %v", text, !want)
		}
	}
}
