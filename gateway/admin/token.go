package admin

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strings"

	"sluice/internal/config"
)

// NewToken returns a token that nobody can guess.
func NewToken() config.Secret { return config.Secret(rand.Text()) }

// ReadToken returns the token in a data folder's file, or none if it has none that can be read.
func ReadToken(file string) config.Secret {
	text, _ := os.ReadFile(file)
	token := strings.TrimSpace(string(text))
	if !soundToken(token) {
		return ""
	}
	return config.Secret(token)
}

// KeepToken returns the token in a data folder's file, and first makes one if there is none.
// It outlasts the process, so that a gateway that starts on a full disk can still be told to
// drop something. With an error the token is still good, but nobody else can learn it.
func KeepToken(file string) (config.Secret, error) {
	if token := ReadToken(file); token != "" {
		return token, nil
	}
	token := NewToken()
	// A file that is there already would keep its permissions.
	if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	return token, os.WriteFile(file, []byte(token.Reveal()+"\n"), 0o600)
}
