package seal_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/config"
	"sluice/internal/seal"
)

func newPair(t testing.TB, keys seal.Keys, format seal.Format) *seal.Recipient {
	public, private, _, err := seal.NewKey()
	must(t, err)
	save := func(text []byte) config.Path { // as Notepad would
		path := filepath.Join(t.TempDir(), "key.pem")
		must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
		return config.Path(path)
	}
	must(t, keys.Read(save(private)))
	if _, err := seal.ReadRecipient(save(private), format); err == nil {
		t.Fatal("a private key passed for a public one")
	}
	recipient, err := seal.ReadRecipient(save(public), format)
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
	for _, format := range []seal.Format{seal.Single, seal.Batched} {
		t.Run(string(format), func(t *testing.T) { testOpening(t, format) })
	}
}

func testOpening(t *testing.T, format seal.Format) {
	keys, others := seal.Keys{}, seal.Keys{}
	newPair(t, others, format)
	for _, payload := range []string{"", "\x00\xff\n", `{"v":1}`} {
		to := newPair(t, keys, format)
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

func TestAnExchangeServesABoundedBatchAndNoNonceRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := seal.Keys{}
		to := newPair(t, keys, seal.Batched)
		exchanges, nonces := map[string]int{}, map[string]bool{}
		send := func(n, wantExchanges int) {
			for range n {
				sealed, err := to.Seal([]byte("x"))
				must(t, err)
				data, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(string(sealed), "sluice2."+to.ID()+"."))
				must(t, err)
				if nonces[string(data[32:44])] {
					t.Fatalf("the nonce of %s has been used before", sealed)
				}
				exchanges[string(data[:32])]++
				nonces[string(data[32:44])] = true
				if got, err := keys.Open(sealed); string(got) != "x" {
					t.Fatalf("%s came back as %q, %v", sealed, got, err)
				}
			}
			if len(exchanges) != wantExchanges {
				t.Fatalf("%d payloads took %d exchanges, not %d", len(nonces), len(exchanges), wantExchanges)
			}
		}
		send(1<<16, 1)
		send(10, 2)
		time.Sleep(2 * time.Second)
		send(1, 3)
	})
}

func FuzzOpen(f *testing.F) {
	keys := seal.Keys{}
	for _, format := range []seal.Format{seal.Single, seal.Batched} {
		sealed, err := newPair(f, keys, format).Seal([]byte("x"))
		must(f, err)
		f.Add(sealed)
	}
	f.Fuzz(func(t *testing.T, sealed []byte) {
		if got, err := keys.Open(sealed); err == nil && string(got) != "x" {
			t.Errorf("opened a forgery as %q", got)
		}
	})
}
