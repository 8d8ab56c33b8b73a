package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
)

// A Source is one section as its file has it. Its variables are not expanded, so it can
// be stored without the secrets that they hold, and be read again later.
type Source struct {
	dir   string // where its relative paths start
	root  *node
	scope *Scope
}

// A SourceKeeper is a section that is given its Source when it is read.
type SourceKeeper interface{ KeepSource(Source) }

// Decode fills the struct that into points at, with today's variables and with absolute
// paths. It does not check the settings. After an error, what could be read is filled in.
func (s Source) Decode(into any) error {
	if s.root == nil {
		return errors.New("the settings did not come from a file")
	}
	dir, err := filepath.Abs(s.dir)
	if err != nil {
		return err
	}
	d := decoder{dir: dir, scope: s.scope, budget: maxValues, unread: map[string]bool{}}
	d.decode(s.root, reflect.ValueOf(into).Elem(), nil)
	if len(d.problems) > 0 {
		return fmt.Errorf("%s: %s", d.problems[0].Key, d.problems[0].Text)
	}
	return nil
}

// storedSource is the JSON form of a Source. Every scalar in Settings is a string.
type storedSource struct {
	Dir      string `json:"dir"`
	Settings any    `json:"settings"`
	Scope    *Scope `json:"scope,omitempty"`
}

// MarshalJSON writes the section with its aliases and merges resolved.
func (s Source) MarshalJSON() ([]byte, error) {
	dir, err := filepath.Abs(s.dir)
	if err != nil {
		return nil, err
	}
	d := decoder{budget: maxValues, unread: map[string]bool{}}
	return json.Marshal(storedSource{dir, d.plain(s.root), s.scope})
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (s *Source) UnmarshalJSON(data []byte) error {
	var stored storedSource
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	s.dir, s.root, s.scope = stored.Dir, nodeOf(stored.Settings), stored.Scope
	return nil
}

func (d *decoder) plain(n *node) any {
	if n == nil {
		return nil
	}
	switch n.kind {
	case scalar:
		return n.text
	case list:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = d.plain(item)
		}
		return items
	case section:
		values := map[string]any{}
		for _, e := range d.entries(n, nil) {
			values[e.key] = d.plain(e.value)
		}
		return values
	}
	return nil
}

func nodeOf(plain any) *node {
	n := new(node)
	switch v := plain.(type) {
	case string:
		n.kind, n.text = scalar, v
	case []any:
		n.kind = list
		for _, item := range v {
			n.items = append(n.items, nodeOf(item))
		}
	case map[string]any:
		n.kind = section
		for _, key := range slices.Sorted(maps.Keys(v)) {
			n.entries = append(n.entries, entry{key: key, value: nodeOf(v[key])})
		}
	}
	return n
}
