package fleet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/tls"
)

// A Token lets one site join. The hubs keep only the digest of its secret.
type Token struct {
	Site   string   `json:"site"`
	Hubs   []string `json:"hubs"`
	CA     []byte   `json:"ca"` // the Pin of the authority that vouches for the hubs
	Secret []byte   `json:"secret"`
}

const (
	tokenPrefix = "sluice1_"
	tokenSum    = 6 // bytes, which find a slip in copying; the secret and the pin stop a forgery
	maxToken    = 4 << 10
)

// Pin returns the digest by which a token names an authority.
func Pin(ca *x509.Certificate) []byte {
	sum := sha256.Sum256(ca.Raw)
	return sum[:]
}

// String gives the token as one word that no shell needs quoted.
func (t *Token) String() string {
	body, _ := json.Marshal(t) // cannot fail: it holds only strings and bytes
	sum := sha256.Sum256(body)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(append(body, sum[:tokenSum]...))
}

// ParseToken reads a token, also one that a mail or a terminal has broken into lines or put in quotes.
func ParseToken(text string) (*Token, error) {
	text = strings.Trim(strings.Join(strings.Fields(text), ""), "\ufeff\"'`")
	encoded, found := strings.CutPrefix(text, tokenPrefix)
	if !found || len(text) > maxToken {
		return nil, fmt.Errorf("this is not a token, which begins with %s; `sluice fleet invite SITE` at a hub prints one", tokenPrefix)
	}
	altered := errors.New("the token has been altered or cut short; copy it again, whole")
	data, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if err != nil || len(data) < tokenSum {
		return nil, altered
	}
	body := data[:len(data)-tokenSum]
	sum := sha256.Sum256(body)
	t := new(Token)
	if !bytes.Equal(sum[:tokenSum], data[len(body):]) || json.Unmarshal(body, t) != nil {
		return nil, altered
	}
	if CheckName(t.Site) != nil || len(t.Hubs) == 0 || slices.ContainsFunc(t.Hubs, func(hub string) bool { return !config.IsAddress(hub) }) {
		return nil, altered
	}
	return t, nil
}

// An Identity is the three files of a site that has joined, in PEM.
type Identity struct{ Key, Cert, CA []byte }

// Redeem makes a key, and has the first hub that will certify it. Every hub is shown the same
// key, so a token is not spent by an answer that was lost.
func (t *Token) Redeem(ctx context.Context) (*Identity, error) {
	key, request, err := tls.NewRequest(t.Site)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(Enrolment{Secret: t.Secret, Request: request})
	if err != nil {
		return nil, err
	}
	var refusals, failures []error
	for _, hub := range t.Hubs {
		var enrolled Enrolled
		reply, err := link.Enrol(ctx, hub, func(shown []*x509.Certificate) error { return t.trust(hub, shown) }, body)
		if err == nil {
			err = json.Unmarshal(reply, &enrolled)
		}
		switch {
		case err == nil:
			return &Identity{key, enrolled.Cert, enrolled.CA}, nil
		case errors.As(err, new(link.EnrolRefusal)):
			refusals = append(refusals, fmt.Errorf("hub %s refused: %w", hub, err))
		default:
			failures = append(failures, fmt.Errorf("cannot join at hub %s: %w", hub, err))
		}
	}
	return nil, errors.Join(append(refusals, failures...)...)
}

// trust accepts a hub only under the pinned authority, which is before the secret is sent.
func (t *Token) trust(hub string, shown []*x509.Certificate) error {
	host, _, _ := net.SplitHostPort(hub)
	opts := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	i := slices.IndexFunc(shown, func(cert *x509.Certificate) bool { return bytes.Equal(Pin(cert), t.CA) })
	if i < 0 {
		return errors.New("its CA is not the one that the token pins, so it is another fleet's hub or an impostor; the token was not sent")
	}
	opts.Roots.AddCert(shown[i])
	for _, cert := range shown[1:] {
		opts.Intermediates.AddCert(cert)
	}
	if _, err := shown[0].Verify(opts); err != nil {
		return fmt.Errorf("%w; check this machine's clock, and that the hub's certificate names %s", err, host)
	}
	return nil
}
