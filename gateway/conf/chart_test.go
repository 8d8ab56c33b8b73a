//go:build !small

package conf

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sluice/gateway/adapter"
	"sluice/gateway/catalog"
	"sluice/internal/config"
)

// A binding tells the Helm chart what a type binds, by default or when a key is set.
type binding struct {
	Key       string   `json:"key,omitempty"`
	Value     string   `json:"value,omitempty"` // any, if empty
	Protocols []string `json:"protocols"`
}

// bindings asks a type what it binds with each of its keys set, and keeps those that matter.
func bindings(typ *adapter.Type) (all []binding) {
	with := func(setting string) []string {
		c, _ := Parse("", fmt.Appendf(nil, "ingress: {a: {type: %s, %s}}", typ.Name, setting)) // the rest is missing
		return strings.Fields(strings.ToUpper(strings.Join(c.Ingress["a"].Settings.Network().Protocols(), " ")))
	}
	usual := with("")
	if len(usual) == 0 {
		return nil
	}
	all = append(all, binding{Protocols: usual})
	keys := config.Keys(reflect.TypeOf(typ.New().Config()).Elem())
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		trials := map[reflect.Kind][]string{reflect.Bool: {"true"}, reflect.Pointer: {"{}"}, reflect.String: {"tcp", "udp"}}
		for _, value := range trials[keys[key].Type.Kind()] {
			if protocols := with(key + ": " + value); !slices.Equal(protocols, usual) {
				b := binding{Key: key, Protocols: protocols}
				if keys[key].Type.Kind() == reflect.String {
					b.Value = value
				}
				all = append(all, b)
			}
		}
	}
	return all
}

func TestTheChartsListOfListenersIsCurrent(t *testing.T) {
	const file = "../../deploy/helm/listeners.json"
	var lines []string
	for _, typ := range catalog.Ingress() {
		if found := bindings(typ); found != nil {
			encoded, err := json.Marshal(found)
			if err != nil {
				t.Fatal(err)
			}
			lines = append(lines, fmt.Sprintf("  %q: %s", typ.Name, encoded))
		}
	}
	slices.Sort(lines)
	want := "{\n" + strings.Join(lines, ",\n") + "\n}\n"
	if *update {
		write(t, file, want)
	} else if read(t, file) != want {
		t.Error("what a type binds has changed; run `go generate ./gateway/conf`")
	}
}
