// Package seal encrypts a payload so that only the holder of a private key can read
// it, whatever hubs and brokers it passes. It hides the payload and shows any change
// to it. It does not show who sealed it, since the public key is all that takes.
//
// A sealed payload is one word of ASCII, so that any tool can carry it:
//
//	sluice1.KEY.DATA
//
// KEY is the first 8 bytes, in hex, of the SHA-256 of the 32-byte public key. DATA is
// base64url, unpadded, of HPKE's encapsulated key and then its ciphertext (RFC 9180:
// base mode, single shot, X25519, HKDF-SHA-256, AES-256-GCM). HPKE's info is all that
// comes before DATA, and there is no associated data.
package seal

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sluice/internal/config"
)

const format = "sluice1"

// Pattern matches a sealed payload of any format version.
var Pattern = regexp.MustCompile(`sluice[0-9]+\.[0-9a-f]{16}\.[\w-]+`)

var encoding = base64.RawURLEncoding.Strict()

// A Recipient is a public key. It is safe for concurrent use.
type Recipient struct {
	id  string
	key hpke.PublicKey
}

func keyID(key *ecdh.PublicKey) string {
	sum := sha256.Sum256(key.Bytes())
	return hex.EncodeToString(sum[:8])
}

// NewKey makes a pair of keys in PEM, and gives their id.
func NewKey() (public, private []byte, id string, err error) {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, "", err
	}
	public, publicErr := x509.MarshalPKIXPublicKey(key.PublicKey())
	private, privateErr := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		keyID(key.PublicKey()), errors.Join(publicErr, privateErr)
}

func readKey[K interface{ Curve() ecdh.Curve }](path config.Path, kind string, parse func([]byte) (any, error)) (key K, err error) {
	text, err := config.ReadSecret(path)
	if err != nil {
		return key, err
	}
	if block, _ := pem.Decode([]byte(text.Reveal())); block != nil {
		parsed, _ := parse(block.Bytes)
		if key, ok := parsed.(K); ok && key.Curve() == ecdh.X25519() {
			return key, nil
		}
	}
	return key, fmt.Errorf("%s is not an X25519 %s key in PEM; give the %[2]s one of the two files that `sluice key recipient` makes", path, kind)
}

// ReadRecipient reads a public key's file.
func ReadRecipient(path config.Path) (*Recipient, error) {
	public, err := readKey[*ecdh.PublicKey](path, "public", x509.ParsePKIXPublicKey)
	if err != nil {
		return nil, err
	}
	return NewRecipient(public.Bytes())
}

// NewRecipient is the inverse of Bytes.
func NewRecipient(raw []byte) (*Recipient, error) {
	public, err := ecdh.X25519().NewPublicKey(raw)
	if err != nil {
		return nil, err
	}
	key, err := hpke.NewDHKEMPublicKey(public)
	return &Recipient{keyID(public), key}, err
}

// Bytes returns the public key.
func (r *Recipient) Bytes() []byte { return r.key.Bytes() }

// ID names the key in what it seals. It is empty for a nil Recipient.
func (r *Recipient) ID() string {
	if r == nil {
		return ""
	}
	return r.id
}

// Seal returns the sealed form of a payload, which differs each time.
func (r *Recipient) Seal(payload []byte) ([]byte, error) {
	head := []byte(format + "." + r.id + ".")
	data, err := hpke.Seal(r.key, hpke.HKDFSHA256(), hpke.AES256GCM(), head, payload)
	if err != nil {
		return nil, fmt.Errorf("encrypting for key %s: %w", r.id, err)
	}
	return encoding.AppendEncode(slices.Clip(head), data), nil
}

// Keys are private keys, by id.
type Keys map[string]hpke.PrivateKey

// Read adds the private key in a file.
func (k Keys) Read(path config.Path) error {
	private, err := readKey[*ecdh.PrivateKey](path, "private", x509.ParsePKCS8PrivateKey)
	if err != nil {
		return err
	}
	k[keyID(private.PublicKey())], err = hpke.NewDHKEMPrivateKey(private)
	return err
}

// Open undoes Seal.
func (k Keys) Open(sealed []byte) ([]byte, error) {
	parts := bytes.SplitN(sealed, []byte("."), 3)
	if len(parts) < 3 || !strings.HasPrefix(string(parts[0]), "sluice") {
		return nil, errors.New("the payload is not an encrypted one")
	}
	if string(parts[0]) != format {
		return nil, fmt.Errorf("the payload is in format %.20q, and this Sluice reads %s; use a newer one", parts[0], format)
	}
	key := k[string(parts[1])]
	if key == nil {
		return nil, fmt.Errorf("the payload is for key %.16s; give that private key too", parts[1])
	}
	data, err := encoding.AppendDecode(nil, parts[2])
	if err == nil {
		data, err = hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), sealed[:len(sealed)-len(parts[2])], data)
	}
	if err != nil {
		return nil, errors.New("the payload has been changed or cut short since it was encrypted")
	}
	return data, nil
}
