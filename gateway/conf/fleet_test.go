package conf

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAPreviewFindsTheFilesThatSchemasReferTo(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"site.yaml": `
ingress: {devices: {type: mqtt, listen: "${LISTEN}"}}
routes:
  - {name: a, match: a, rules: [{validate: reading.json}], to: [{egress: central, topic: "${SITE}"}]}
  - {name: b, match: b, rules: [{decode: {format: protobuf, schema: meter.proto}}], to: [{egress: central}]}`,
		"reading.json": `{"$ref": "unit.json"}`,
		"unit.json":    `{}`,
		"meter.proto":  `syntax = "proto3"; import "unit.proto"; import "google/protobuf/empty.proto"; message Meter { Unit unit = 1; }`,
		"unit.proto":   `syntax = "proto3"; message Unit {}`,
		"ca-key.pem":   "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	named, err := Preview(filepath.Join(dir, "site.yaml"))
	slices.Sort(named)
	if want := []string{"meter.proto", "reading.json", "unit.json", "unit.proto"}; err != nil || !slices.Equal(slices.Compact(named), want) {
		t.Errorf("got %q, %v", named, err)
	}
}
