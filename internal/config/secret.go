package config

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
)

// A Secret is a password, a token, a key or a URL that may hold one. A file gives
// it as any text is given, which is best as ${VARIABLE}, or as {file: PATH}.
// However it is printed, logged or marshalled, it comes out hidden.
type Secret string

const (
	hidden        = "[secret]"
	unreadSecret  = "\x00unread"
	maxSecretSize = 64 << 10
)

// Reveal returns the secret itself, for the peer that is to have it.
func (s Secret) Reveal() string { return string(s) }

// Format hides the secret from every verb of package fmt.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText hides the secret from JSON and from log/slog.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// ReadSecret reads a secret's file, less the byte order mark and the last line
// ending that an editor adds.
func ReadSecret(path Path) (Secret, error) {
	file, err := os.Open(string(path))
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretSize+1))
	text := strings.TrimRight(string(Decode(data)), "\r\n")
	switch {
	case err != nil:
		return "", err
	case len(data) > maxSecretSize:
		return "", fmt.Errorf("%s is over %v, which is too large for a secret; name a file that holds nothing else", path, Size(maxSecretSize))
	case text == "":
		return "", fmt.Errorf("%s is empty; put the secret in it", path)
	}
	return Secret(text), nil
}

// Unread reports whether the config gives a secret that could not be had, such as from a variable
// that is not set. Only a command that passes over a Problem with Secret set meets one.
func (s Secret) Unread() bool { return s == unreadSecret }

func (d *decoder) decodeSecret(n *node, v reflect.Value, path []any) {
	earlier := len(d.problems)
	if n.kind == section {
		d.decodeSecretFile(n, v, path)
	} else {
		text, ok := d.text(n, path)
		if ok {
			v.SetString(text)
		}
	}
	for i := earlier; i < len(d.problems); i++ {
		d.problems[i].Secret = true
		v.SetString(unreadSecret)
	}
}

// decodeSecretFile reads a Secret that is written as a section. Its fault quotes
// nothing, since the section may be a password in unquoted braces.
func (d *decoder) decodeSecretFile(n *node, v reflect.Value, path []any) {
	if len(n.entries) != 1 || n.entries[0].key != "file" || n.entries[0].value.kind != scalar {
		d.reject(n.position, path, "write a secret as ${VARIABLE}, as {file: PATH}, or as text in quotes")
		return
	}
	name, ok := d.text(n.entries[0].value, path)
	if !ok {
		return
	}
	file, err := d.path(name)
	var secret Secret
	if err == nil {
		secret, err = ReadSecret(file)
	}
	if err != nil {
		d.reject(n.entries[0].value.position, path, "%v", err)
	}
	v.SetString(secret.Reveal())
}
