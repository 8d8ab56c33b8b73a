package buffer

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/internal/config"
)

const keySize = 32

// Unencrypted stands for a key's id where there is no key.
const Unencrypted = "none"

// Encryption is the `buffer.encryption` section. A key is 32 random bytes, in
// base64 or hex.
type Encryption struct {
	// Key encrypts all that is written. The default is none.
	Key config.Secret `yaml:"key"`
	// OldKeys only read what was written under them.
	OldKeys []config.Secret `yaml:"old_keys"`
}

func (e *Encryption) check(f config.Faults) {
	if e == nil {
		return
	}
	if e.Key == "" && len(e.OldKeys) == 0 {
		f.Addf("needs a key; make one with `sluice key buffer FILE`, and write key: {file: FILE}")
	} else if _, _, err := parseKey(e.Key); err != nil && e.Key != "" {
		f.At("key").Addf("%v", err)
	} else if e.Key == "" {
		f.Warnf("there are only old keys, so new messages are not encrypted")
	}
	for i, key := range e.OldKeys {
		if _, _, err := parseKey(key); err != nil {
			f.At("old_keys", i).Addf("%v", err)
		}
	}
}

// NewKey makes a key for Encryption, and gives its id.
func NewKey() (key config.Secret, id string, err error) {
	key = config.Secret(base64.StdEncoding.EncodeToString(randomBytes(keySize)))
	_, id, err = parseKey(key)
	return key, id, err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

// parseKey returns a key's bytes and its id, which tells nothing of them.
func parseKey(key config.Secret) (secret []byte, id string, err error) {
	text, decode := strings.TrimSpace(key.Reveal()), base64.StdEncoding.DecodeString
	if len(text) == hex.EncodedLen(keySize) {
		decode = hex.DecodeString
	}
	secret, err = decode(text)
	if err != nil || len(secret) != keySize {
		return nil, "", errors.New("a key is 32 random bytes in base64 or hex; make one with `sluice key buffer FILE`, and write {file: FILE}")
	}
	digest, err := hkdf.Expand(sha256.New, secret, "sluice key id", 8)
	return secret, hex.EncodeToString(digest), err
}

// A keyring is the keys of one folder. The zero value has none.
type keyring struct {
	current string // the id of the key that writes, if one does
	byID    map[string][]byte
}

func newKeyring(e *Encryption) (k keyring, err error) {
	if e == nil {
		return k, nil
	}
	k.byID = map[string][]byte{}
	for i, key := range append([]config.Secret{e.Key}, e.OldKeys...) {
		if key == "" {
			continue
		}
		secret, id, err := parseKey(key)
		if err != nil {
			return k, fmt.Errorf("buffer.encryption: %w", err)
		}
		k.byID[id] = secret
		if i == 0 {
			k.current = id
		}
	}
	return k, nil
}

// has returns nil if the segment can be read.
func (k keyring) has(s *segment) error {
	switch {
	case s.key == "" || k.byID[s.key] != nil:
		return nil
	case len(k.byID) == 0:
		return fmt.Errorf("%s is encrypted under key %s, and the config has no key; nothing was changed; set buffer.encryption.key", s.path, s.key)
	}
	return fmt.Errorf("%s is encrypted under key %s, but the config has only %s; nothing was changed; add that key to buffer.encryption.old_keys",
		s.path, s.key, strings.Join(slices.Sorted(maps.Keys(k.byID)), ", "))
}

// hasAll is asked before recovery touches a file, and so that no reader meets a
// missing key deep in a backlog.
func (k keyring) hasAll(logs [logCount][]*segment) error {
	for _, s := range slices.Concat(logs[:]...) {
		if err := k.has(s); err != nil {
			return err
		}
	}
	return nil
}

// retired reports whether a segment is not under the key that writes.
func (k keyring) retired(s *segment) bool { return s.key != k.current }

// Keys returns how many bytes of the buffer each key encrypts, by id. It has an
// entry for every configured key, and one for Unencrypted. It is nil if there are
// no keys.
func (b *Buffer) Keys() (current string, bytes map[string]int64) {
	keys := b.folder.keys
	if len(keys.byID) == 0 {
		return Unencrypted, nil
	}
	name := func(id string) string {
		if id == "" {
			return Unencrypted
		}
		return id
	}
	bytes = map[string]int64{Unencrypted: 0}
	for id := range keys.byID {
		bytes[id] = 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.logs {
		for _, s := range l.segments {
			bytes[name(s.key)] += s.size
		}
	}
	return name(keys.current), bytes
}
