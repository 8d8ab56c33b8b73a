package access

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/argon2"
)

// A password file is Mosquitto's, with the salt and the hash in base64:
//
//	user:$6$SALT$HASH             SHA-512 of the password and then the salt
//	user:$7$ITERATIONS$SALT$HASH  PBKDF2 with HMAC-SHA-512
//	user:$argon2id$v=19$m=KIB,t=PASSES,p=LANES$SALT$HASH
const (
	saltSize = 12 // the only size that Mosquitto 2.0 reads

	// maxIterations keeps one check from holding a processor for many seconds.
	maxIterations = 1_000_000
	// These do the same for Argon2, and bound its memory. Mosquitto asks for one pass over 46 MiB.
	maxArgonKiB  = 256 << 10
	maxArgonWork = 4 * maxArgonKiB // its memory times its passes
)

type passwords struct {
	users map[string]*password
	decoy *password // hashed for an unknown user, who then takes as long as a known one
}

// A cost says which hash a password has, and how slow it is. That of $6$ is zero.
type cost struct {
	iterations int
	memoryKiB  uint32 // zero unless it is Argon2's
	lanes      uint8
}

type password struct {
	text string
	cost
	salt, hash []byte
	proven     atomic.Pointer[[sha256.Size]byte] // a quick digest of the password, once it has been given
}

// HashPassword returns the part of a password file's line that follows the colon.
func HashPassword(secret string, iterations int) (string, error) {
	if iterations < 1 || iterations > maxIterations {
		return "", fmt.Errorf("iterations must be from 1 to %d", maxIterations)
	}
	p := password{cost: cost{iterations: iterations}, salt: make([]byte, saltSize)}
	_, _ = rand.Read(p.salt) // it never fails
	hash, err := p.derive(secret)
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("$7$%d$%s$%s", iterations, encode(p.salt), encode(hash)), err
}

func parsePasswords(text string) (*passwords, error) {
	all := &passwords{users: map[string]*password{}, decoy: new(password)}
	for n, line := range statements(text) {
		user, hash := cutEntry(line)
		if hash == "" && strings.Count(user, "$") >= 3 {
			return nil, faultAt(n, "a colon must come between the user and the hash")
		}
		if hash == "" {
			continue // as Mosquitto does
		}
		if err := CheckUser(user); err != nil {
			return nil, faultAt(n, "the name before the colon is empty, or cannot be a user's")
		}
		p, err := parsePassword(hash)
		if err != nil {
			return nil, faultAt(n, "%v; set the password again with `sluice passwd`", err)
		}
		all.users[user], all.decoy = p, p
	}
	return all, nil
}

// parsePassword quotes nothing in its errors, since the text may be a password.
func parsePassword(text string) (*password, error) {
	p, parts := &password{text: text}, strings.Split(text, "$")
	damaged := errors.New("the hash is cut short or damaged")
	if len(parts) < 3 || parts[0] != "" {
		return nil, errors.New("the password is not hashed")
	}
	switch kind := parts[1]; {
	case kind == "6" && len(parts) == 4:
	case kind == "7" && len(parts) == 5:
		p.iterations, _ = strconv.Atoi(parts[2])
		if p.iterations < 1 || p.iterations > maxIterations {
			return nil, fmt.Errorf("the hash must have from 1 to %d iterations", maxIterations)
		}
	case kind == "argon2id" && len(parts) == 6:
		_, err := fmt.Sscanf(parts[2]+"$"+parts[3], "v=19$m=%d,t=%d,p=%d", &p.memoryKiB, &p.iterations, &p.lanes)
		if err != nil || p.memoryKiB < 1 || p.iterations < 1 || p.lanes < 1 {
			return nil, errors.New("the hash does not have the parameters of Argon2 version 19")
		}
		if p.memoryKiB > maxArgonKiB || p.iterations > maxArgonWork/int(p.memoryKiB) {
			return nil, fmt.Errorf("the hash may use at most %d MiB, and %d MiB over all its passes", maxArgonKiB>>10, maxArgonWork>>10)
		}
	case kind == "6" || kind == "7" || kind == "argon2id":
		return nil, damaged
	case kind == "sha256":
		return nil, errors.New("this is the hash of a token, which belongs in the file under `tokens`")
	default:
		return nil, errors.New("this kind of hash is not Mosquitto's $6$, $7$ or $argon2id$")
	}
	var saltErr, hashErr error
	p.salt, saltErr = base64.RawStdEncoding.DecodeString(strings.TrimRight(parts[len(parts)-2], "="))
	p.hash, hashErr = base64.RawStdEncoding.DecodeString(strings.TrimRight(parts[len(parts)-1], "="))
	if p.iterations == 0 && (strings.Contains(text, ".") || len(parts[3]) == 86) { // which has no padding
		return nil, errors.New("this $6$ hash is of the kind in /etc/shadow, which is not Mosquitto's")
	}
	if saltErr != nil || hashErr != nil || len(p.hash) < 16 || p.memoryKiB == 0 && len(p.hash) != sha512.Size {
		return nil, damaged
	}
	return p, nil
}

func (p *password) derive(secret string) ([]byte, error) {
	if p.memoryKiB > 0 {
		return argon2.IDKey([]byte(secret), p.salt, uint32(p.iterations), p.memoryKiB, p.lanes, uint32(len(p.hash))), nil
	}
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
		if _, err := (&password{cost: all.decoy.cost, salt: all.decoy.salt, hash: all.decoy.hash}).matches(ctx, secret); err != nil {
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
