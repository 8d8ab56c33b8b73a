package access

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"sluice/internal/config"
)

func TestAFaultNamesItsLineAndNoSecret(t *testing.T) {
	path := config.Path(filepath.Join(t.TempDir(), "file"))
	for want, c := range map[string]struct {
		Config
		text string
	}{
		"file:1: a colon must come":              {Config{Passwords: path}, "ann $7$1$hunter2$x"},
		"file:1: the hash is cut short":          {Config{Passwords: path}, "ann:$7$101$hunter2"},
		"file:1: this kind of hash":              {Config{Passwords: path}, "ann:$2y$05$hunter2"},
		"file:1: the hash may use at most":       {Config{Passwords: path}, "ann:$argon2id$v=19$m=4000000,t=1,p=1$hunter2$x"},
		"file:2: a line must begin":              {Config{ACL: path}, "# saved with CR\rann:hunter2"},
		"file:2: the password is not hashed":     {Config{Passwords: path}, "# plain\nann:hunter2"},
		"file:1: write USER:TOKEN":               {Config{Tokens: path}, "hunter2"},
		"file:3: a line must begin":              {Config{ACL: path}, "\r\n\r\nann:hunter2"},
		"file:1: in a filter, a # must be":       {Config{ACL: path}, "topic a/#/b"},
		"is not UTF-8":                           {Config{ACL: path}, "t\x00o\x00"},
		"no public key":                          {Config{JWT: &JWT{Key: path}}, "hunter2"},
		"use 32 random bytes":                    {Config{JWT: &JWT{Secret: "hunter2"}}, ""},
		"must be an https address with no passw": {Config{JWT: &JWT{JWKS: "https://a:hunter2@idp.example"}}, ""},
	} {
		if err := os.WriteFile(string(path), []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		f := config.NewFaults()
		c.Check(f)
		if got := fmt.Sprint(f.All()); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// The hash is from the reference implementation, with the parameters that Mosquitto 2.1 gives it.
func TestAnArgon2LineLogsIn(t *testing.T) {
	all, err := parsePasswords("ann:$argon2id$v=19$m=47104,t=1,p=1$AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vMDEyMzQ1Njc4OTo7PD0+Pw" +
		"$w0rzkd+f36OkB0Xa0lkNxFDOAMYuTDQAiFZyZqqgS6l/5QIF2RgnFgbmtqo0tAO3zToaJHDZJyeUikUl76kPQg\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		user, secret string
		want         error
	}{{"ann", "hunter3", ErrCredentials}, {"bob", "hunter2", ErrCredentials}, {"ann", "hunter2", nil}} {
		if _, err := all.verify(t.Context(), c.user, c.secret); !errors.Is(err, c.want) {
			t.Errorf("%+v gives %v", c, err)
		}
	}
}

func TestAChangeThatCouldNotBeReadIsTriedAgain(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const token = "long enough to be a token"
	path := filepath.Join(t.TempDir(), "tokens")
	must(os.WriteFile(path, []byte("ann:"+token), 0o600))
	var log strings.Builder
	r, err := Open(Options{Config: &Config{Tokens: config.Path(path)}, Log: slog.New(slog.NewTextHandler(&log, nil))})
	must(err)
	must(os.Remove(path))
	r.Refresh()
	must(os.WriteFile(path, nil, 0o600))

	var descriptors syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors))
	must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: descriptors.Max}))
	r.Refresh()
	r.Refresh()
	must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &descriptors))

	r.Refresh()
	if _, err := r.Identify(t.Context(), Credentials{Token: token}); !errors.Is(err, ErrCredentials) || strings.Count(log.String(), "ERROR") != 2 {
		t.Errorf("the token that was taken out gives %v; the log has:\n%s", err, &log)
	}
}

func TestAKnownPasswordNeedsNoTurn(t *testing.T) {
	hash, _ := HashPassword("right", 1)
	all, _ := parsePasswords("ann:" + hash)
	if _, err := all.verify(t.Context(), "ann", "right"); err != nil {
		t.Fatal(err)
	}
	for range cap(checks) {
		checks <- struct{}{}
		defer checks.Give()
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, right := all.verify(ended, "ann", "right")
	_, wrong := all.verify(ended, "ann", "wrong")
	_, stranger := all.verify(ended, "bob", "right")
	if right != nil || !errors.Is(wrong, ErrBusy) || !errors.Is(stranger, ErrBusy) {
		t.Error(right, wrong, stranger)
	}
}

func TestKeysRotateAndOutlastTheirIssuer(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	first, _ := rsa.GenerateKey(rand.Reader, 2048)
	second, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	point, _ := second.PublicKey.Bytes()
	sets := []string{
		fmt.Sprintf(`{"keys":[{"kty":"oct"},{"kty":"RSA","kid":"1","alg":"RS256","n":%q,"e":"AQAB"}]}`, encode(first.N.Bytes())),
		fmt.Sprintf(`{"keys":[{"kty":"EC","kid":"2","crv":"P-256","x5t":"odd","x":%q,"y":%q}]}`, encode(point[1:33])+"=", encode(point[33:])),
		"down",
	}
	var fetches atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, sets[fetches.Add(1)-1])
	}))
	defer issuer.Close()
	r, err := Open(Options{Config: &Config{JWT: &JWT{JWKS: issuer.URL, Issuer: "i", Audience: "a"}}, Anonymous: false, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	try := func(method jwt.SigningMethod, key any, want error) {
		t.Helper()
		token, _ := jwt.NewWithClaims(method, jwt.MapClaims{"sub": "ann", "iss": "i", "aud": "a", "exp": time.Now().Unix() + 600}).SignedString(key)
		if _, err := r.Identify(t.Context(), Credentials{Token: token}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", method.Alg(), err, want)
		}
	}
	later := func() { r.jwt.remote.last.began = time.Now().Add(-fetchSpacing) }
	try(jwt.SigningMethodRS256, first, nil)
	try(jwt.SigningMethodPS256, first, ErrCredentials)
	try(jwt.SigningMethodES256, second, ErrCredentials)
	later()
	try(jwt.SigningMethodES256, second, nil)
	try(jwt.SigningMethodRS256, first, ErrCredentials)
	later()
	try(jwt.SigningMethodRS256, first, ErrBusy)
	try(jwt.SigningMethodES256, second, nil)
}

func TestTheAuditLogKeepsTwoFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	file := NewAuditFile(AuditConfig{File: config.Path(path), MaxSize: 4}, slog.Default())
	for i := range 5 {
		_, _ = fmt.Fprintln(file, i)
	}
	older, _ := os.ReadFile(path + ".1")
	if newer, _ := os.ReadFile(path); string(older) != "2\n3\n" || string(newer) != "4\n" {
		t.Errorf("got %q and %q", older, newer)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add("user a\npattern deny %u/+/#\ntopic read a b", "a/b")
	f.Add("a:$7$1$AA==$AA==\nb:$sha256$00", "#")
	f.Add(`{"keys":[{"kty":"EC","crv":"P-256"},{"kty":"RSA"}]}`, "")
	f.Fuzz(func(t *testing.T, text, name string) {
		_, _ = parsePasswords(text)
		_, _ = parseTokens(text)
		_, _ = parseKeys(text)
		if _, err := parseACL(text); err != nil || name == "" || strings.ContainsAny(name, "+#") {
			return
		}
		if r := rightsOf(t, text, Names{"a", name, ""}); r.May(Read, name) != r.MaySubscribe(name, true) {
			t.Errorf("reading %q and subscribing to it disagree", name)
		}
	})
}
