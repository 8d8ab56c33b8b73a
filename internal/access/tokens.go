package access

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// A token file has lines of user:$sha256$HEX, or user:TOKEN for a token that was
// issued elsewhere. A token is too long to guess, so its hash need not be slow.
const (
	tokenHashPrefix = "$sha256$"
	shortestToken   = 16
)

type tokens struct {
	users map[string]string // by the token's hash
}

// NewToken returns a token, and what a token file keeps of it.
func NewToken() (token, hash string) {
	token = "sluice_" + rand.Text()
	return token, hashToken(token)
}

func hashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return tokenHashPrefix + hex.EncodeToString(sum[:])
}

func parseTokens(text string) (*tokens, error) {
	all := &tokens{users: map[string]string{}}
	for n, line := range statements(text) {
		user, token := cutEntry(line)
		digits, hashed := strings.CutPrefix(strings.ToLower(token), tokenHashPrefix)
		hash := tokenHashPrefix + digits
		if !hashed {
			hash = hashToken(token)
		}
		switch sum, err := hex.DecodeString(digits); {
		case CheckUser(user) != nil || len(token) < shortestToken:
			return nil, faultAt(n, "write USER:TOKEN with a token of %d characters or more, or make one with `sluice passwd --token`", shortestToken)
		case token[0] == '$' && (!hashed || err != nil || len(sum) != sha256.Size):
			return nil, faultAt(n, "this is not the hash of a token; make one with `sluice passwd --token`, and keep passwords in a file of their own")
		case all.users[hash] != "" && all.users[hash] != user:
			return nil, faultAt(n, "another user has the same token; give each its own")
		}
		all.users[hash] = user
	}
	return all, nil
}

func (all *tokens) find(token string) (Identity, bool) {
	if all == nil {
		return Identity{}, false
	}
	hash := hashToken(token)
	user, ok := all.users[hash]
	return Identity{User: user, Method: "token", proof: hash}, ok
}
