package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Diff names the keys that two settings of one type set differently, such as tls.cert
// or to[0].topic. It looks only at what a file can set, and gives no values, which may
// be secret.
func Diff(a, b any) []string {
	keys := diff(reflect.ValueOf(a), reflect.ValueOf(b), nil)
	before, isReader := a.(FileReader)
	after, _ := b.(FileReader)
	if !isReader || after == nil {
		return keys
	}
	key, was := before.FilesRead()
	if _, is := after.FilesRead(); was != is && !slices.Contains(keys, key) {
		keys = append(keys, key)
	}
	return keys
}

// A FileReader is a section that reads the files under one of its keys only when it opens. To Diff,
// that key differs if what the files hold does.
type FileReader interface {
	// FilesRead returns the key, and a digest of its files as Check found them.
	FilesRead() (key, digest string)
}

func diff(a, b reflect.Value, path []any) (keys []string) {
	a, b = reflect.Indirect(a), reflect.Indirect(b)
	switch {
	case !a.IsValid() || !b.IsValid():
		if a.IsValid() != b.IsValid() {
			keys = append(keys, keyName(path))
		}
	case a.Kind() == reflect.Interface && a.Elem().IsValid() && b.Elem().IsValid() && a.Elem().Type() == b.Elem().Type():
		return diff(a.Elem(), b.Elem(), path)
	case a.Kind() == reflect.Struct && len(Keys(a.Type())) > 0:
		fields := Keys(a.Type())
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			at := fields[key].Index
			keys = append(keys, diff(a.FieldByIndex(at), b.FieldByIndex(at), inside(path, key))...)
		}
	case a.Kind() == reflect.Map:
		names := map[string]reflect.Value{}
		for _, key := range append(a.MapKeys(), b.MapKeys()...) {
			names[fmt.Sprint(key)] = key
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			keys = append(keys, diff(a.MapIndex(names[name]), b.MapIndex(names[name]), inside(path, name))...)
		}
	case a.Kind() == reflect.Slice && a.Len() == b.Len() && slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map}, a.Type().Elem().Kind()):
		for i := range a.Len() {
			keys = append(keys, diff(a.Index(i), b.Index(i), inside(path, i))...)
		}
	case !reflect.DeepEqual(a.Interface(), b.Interface()):
		keys = append(keys, keyName(path))
	}
	return keys
}
