package access

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
)

// A password file is Mosquitto's, with the salt and the hash in base64:
//
//	user:$6$SALT$HASH             SHA-512 of the password and then the salt
//	user:$7$ITERATIONS$SALT$HASH  PBKDF2 with HMAC-SHA-512
const (
	saltSize = 12 // the only size that Mosquitto 2.0 reads

	// maxIterations keeps one check from holding a processor for many seconds.
	maxIterations = 1_000_000
)

type passwords struct {
	users map[string]*password
	decoy *password // hashed for an unknown user, who then takes as long as a known one
}

type password struct {
	text       string
	iterations int // zero for $6$
	salt, hash []byte
	proven     atomic.Pointer[[sha256.Size]byte] // a quick digest of the password, once it has been given
}

// HashPassword returns the part of a password file's line that follows the colon.
func HashPassword(secret string, iterations int) (string, error) {
	if iterations < 1 || iterations > maxIterations {
		return "", fmt.Errorf("iterations must be from 1 to %d", maxIterations)
	}
	p := password{iterations: iterations, salt: make([]byte, saltSize)}
	_, _ = rand.Read(p.salt) // it never fails
	hash, err := p.derive(secret)
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("$7$%d$%s$%s", iterations, encode(p.salt), encode(hash)), err
}

func parsePasswords(text string) (*passwords, error) {
	all := &passwords{users: map[string]*password{}, decoy: new(password)}
	for n, line := range statements(text) {
		user, hash := cutEntry(line)
		if hash == "" {
			continue // as Mosquitto does
		}
		p, ok := parsePassword(hash)
		if !ok || CheckUser(user) != nil {
			return nil, faultAt(n, "this is not a user and a $6$ or $7$ hash; set the password again with `sluice passwd`")
		}
		all.users[user], all.decoy = p, p
	}
	return all, nil
}

func parsePassword(text string) (_ *password, ok bool) {
	p, parts := &password{text: text}, strings.Split(text, "$")
	switch {
	case len(parts) == 4 && strings.HasPrefix(text, "$6$"):
	case len(parts) == 5 && strings.HasPrefix(text, "$7$"):
		if p.iterations, _ = strconv.Atoi(parts[2]); p.iterations < 1 || p.iterations > maxIterations {
			return nil, false
		}
	default:
		return nil, false
	}
	var saltErr, hashErr error
	p.salt, saltErr = base64.StdEncoding.DecodeString(parts[len(parts)-2])
	p.hash, hashErr = base64.StdEncoding.DecodeString(parts[len(parts)-1])
	return p, saltErr == nil && hashErr == nil && len(p.hash) == sha512.Size
}

func (p *password) derive(secret string) ([]byte, error) {
	if p.iterations == 0 {
		sum := sha512.Sum512(append([]byte(secret), p.salt...))
		return sum[:], nil
	}
	return pbkdf2.Key(sha512.New, secret, p.salt, p.iterations, sha512.Size)
}

// matches hashes a right password only the first time.
func (p *password) matches(ctx context.Context, secret string) (bool, error) {
	quick := sha256.Sum256(append([]byte(secret), p.salt...))
	known := func() bool {
		proven := p.proven.Load()
		return proven != nil && subtle.ConstantTimeCompare(proven[:], quick[:]) == 1
	}
	if known() {
		return true, nil
	}
	if err := checks.Take(ctx); err != nil {
		return false, err
	}
	defer checks.Give()
	if known() { // a fleet that shares a login has waited for the first of them
		return true, nil
	}
	hash, err := p.derive(secret)
	if err != nil || subtle.ConstantTimeCompare(hash, p.hash) != 1 {
		return false, err
	}
	p.proven.Store(new(quick))
	return true, nil
}

func (all *passwords) has(user string) bool { return all != nil && all.users[user] != nil }

func (all *passwords) verify(ctx context.Context, user, secret string) (Identity, error) {
	p := all.users[user]
	if p == nil {
		if _, err := (&password{iterations: all.decoy.iterations, salt: all.decoy.salt}).matches(ctx, secret); err != nil {
			return Identity{}, err
		}
		return Identity{}, fmt.Errorf("%w: no such user", ErrCredentials)
	}
	id := Identity{User: strings.Clone(user), Method: "password", proof: p.text}
	ok, err := p.matches(ctx, secret)
	if !ok && err == nil {
		err = fmt.Errorf("%w: wrong password", ErrCredentials)
	}
	return id, err
}
