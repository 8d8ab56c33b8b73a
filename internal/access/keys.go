package access

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"sluice/tls"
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
	algorithms = slices.DeleteFunc(algorithms, func(a string) bool { return only != "" && a != only })
	if len(algorithms) > 0 {
		*s = append(*s, newKey(id, public, algorithms))
	}
}

// parseKeys reads a JWK set or PEM blocks.
func parseKeys(text string) (*keySet, error) {
	s := new(keySet)
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		// The keys are read one by one, so that one which cannot be read costs no other.
		var set struct{ Keys []map[string]any }
		if err := json.Unmarshal([]byte(text), &set); err != nil {
			return nil, fmt.Errorf("this is not a JWK set: %w", err)
		}
		for _, member := range set.Keys {
			k, err := readWebKey(member)
			if err == nil && (k.Use == "" || k.Use == "sig") {
				s.add(k.KeyID, k.Algorithm, k.Key)
			}
		}
	}
	blocks, err := tls.PEMBlocks([]byte(text))
	if err != nil && len(*s) == 0 {
		return nil, err
	}
	for _, block := range blocks {
		if public, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			s.add("", "", public)
		} else if public, err := x509.ParsePKCS1PublicKey(block.Bytes); err == nil {
			s.add("", "", public)
		} else if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			s.add("", "", certificate.PublicKey)
		}
	}
	if len(*s) == 0 && strings.Contains(text, "PRIVATE KEY") {
		return nil, errors.New("it holds a private key; give only the public one, which `openssl pkey -pubout` writes")
	}
	if len(*s) == 0 {
		return nil, errors.New("it has no public key that can verify a JWT; give RSA of 2048 bits or more, ECDSA or Ed25519, as PEM or a JWK set")
	}
	return s, nil
}

// readWebKey gives the library only the members of a public key, without the padding that some
// issuers add. It would refuse a sound key for that, or for an odd thumbprint.
func readWebKey(members map[string]any) (k jose.JSONWebKey, err error) {
	public := map[string]any{"kty": members["kty"], "kid": members["kid"], "use": members["use"], "alg": members["alg"], "crv": members["crv"]}
	for _, name := range []string{"n", "e", "x", "y"} {
		if number, ok := members[name].(string); ok {
			public[name] = strings.TrimRight(number, "=")
		}
	}
	text, err := json.Marshal(public)
	if err == nil {
		err = k.UnmarshalJSON(text)
	}
	return k, err
}
