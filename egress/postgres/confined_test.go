package postgres

import (
	"os"
	"path/filepath"
	"testing"

	"sluice/internal/config"
)

func TestAConfigFromAHubGetsNoPasswordOfTheSites(t *testing.T) {
	passwords := filepath.Join(t.TempDir(), "pgpass")
	if err := os.WriteFile(passwords, []byte("*:*:*:*:own\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PGPASSFILE", passwords)
	for _, url := range []config.Secret{"postgres://u@localhost/db", "postgres://u@localhost/db?sslmode=disable", "host=localhost user=u"} {
		for confined, want := range map[bool]string{false: "own", true: ""} {
			if parsed, err := (&Config{URL: url, confined: confined}).parseURL(); err != nil || parsed.Password != want {
				t.Errorf("%s, confined %v: %v, %v", url.Reveal(), confined, parsed, err)
			}
		}
	}
	for _, url := range []string{"postgres://u@localhost/db?passfile=" + passwords, "postgres://u@localhost/db?%70assfile=" + passwords, "passfile = " + passwords} {
		if _, err := confine(url); err == nil {
			t.Errorf("%s was taken", url)
		}
	}
	t.Setenv("PGPASSWORD", "own")
	if _, err := confine("postgres://u@localhost/db"); err == nil {
		t.Error("PGPASSWORD would be sent")
	}
}
