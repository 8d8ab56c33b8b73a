package fleet

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func pack(t testing.TB, b *Bundle) []byte {
	packed, err := b.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func TestABundleHasWhatTheConfigNamesAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"site.yaml", "acl", "mibs/a.mib", "mibs/.git/config", "ca-key.pem"} {
		if err := ReplaceFile(filepath.Join(dir, name), []byte(name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	file := filepath.Join(dir, "site.yaml")
	gathered, err := Gather(file, []string{"./acl", "mibs", "acl"})
	if err != nil {
		t.Fatal(err)
	}
	want := &Bundle{"site.yaml", map[string][]byte{"site.yaml": []byte("site.yaml"), "acl": []byte("acl"), "mibs/a.mib": []byte("mibs/a.mib")}}
	if got, err := Unpack(pack(t, gathered)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Gather(file, []string{"absent"}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := Gather(file, []string{"../acl"}); err == nil {
		t.Error("a file outside the folder was taken")
	}
}

func TestABundleStaysInItsFolderAndItsLimits(t *testing.T) {
	for _, name := range []string{"../x", "/x", "a/../../x", "a//b", "."} {
		if _, err := Unpack(pack(t, &Bundle{name, map[string][]byte{name: nil}})); err == nil {
			t.Errorf("%q was taken", name)
		}
	}
	if _, err := Unpack(pack(t, &Bundle{"a", map[string][]byte{"a": make([]byte, maxBytes+1)}})); !errors.Is(err, errTooLarge) {
		t.Errorf("a file over the limit gave %v", err)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(pack(f, &Bundle{"a", map[string][]byte{"a": []byte("routes: []"), "b/c": nil}}))
	f.Fuzz(func(t *testing.T, packed []byte) {
		b, err := Unpack(packed)
		if err != nil {
			return
		}
		for name := range b.Files {
			if !filepath.IsLocal(name) {
				t.Errorf("it has %q", name)
			}
		}
	})
}
