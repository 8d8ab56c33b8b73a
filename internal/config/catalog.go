package config

import (
	"maps"
	"reflect"
	"slices"
)

// A Cataloged is a map[string]any whose keys, and the types of their values, come from a
// catalog. A key that is given no value is left out of the map.
type Cataloged interface {
	Keys() map[string]Key
}

// A Key is one entry of such a catalog.
type Key struct {
	Type    reflect.Type
	Summary string
}

// KeyOf describes a key whose value is a T.
func KeyOf[T any](summary string) Key { return Key{reflect.TypeFor[T](), summary} }

func (d *decoder) decodeCataloged(entries []entry, keys map[string]Key, v reflect.Value, path []any) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range entries {
		key, ok := keys[e.key]
		if !ok {
			d.rejectKey(e, slices.Sorted(maps.Keys(keys)), path)
			continue
		}
		value := reflect.New(key.Type).Elem()
		d.decode(e.value, value, inside(path, e.key))
		if !value.IsZero() {
			v.SetMapIndex(reflect.ValueOf(e.key), value)
		}
	}
}
