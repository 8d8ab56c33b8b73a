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
//
// The second format shares a key exchange among many payloads, each of which still opens alone:
//
//	sluice2.KEY.DATA
//
// Here HPKE is export-only, and its 32 bytes for the context "payload" are a key for
// AES-256-GCM. DATA is the encapsulated key, a random nonce of 12 bytes, and the ciphertext.
package seal

import (
	"bytes"
	"crypto/cipher"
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
	"strings"
	"sync"

	"sluice/internal/config"
)

// A Format is a way to seal, and the first word of what it makes.
type Format string

// The formats.
const (
	Single  Format = "sluice1" // a key exchange for each payload
	Batched Format = "sluice2" // one for many
)

// Pattern matches a sealed payload of any format version.
var Pattern = regexp.MustCompile(`sluice[0-9]+\.[0-9a-f]{16}\.[\w-]+`)

var encoding = base64.RawURLEncoding.Strict()

// A Recipient is a public key, and the format that its holder reads. It is safe for concurrent use.
type Recipient struct {
	id      string
	key     hpke.PublicKey
	format  Format
	head    []byte // all that comes before DATA
	batches batches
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
func ReadRecipient(path config.Path, format Format) (*Recipient, error) {
	public, err := readKey[*ecdh.PublicKey](path, "public", x509.ParsePKIXPublicKey)
	if err != nil {
		return nil, err
	}
	return NewRecipient(public.Bytes(), format)
}

// NewRecipient is the inverse of Bytes.
func NewRecipient(raw []byte, format Format) (*Recipient, error) {
	public, err := ecdh.X25519().NewPublicKey(raw)
	if err != nil {
		return nil, err
	}
	key, err := hpke.NewDHKEMPublicKey(public)
	id := keyID(public)
	return &Recipient{id: id, key: key, format: format, head: fmt.Appendf(nil, "%s.%s.", format, id)}, err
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

// scratch holds a usual payload between its encryption and its encoding.
type scratch [4 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Seal returns the sealed form of a payload, which differs each time.
func (r *Recipient) Seal(payload []byte) (data []byte, err error) {
	if r.format == Batched {
		room, _ := scratches.Get().(*scratch)
		defer scratches.Put(room)
		data, err = r.batches.seal(room[:0], r.key, r.head, payload)
	} else {
		data, err = hpke.Seal(r.key, hpke.HKDFSHA256(), hpke.AES256GCM(), r.head, payload)
	}
	if err != nil {
		return nil, fmt.Errorf("encrypting for key %s: %w", r.id, err)
	}
	sealed := make([]byte, 0, len(r.head)+encoding.EncodedLen(len(data)))
	return encoding.AppendEncode(append(sealed, r.head...), data), nil
}

// Keys are private keys, by id. One goroutine owns them.
type Keys map[string]privateKey

// Read adds the private key in a file.
func (k Keys) Read(path config.Path) error {
	private, err := readKey[*ecdh.PrivateKey](path, "private", x509.ParsePKCS8PrivateKey)
	if err != nil {
		return err
	}
	key, err := hpke.NewDHKEMPrivateKey(private)
	k[keyID(private.PublicKey())] = privateKey{key, map[[encapsulatedSize]byte]cipher.AEAD{}}
	return err
}

// Open undoes Seal.
func (k Keys) Open(sealed []byte) ([]byte, error) {
	parts := bytes.SplitN(sealed, []byte("."), 3)
	if len(parts) < 3 || !strings.HasPrefix(string(parts[0]), "sluice") {
		return nil, errors.New("the payload is not an encrypted one")
	}
	format, head := Format(parts[0]), sealed[:len(sealed)-len(parts[2])]
	if format != Single && format != Batched {
		return nil, fmt.Errorf("the payload is in format %.20q, and this Sluice reads %s and %s; use a newer one", format, Single, Batched)
	}
	key, ok := k[string(parts[1])]
	if !ok {
		return nil, fmt.Errorf("the payload is for key %.16s; give that private key too", parts[1])
	}
	data, err := encoding.AppendDecode(nil, parts[2])
	if err == nil && format == Batched {
		data, err = key.openBatched(head, data)
	} else if err == nil {
		data, err = hpke.Open(key.PrivateKey, hpke.HKDFSHA256(), hpke.AES256GCM(), head, data)
	}
	if err != nil {
		return nil, errors.New("the payload has been changed or cut short since it was encrypted")
	}
	return data, nil
}
