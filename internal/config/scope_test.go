package config

import (
	"encoding/json"
	"testing"
)

type scopedSection struct {
	Text   string `yaml:"text"`
	source Source
}

func (s *scopedSection) KeepSource(source Source) { s.source = source }
func (*scopedSection) Check(Faults)               {}

func TestAStoredSectionKeepsItsScope(t *testing.T) {
	t.Setenv("PRIVATE", "private")
	t.Setenv("OFFERED", "offered")
	scope := &Scope{Variables: map[string]string{"PRIVATE": "sent"}, Offered: []string{"OFFERED"}}
	var first, again scopedSection
	if _, err := scope.Parse("site.yaml", t.TempDir(), []byte(`text: "${PRIVATE} ${OFFERED}"`), &first); err != nil {
		t.Fatal(err)
	}
	stored, err := json.Marshal(first.source)
	var source Source
	if err != nil || json.Unmarshal(stored, &source) != nil || source.Decode(&again) != nil {
		t.Fatalf("%s: %v", stored, err)
	}
	if first.Text != "sent offered" || again.Text != first.Text {
		t.Errorf("it was read as %q, and then as %q", first.Text, again.Text)
	}
}
