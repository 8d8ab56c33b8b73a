package seal_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/config"
	"sluice/internal/seal"
)

func newPair(t testing.TB, keys seal.Keys) *seal.Recipient {
	public, private, _, err := seal.NewKey()
	must(t, err)
	save := func(text []byte) config.Path { // as Notepad would
		path := filepath.Join(t.TempDir(), "key.pem")
		must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
		return config.Path(path)
	}
	must(t, keys.Read(save(private)))
	if _, err := seal.ReadRecipient(save(private)); err == nil {
		t.Fatal("a private key passed for a public one")
	}
	recipient, err := seal.ReadRecipient(save(public))
	must(t, err)
	return recipient
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheRecipientOpensAnUnchangedPayload(t *testing.T) {
	keys, others := seal.Keys{}, seal.Keys{}
	newPair(t, others)
	for _, payload := range []string{"", "\x00\xff\n", `{"v":1}`} {
		to := newPair(t, keys)
		sealed, err := to.Seal([]byte(payload))
		must(t, err)
		if again, _ := to.Seal([]byte(payload)); bytes.Equal(again, sealed) || !bytes.Equal(seal.Pattern.Find(sealed), sealed) {
			t.Errorf("sealed as %s, and then as %s", sealed, again)
		}
		if got, err := keys.Open(sealed); err != nil || string(got) != payload {
			t.Errorf("%q came back as %q, %v", payload, got, err)
		}
		if _, err := others.Open(sealed); !strings.Contains(fmt.Sprint(err), to.ID()) {
			t.Errorf("with another key: %v", err)
		}
		for i := range sealed {
			changed := bytes.Clone(sealed)
			changed[i] ^= 1
			for _, bad := range [][]byte{changed, sealed[:i]} {
				if _, err := keys.Open(bad); err == nil {
					t.Errorf("%s was opened, though it was sealed as %s", bad, sealed)
				}
			}
		}
	}
}

func FuzzOpen(f *testing.F) {
	keys := seal.Keys{}
	sealed, err := newPair(f, keys).Seal([]byte("x"))
	must(f, err)
	f.Add(sealed)
	f.Fuzz(func(t *testing.T, sealed []byte) {
		if got, err := keys.Open(sealed); err == nil && string(got) != "x" {
			t.Errorf("opened a forgery as %q", got)
		}
	})
}
