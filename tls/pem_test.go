package tls_test

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/config"
	"sluice/tls"
	"sluice/tls/tlstest"
)

func saved(t *testing.T, text string) config.Path {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Path(path)
}

func textOf(path config.Path) string { return string(must(os.ReadFile(string(path)))) }

func TestACertificateFileIsReadAsPeopleSaveIt(t *testing.T) {
	ca := tlstest.New(t)
	hub, client := ca.Issue("hub"), must(ca.Issue("edge").Client())
	leaf, issuer, other := textOf(hub.Cert), textOf(ca.Cert), textOf(tlstest.New(t).Cert)
	for name, text := range map[string]string{
		"issuer first":         issuer + leaf,
		"among others":         other + issuer + textOf(hub.Key) + leaf + leaf,
		"joined with no break": strings.TrimSpace(issuer) + leaf,
		"a mark on each part":  "\ufeff" + issuer + "\ufeff" + leaf,
		"indented":             strings.ReplaceAll("subject=hub\n"+leaf, "\n", " \r\n    "),
		"on one line":          strings.ReplaceAll(leaf, "\n", " "),
		"UTF-16":               "\xff\xfe" + strings.Join(strings.Split(leaf, ""), "\x00") + "\x00",
	} {
		server, err := (&tls.Config{Cert: saved(t, text), Key: hub.Key}).Server()
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if shown, err := handshake(server, client); shown != "hub" || err != nil {
			t.Errorf("%s: the client sees %q, %v", name, shown, err)
		}
	}
}

func TestAFileThatCannotBeUsedIsGivenItsTrueCause(t *testing.T) {
	ca := tlstest.New(t)
	hub := ca.Issue("hub")
	leaf := textOf(hub.Cert)
	block, _ := pem.Decode([]byte(leaf))
	locked := strings.ReplaceAll(textOf(hub.Key), "PRIVATE", "ENCRYPTED PRIVATE")
	for want, c := range map[string]tls.Config{
		"swap cert and key":              {Cert: hub.Key, Key: hub.Cert},
		"has a passphrase":               {Cert: hub.Cert, Key: saved(t, locked)},
		"no private key: it holds a CER": {Cert: hub.Cert, Key: hub.Cert},
		"holds a CERTIFICATE REQUEST":    {Cert: saved(t, strings.ReplaceAll(leaf, "CERTIFICATE", "CERTIFICATE REQUEST")), Key: hub.Key},
		"it is binary":                   {Cert: saved(t, string(block.Bytes)), Key: hub.Key},
		"it is empty":                    {Cert: hub.Cert, Key: saved(t, "\n")},
		"on line 2 is cut short":         {Cert: hub.Cert, Key: hub.Key, CA: saved(t, "\n"+leaf[:200]+textOf(ca.Cert))},
	} {
		f := config.NewFaults()
		c.CheckServer(f)
		if got := fmt.Sprint(f.All()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
