package control

import (
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"

	"sluice/internal/message"
	"sluice/tls"
)

// A sealer turns records into entries of the shared topic, and back:
//
//	key     FLEET/KEY, where FLEET is of the CA's key, so that several fleets can share a cluster
//	value   the length of a signature, the signature, a nonce, and the record in XChaCha20-Poly1305
//
// The CA's key signs the entry's key and all after the signature. The cipher's key is derived
// from the CA's, since configs and variables may hold passwords.
type sealer struct {
	authority *tls.Authority
	prefix    string
	cipher    cipher.AEAD
}

func newSealer(authority *tls.Authority) (*sealer, error) {
	key, err := authority.Secret("sluice fleet records 1")
	if err != nil {
		return nil, err
	}
	aead, err := chacha20poly1305.NewX(key)
	return &sealer{authority, authority.ID()[:16] + "/", aead}, err
}

func (s *sealer) seal(r record) (Entry, error) {
	plain, err := json.Marshal(r)
	if err != nil {
		return Entry{}, err
	}
	key, nonce := s.prefix+r.Key, make([]byte, s.cipher.NonceSize())
	_, _ = rand.Read(nonce) // it never fails
	sealed := s.cipher.Seal(nonce, nonce, plain, []byte(key))
	signature, err := s.authority.Sign(append(message.AppendField(nil, key), sealed...))
	return Entry{Key: key, Value: append(message.AppendField(nil, signature), sealed...)}, err
}

// keyOf returns the record's key of an entry of this fleet.
func (s *sealer) keyOf(e Entry) (key string, ours bool) { return strings.CutPrefix(e.Key, s.prefix) }

var errForged = errors.New("the record was not signed under the CA")

func (s *sealer) open(e Entry) (r record, err error) {
	f := message.Fields{Rest: e.Value}
	signature, size := f.Bytes(), s.cipher.NonceSize()
	if f.Short || len(f.Rest) < size || s.authority.Verify(append(message.AppendField(nil, e.Key), f.Rest...), signature) != nil {
		return r, errForged
	}
	plain, err := s.cipher.Open(nil, f.Rest[:size], f.Rest[size:], []byte(e.Key))
	if err != nil {
		return r, errForged
	}
	err = json.Unmarshal(plain, &r)
	return r, err
}
