package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"sluice/internal/config"
	"sluice/tls"
)

// JWT says which signed tokens are accepted. It has one of Key, Secret and JWKS.
type JWT struct {
	// Key is a file of public keys: PEM keys or certificates, or a JWK set.
	Key config.Path `yaml:"key"`
	// Secret is the key of HS256, HS384 or HS512, with 32 bytes or more.
	Secret config.Secret `yaml:"secret"`
	// JWKS is the https address of a JWK set, and TLS is how to reach it.
	JWKS string      `yaml:"jwks"`
	TLS  *tls.Config `yaml:"tls"`

	// Issuer and Audience must be the token's. Both are required.
	Issuer   string `yaml:"issuer"`
	Audience string `yaml:"audience"`

	// UserClaim names the user. The default is sub.
	UserClaim string `yaml:"user_claim"`
	// TenantClaim names the tenant, and every token must then have it. The default is none.
	TenantClaim string `yaml:"tenant_claim"`
}

const (
	shortestSecret = 32
	longestJWT     = 16 << 10
	rememberedJWTs = 1024
	// issuerAhead is how far the issuer's clock may be ahead of this one.
	issuerAhead = time.Minute
)

func (c *JWT) check(f config.Faults) {
	secret := c.Secret.Reveal()
	if len(slices.DeleteFunc([]string{string(c.Key), secret, c.JWKS}, func(s string) bool { return s == "" })) != 1 {
		f.Addf("needs exactly one of key, secret and jwks")
	}
	if secret != "" && len(secret) < shortestSecret {
		f.At("secret").Addf("could be guessed from any token; use %d random bytes or more", shortestSecret)
	}
	if c.JWKS != "" && !fetchable(c.JWKS) {
		f.At("jwks").Addf("must be an https address with no password in it; for a JWK set in a file, use key")
	}
	if c.Issuer == "" {
		f.Addf("needs the issuer, as in the tokens' iss claim")
	}
	if c.Audience == "" {
		f.Addf("needs the audience, as in the tokens' aud claim, or a token for any other service would do")
	}
	c.TLS.CheckClient(f.At("tls"))
}

// fetchable allows plain HTTP only where nobody could change the keys on their way.
func fetchable(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.User != nil || u.Host == "" {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost")
}

// A verifier checks JWTs.
type verifier struct {
	cfg    *JWT
	terms  string // what it asks of a token, besides a signature
	parser *jwt.Parser
	keys   atomic.Pointer[keySet]
	remote *remoteKeys // nil without JWKS

	groupsClaim string

	mu       sync.Mutex
	verified map[string]Identity // by the token's hash
	under    *keySet             // the keys that verified them
}

func newVerifier(r *Realm, c *JWT) *verifier {
	v := &verifier{cfg: c, parser: jwt.NewParser(
		jwt.WithIssuer(c.Issuer), jwt.WithAudience(c.Audience), jwt.WithExpirationRequired(), jwt.WithLeeway(issuerAhead),
		jwt.WithTimeFunc(tls.Now),
	)}
	v.terms = fmt.Sprintf("%q", []string{c.Issuer, c.Audience, c.UserClaim, c.TenantClaim})
	watch(r, c.Key, &v.keys, parseKeys, "jwt", "key")
	if c.JWKS != "" {
		v.remote = &remoteKeys{cfg: c, realm: r, into: &v.keys}
	} else if c.Key == "" {
		v.keys.Store(&keySet{newKey("", []byte(c.Secret.Reveal()), []string{"HS256", "HS384", "HS512"})})
	}
	return v
}

func (v *verifier) inherit(old *verifier) {
	if v != nil && old != nil && v.remote != nil && v.cfg.JWKS == old.cfg.JWKS {
		v.keys.Store(old.keys.Load())
	}
}

// trusts reports whether a token that was accepted with this proof still would be.
func (v *verifier) trusts(proof string) bool {
	if v == nil {
		return false
	}
	signer, same := strings.CutPrefix(proof, v.terms)
	keys := v.keys.Load()
	return same && keys != nil && slices.ContainsFunc(*keys, func(k key) bool { return k.print == signer })
}

func (v *verifier) verify(ctx context.Context, token string) (Identity, error) {
	if len(token) > longestJWT {
		return Identity{}, fmt.Errorf("%w: the JWT has more than %d bytes", ErrCredentials, longestJWT)
	}
	v.remote.renewIfOld()
	id, err := v.check(ctx, token)
	if errors.Is(err, errNoKey) && v.remote != nil {
		if fetchErr := v.remote.await(ctx); fetchErr != nil {
			return id, fmt.Errorf("%w: %w", ErrBusy, fetchErr)
		}
		id, err = v.check(ctx, token)
	}
	if err == nil && !tls.Now().Before(id.Expires) {
		err = jwt.ErrTokenExpired
	}
	if err != nil && !errors.Is(err, ErrBusy) {
		err = fmt.Errorf("%w: %w", ErrCredentials, err)
	}
	return id, err
}

// check verifies a token's signature only the first time.
func (v *verifier) check(ctx context.Context, token string) (Identity, error) {
	keys, hash := v.keys.Load(), hashToken(token)
	v.mu.Lock()
	id, known := v.verified[hash]
	known = known && v.under == keys
	v.mu.Unlock()
	if known {
		return id, nil
	}
	id, err := v.parse(ctx, token, keys)
	if err != nil {
		return Identity{}, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.under != keys || len(v.verified) == rememberedJWTs {
		v.under, v.verified = keys, map[string]Identity{}
	}
	v.verified[hash] = id
	return id, nil
}

func (v *verifier) parse(ctx context.Context, token string, keys *keySet) (Identity, error) {
	if err := checks.Take(ctx); err != nil {
		return Identity{}, err
	}
	defer checks.Give()
	claims, id := jwt.MapClaims{}, Identity{Method: "jwt"}
	signer := func(t *jwt.Token) (any, error) {
		k, err := keys.choose(t)
		if err != nil {
			return nil, err
		}
		id.proof = v.terms + k.print
		return k.value, nil
	}
	if _, err := v.parser.ParseWithClaims(token, claims, signer); errors.Is(err, jwt.ErrTokenMalformed) {
		return id, jwt.ErrTokenMalformed // the rest may quote it
	} else if err != nil {
		return id, err
	}
	userClaim := cmp.Or(v.cfg.UserClaim, "sub")
	id.User, _ = claims[userClaim].(string)
	if err := CheckUser(id.User); err != nil {
		return id, fmt.Errorf("the claim %s: %w", userClaim, err)
	}
	if name := v.cfg.TenantClaim; name != "" {
		id.Tenant, _ = claims[name].(string)
		if id.Tenant == "" {
			return id, fmt.Errorf("the token has no claim %s to name its tenant", name)
		}
	}
	expires, err := claims.GetExpirationTime()
	if err != nil {
		return id, err
	}
	id.Expires = expires.Time
	if v.groupsClaim != "" {
		id.Groups = namesIn(claims, v.groupsClaim)
	}
	return id, nil
}

// namesIn returns the strings of a claim that is one string or a list. Some issuers nest the
// claim, as in realm_access.roles, and others name it by a URL, which has dots of its own.
func namesIn(claims map[string]any, claim string) (names []string) {
	switch value := claims[claim].(type) {
	case string:
		return []string{value}
	case []any:
		for _, item := range value {
			if name, ok := item.(string); ok {
				names = append(names, name)
			}
		}
		return names
	}
	for outer, value := range claims {
		inner, within := strings.CutPrefix(claim, outer+".")
		if nested, ok := value.(map[string]any); ok && within {
			names = append(names, namesIn(nested, inner)...)
		}
	}
	return names
}
