package access

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

var errNoKey = errors.New("no key has the token's kid and takes its alg")

// A key verifies only the algorithms of its own type, whatever a token says.
type key struct {
	id         string
	value      jwt.VerificationKey
	algorithms []string
	print      string // tells it from every other
}

func newKey(id string, value jwt.VerificationKey, algorithms []string) key {
	material, secret := value.([]byte)
	if !secret {
		material, _ = x509.MarshalPKIXPublicKey(value) // it takes every type that has algorithms
	}
	return key{id, value, algorithms, hashToken(string(material))}
}

type keySet []key

// choose returns the key that has signed a token, or else one that could have.
func (s *keySet) choose(token *jwt.Token) (*key, error) {
	if token.Header["crit"] != nil {
		return nil, errors.New("the token has critical extensions")
	}
	if s == nil {
		return nil, errNoKey
	}
	id, _ := token.Header["kid"].(string)
	fit := slices.DeleteFunc(slices.Clone(*s), func(k key) bool {
		return id != "" && k.id != "" && k.id != id || !slices.Contains(k.algorithms, token.Method.Alg())
	})
	if len(fit) == 0 {
		return nil, errNoKey
	}
	signed := token.Raw[:strings.LastIndexByte(token.Raw, '.')]
	for len(fit) > 1 && token.Method.Verify(signed, token.Signature, fit[0].value) != nil {
		fit = fit[1:]
	}
	return &fit[0], nil
}

// add passes over a key that is of no use for signatures, or too weak.
func (s *keySet) add(id, only string, public any) {
	var algorithms []string
	switch public := public.(type) {
	case *rsa.PublicKey:
		if public.N.BitLen() >= 2048 {
			algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
		}
	case *ecdsa.PublicKey:
		algorithms = map[int][]string{256: {"ES256"}, 384: {"ES384"}, 521: {"ES512"}}[public.Params().BitSize]
	case ed25519.PublicKey:
		algorithms = []string{"EdDSA"}
	}
	if algorithms = slices.DeleteFunc(algorithms, func(a string) bool { return only != "" && a != only }); len(algorithms) > 0 {
		*s = append(*s, newKey(id, public, algorithms))
	}
}

// parseKeys reads a JWK set or PEM blocks.
func parseKeys(text string) (*keySet, error) {
	s := new(keySet)
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		var set struct{ Keys []webKey }
		if err := json.Unmarshal([]byte(text), &set); err != nil {
			return nil, fmt.Errorf("this is not a JWK set: %w", err)
		}
		for _, k := range set.Keys {
			if k.Use == "" || k.Use == "sig" {
				s.add(k.Kid, k.Alg, k.public())
			}
		}
	}
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if public, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			s.add("", "", public)
		} else if public, err := x509.ParsePKCS1PublicKey(block.Bytes); err == nil {
			s.add("", "", public)
		} else if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			s.add("", "", certificate.PublicKey)
		}
	}
	if len(*s) == 0 {
		return nil, errors.New("it has no public key that can verify a JWT; give RSA of 2048 bits or more, ECDSA or Ed25519, as PEM or a JWK set")
	}
	return s, nil
}

// A webKey is a public key as RFC 7518 and RFC 8037 write it.
type webKey struct{ Kty, Kid, Use, Alg, Crv, N, E, X, Y string }

// public returns nil for a key that it cannot read.
func (k *webKey) public() any {
	decode := func(text string) []byte {
		if b, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "=")); err == nil {
			return b
		}
		return nil
	}
	curve := map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384(), "P-521": elliptic.P521()}[k.Crv]
	switch x, e := decode(k.X), new(big.Int).SetBytes(decode(k.E)); {
	case k.Kty == "RSA" && e.BitLen() < 32:
		return &rsa.PublicKey{N: new(big.Int).SetBytes(decode(k.N)), E: int(e.Int64())}
	case k.Kty == "OKP" && k.Crv == "Ed25519" && len(x) == ed25519.PublicKeySize:
		return ed25519.PublicKey(x)
	case k.Kty == "EC" && curve != nil:
		if public, err := ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{4}, x, decode(k.Y))); err == nil {
			return public
		}
	}
	return nil
}
