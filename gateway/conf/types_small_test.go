//go:build small

package conf

import (
	"strings"
	"testing"
)

func TestSmallBuildNamesATypeThatItLeavesOut(t *testing.T) {
	_, err := Parse("sluice.yaml", []byte("egress:\n  core: {type: pulsar, url: x}\nroutes: [{name: all, match: a, to: [{egress: core}]}]"))
	if err == nil || !strings.Contains(err.Error(), "leaves out the type pulsar") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}
