package snmp

import (
	"bytes"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des" //nolint:gosec // RFC 3414 names it, and old devices have nothing else
	"crypto/hmac"
	_ "crypto/md5" //nolint:gosec // likewise
	"crypto/rand"
	_ "crypto/sha1" //nolint:gosec // likewise
	_ "crypto/sha256"
	_ "crypto/sha512"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"sluice/internal/config"
)

// The user-based security model is that of RFC 3414, with AES from RFC 3826 and SHA-2 from RFC 7860.

type authProtocol struct {
	hash    crypto.Hash
	macSize int
}

type privacyProtocol struct {
	keySize int
	des     bool
	reeder  bool // a short key is lengthened as Cisco does it, and not as Net-SNMP does
}

var (
	authProtocols = map[string]authProtocol{
		"md5": {crypto.MD5, 12}, "sha": {crypto.SHA1, 12}, "sha224": {crypto.SHA224, 16},
		"sha256": {crypto.SHA256, 24}, "sha384": {crypto.SHA384, 32}, "sha512": {crypto.SHA512, 48},
	}
	privacyProtocols = map[string]privacyProtocol{
		"des": {keySize: 16, des: true}, "aes": {keySize: 16}, "aes192": {keySize: 24}, "aes256": {keySize: 32},
		"aes192c": {keySize: 24, reeder: true}, "aes256c": {keySize: 32, reeder: true},
	}

	errAuth    = errors.New("its digest is wrong; check auth and auth_password")
	errPrivacy = errors.New("it cannot be decrypted; check privacy and privacy_password")
)

// Security is a user's settings. It authenticates if it has an AuthPassword, and encrypts if it
// has a PrivacyPassword.
type Security struct {
	Auth            string        `yaml:"auth"` // the default is sha
	AuthPassword    config.Secret `yaml:"auth_password"`
	Privacy         string        `yaml:"privacy"` // the default is aes
	PrivacyPassword config.Secret `yaml:"privacy_password"`
}

func spelled(name, otherwise string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "-", "")
	if name == "" || name == "sha1" && otherwise == "sha" || name == "aes128" && otherwise == "aes" {
		return otherwise
	}
	return name
}

// Check records what is wrong with the settings.
func (s Security) Check(f config.Faults) {
	f.At("auth").OneOf(spelled(s.Auth, "sha"), slices.Sorted(maps.Keys(authProtocols))...)
	f.At("privacy").OneOf(spelled(s.Privacy, "aes"), slices.Sorted(maps.Keys(privacyProtocols))...)
	if s.AuthPassword == "" && (s.Auth != "" || s.PrivacyPassword != "") {
		f.Addf("needs an auth_password")
	}
	if s.PrivacyPassword == "" && s.Privacy != "" {
		f.Addf("needs a privacy_password")
	}
}

// A User holds the keys that a user's passwords give, which are slow to make. Goroutines may share one.
type User struct {
	Name  string
	Level Level

	auth                authProtocol
	privacy             privacyProtocol
	authKey, privacyKey []byte
}

// User returns the user of settings that have passed Check.
func (s Security) User(name string) *User {
	u := &User{Name: name, auth: authProtocols[spelled(s.Auth, "sha")], privacy: privacyProtocols[spelled(s.Privacy, "aes")]}
	if s.AuthPassword != "" {
		u.Level, u.authKey = AuthOnly, u.auth.stretch([]byte(s.AuthPassword.Reveal()))
	}
	if s.PrivacyPassword != "" {
		u.Level, u.privacyKey = AuthPriv, u.auth.stretch([]byte(s.PrivacyPassword.Reveal()))
	}
	return u
}

func (p authProtocol) digest(parts ...[]byte) []byte {
	h := p.hash.New()
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}

// stretch hashes a mebibyte of the password, repeated.
func (p authProtocol) stretch(password []byte) []byte {
	const size = 1 << 20
	return p.digest(bytes.Repeat(password, size/len(password)+1)[:size])
}

// Keys are a user's, for one engine.
type Keys struct {
	*User
	macKey    []byte
	cipherKey func() []byte // made only once a packet has proved its sender, since that may be slow
}

// Keys returns the user's keys for an engine.
func (u *User) Keys(engine string) *Keys {
	localize := func(key []byte) []byte { return u.auth.digest(key, []byte(engine), key) }
	return &Keys{User: u, macKey: localize(u.authKey), cipherKey: sync.OnceValue(func() []byte {
		key := localize(u.privacyKey)
		switch {
		case len(key) >= u.privacy.keySize:
		case u.privacy.reeder:
			key = append(key, localize(u.auth.stretch(key))...)
		default:
			key = append(key, u.auth.digest(key)...)
		}
		return key[:u.privacy.keySize]
	})}
}

// sign returns the digest of a packet, given in parts, that has zeros in the digest's place.
func (k *Keys) sign(parts ...[]byte) []byte {
	mac := hmac.New(k.auth.hash.New, k.macKey)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)[:k.auth.macSize]
}

// Open checks a decoded message's digest, and decrypts its PDU, as far as its own level asks.
// Whether that level is enough is for the caller to say.
func (m *Message) Open(k *Keys) error {
	if m.Level == NoAuth {
		return nil
	}
	if k.Level < m.Level || len(m.mac) != k.auth.macSize {
		return errAuth
	}
	at := cap(m.packet) - cap(m.mac) // the one is a slice of the other
	if !hmac.Equal(m.mac, k.sign(m.packet[:at], make([]byte, len(m.mac)), m.packet[at+len(m.mac):])) {
		return errAuth
	}
	if m.Level == AuthOnly {
		return nil
	}
	if len(m.salt) != saltSize || k.privacy.des && len(m.encrypted)%des.BlockSize != 0 {
		return errPrivacy
	}
	plain := bytes.Clone(m.encrypted)
	block, iv := k.cipher(m, m.salt)
	if k.privacy.des {
		cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, plain)
	} else {
		cipher.NewCFBDecrypter(block, iv).XORKeyStream(plain, plain) //nolint:staticcheck // RFC 3826 names this mode
	}
	if m.decodeScoped(reader{data: plain}) != nil {
		return errPrivacy
	}
	return nil
}

const saltSize = 8

func (k *Keys) cipher(m *Message, salt []byte) (block cipher.Block, iv []byte) {
	key := k.cipherKey()
	if k.privacy.des {
		block, _ = des.NewCipher(key[:8]) //nolint:gosec // see the import; the key's size is right
		iv = make([]byte, saltSize)
		subtle.XORBytes(iv, key[8:], salt)
		return block, iv
	}
	block, _ = aes.NewCipher(key) // the key's size is right
	return block, append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, m.Boots), m.Seconds), salt...)
}

func (k *Keys) encrypt(m *Message, scoped []byte) (encrypted, salt []byte) {
	salt = make([]byte, saltSize)
	_, _ = rand.Read(salt) // it never fails
	block, iv := k.cipher(m, salt)
	if k.privacy.des {
		scoped = append(scoped, make([]byte, -len(scoped)&(des.BlockSize-1))...)
		cipher.NewCBCEncrypter(block, iv).CryptBlocks(scoped, scoped)
	} else {
		cipher.NewCFBEncrypter(block, iv).XORKeyStream(scoped, scoped) //nolint:staticcheck // RFC 3826 names this mode
	}
	return scoped, salt
}

// The counters that a Report names as the reason why a packet was not taken.
var (
	UnsupportedLevels = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 1, 0}
	NotInTimeWindows  = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 2, 0}
	UnknownUserNames  = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 3, 0}
	UnknownEngineIDs  = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 4, 0}
	WrongDigests      = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 5, 0}
	DecryptionErrors  = OID{1, 3, 6, 1, 6, 3, 15, 1, 1, 6, 0}
)

// SysUpTime is the hundredths of a second since an agent started.
var SysUpTime = OID{1, 3, 6, 1, 2, 1, 1, 3, 0}
