package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

type keptSection struct {
	Token string            `yaml:"token"`
	File  Path              `yaml:"file"`
	Names []string          `yaml:"names"`
	Set   map[string]string `yaml:"set"`

	source Source
}

func (k *keptSection) KeepSource(s Source) { k.source = s }

type keptSections struct {
	All []keptSection `yaml:"all"`
}

func (*keptSections) Check(Faults) {}

func TestASourceIsStoredWithoutItsVariablesAndReadWithTodays(t *testing.T) {
	t.Setenv("SOURCE_TOKEN", "first-secret")
	var file keptSections
	text := "all:\n- &base {names: 007, file: a.json, set: {a: \"$${x}\"}}\n- {<<: *base, token: \"Bearer ${SOURCE_TOKEN}\"}\n"
	if _, err := Parse("/etc/sluice/sluice.yaml", []byte(text), &file); err != nil {
		t.Fatal(err)
	}
	stored, err := json.Marshal(file.All[1].source)
	if err != nil || strings.Contains(string(stored), "first-secret") {
		t.Fatalf("stored %s, %v", stored, err)
	}

	t.Setenv("SOURCE_TOKEN", "second-secret")
	var source Source
	var got keptSection
	if err := json.Unmarshal(stored, &source); err != nil {
		t.Fatal(err)
	}
	if err := source.Decode(&got); err != nil {
		t.Fatal(err)
	}
	got.source = Source{}
	want := keptSection{Token: "Bearer second-secret", File: "/etc/sluice/a.json", Names: []string{"007"}, Set: map[string]string{"a": "${x}"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
