package control

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"sluice/gateway/fleet"
	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/tls"
)

const (
	// DefaultValidity is how long a token is good.
	DefaultValidity = 24 * time.Hour
	maxValidity     = 90 * 24 * time.Hour
	// An invitation is kept this long after its token has expired, so that a refusal can say so.
	inviteKept = 30 * 24 * time.Hour

	maxTraits     = 64
	maxTraitValue = 4 << 10
)

// ErrNoSite is wrapped by the error about a name that no site has.
var ErrNoSite = errors.New("no site")

// Traits change a site's labels and variables. A nil value removes one.
type Traits struct {
	Labels    map[string]*string `json:"labels,omitempty"`
	Variables map[string]*string `json:"variables,omitempty"`
}

// An Invitation asks for a token.
type Invitation struct {
	Traits
	Validity time.Duration `json:"validity_ns,omitempty"`
}

// Invite returns a token by which a site may join, once.
func (h *Hub) Invite(ctx context.Context, by, site string, asked Invitation) (string, error) {
	validity := asked.Validity
	if validity == 0 {
		validity = DefaultValidity
	}
	if validity < 0 || validity > maxValidity {
		return "", errors.New("a token can be good for up to 90d")
	}
	if err := fleet.CheckName(site); err != nil {
		return "", err
	}
	anchor, err := h.opts.TLS().Anchor()
	if err != nil {
		return "", fmt.Errorf("a token must pin the CA of this hub's own certificate: %w", err)
	}
	if err := h.refresh(ctx); err != nil {
		return "", err
	}
	token := fleet.Token{Site: site, Hubs: h.opts.Config.Addresses, CA: fleet.Pin(anchor), Secret: make([]byte, 32)}
	_, _ = rand.Read(token.Secret) // it never fails
	err = h.change(ctx, func() error {
		if _, isHub := h.heads[keyOf(kindBeat, site)]; isHub || site == h.opts.Name {
			return fmt.Errorf("%s is the name of a hub; give the site another", site)
		}
		if err := h.changeTraits(site, asked.Traits); err != nil {
			return err
		}
		made := invite{Site: site, Expires: time.Now().Add(validity), After: h.heads[keyOf(kindMember, site)].Version}
		h.put(h.next(keyOf(kindInvite, fleet.Digest(token.Secret)), made, validity+inviteKept))
		h.opts.Audit.Info("fleet invite", "site", site, "expires", made.Expires, "by", by)
		return nil
	})
	if err != nil {
		return "", err
	}
	return token.String(), nil
}

// open reports whether an invitation can still be redeemed.
func (h *Hub) open(i invite) bool {
	return time.Now().Before(i.Expires) && i.After == h.heads[keyOf(kindMember, i.Site)].Version
}

// Authorities returns those of the link's tls.ca.
func (h *Hub) Authorities() []*x509.Certificate {
	trusted, _ := h.opts.TLS().Trusted() // Without them, the site says that it cannot trust this hub.
	return trusted
}

// Enrol redeems a token for a certificate of the site's own key.
func (h *Hub) Enrol(ctx context.Context, address string, body []byte) ([]byte, error) {
	if err := h.joins.Wait(ctx); err != nil {
		return nil, errors.New("too many sites are joining; try again")
	}
	var e fleet.Enrolment
	if json.Unmarshal(body, &e) != nil {
		return nil, errors.New("the request to join is malformed")
	}
	request, err := x509.ParseCertificateRequest(e.Request)
	if err != nil || request.CheckSignature() != nil {
		return nil, errors.New("the request for a certificate is malformed, or not signed by its key")
	}
	site := request.Subject.CommonName
	reply, err := h.enrol(ctx, fleet.Digest(e.Secret), request)
	if err != nil {
		return nil, err // The listener audits it, within its limit on refusals.
	}
	h.opts.Audit.Info("fleet join", "site", site, "address", address, "key", tls.KeyID(request.RawSubjectPublicKeyInfo))
	h.opts.Log.Info("a site has joined", "site", site, "address", address)
	return reply, nil
}

func (h *Hub) enrol(ctx context.Context, id string, request *x509.CertificateRequest) ([]byte, error) {
	site, key := request.Subject.CommonName, tls.KeyID(request.RawSubjectPublicKeyInfo)
	if h.refresh(ctx) != nil { // A stranger is not told about the cluster.
		return nil, errors.New("it cannot reach Kafka, and so cannot tell whether the token is used; try again later")
	}
	h.mu.Lock()
	err := h.redeemable(id, site, key)
	h.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// All that can fail by itself comes before the claim, which spends the token.
	cert, certErr := h.authority.Certify(site, request.PublicKey, h.opts.Config.Lifetime())
	trusted, trustErr := h.opts.TLS().Trusted()
	if err := errors.Join(certErr, trustErr); err != nil {
		return nil, err
	}
	if err := h.claim(ctx, id, key); err != nil {
		return nil, err
	}
	err = h.change(ctx, func() error {
		last := h.members[site]
		if err := h.redeemable(id, site, key); err != nil || last.Key == key {
			return err
		}
		h.put(h.next(keyOf(kindMember, site), member{Key: key, Invite: id, Since: last.Since}, 0))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(fleet.Enrolled{Cert: cert, CA: tls.Encode(trusted)})
}

// redeemable says why a key may not have a site's name by an invitation.
func (h *Hub) redeemable(id, site, key string) error {
	const again = "get a new one with `sluice fleet invite`"
	i, known := h.invites[id]
	switch m := h.members[site]; {
	case !known:
		return errors.New("the token is not one that these hubs have issued; " + again)
	case i.Site != site:
		return fmt.Errorf("the token is for site %s, and the request is for the name %.80q", i.Site, site)
	case time.Now().After(i.Expires):
		return fmt.Errorf("the token expired at %s; %s", i.Expires.UTC().Format(time.RFC3339), again)
	case m.Invite == id && m.Key == key:
		return nil // Its answer was lost.
	case m.Invite == id || h.claims[id] != "" && h.claims[id] != key:
		return errors.New("the token has already been used; " + again)
	case !h.open(i):
		return fmt.Errorf("the token is void, since site %s has joined or been revoked after it was made; %s", site, again)
	}
	return nil
}

// claim returns once some key has the invitation. Among hubs, that is the first in the topic.
func (h *Hub) claim(ctx context.Context, id, key string) error {
	h.mu.Lock()
	r := h.next(keyOf(kindClaim, id, key), nil, time.Until(h.invites[id].Expires)+inviteKept)
	switch {
	case h.claims[id] != "":
	case h.opts.Connect == nil:
		h.put(r)
	default:
		h.send(r)
	}
	h.mu.Unlock()
	if h.opts.Connect == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	return h.awaitShare(ctx, func() bool { return h.claims[id] != "" })
}

// admits says why a link's certificate no longer stands for its site.
func (h *Hub) admits(c *link.Conn) error {
	m, listed := h.members[c.Site]
	switch {
	case !listed || m.Key == tls.KeyID(c.TLS.PeerCertificates[0].RawSubjectPublicKeyInfo):
		return nil
	case m.Key == "":
		return fmt.Errorf("site %s %s, `sluice fleet invite` it and join again", c.Site, link.SiteRevoked)
	}
	return fmt.Errorf("%s when another machine joined as site %s", link.CertificateRevoked, c.Site)
}

// renew certifies again the key that the link has proved, so a site can ask for no other name.
func (h *Hub) renew(ctx context.Context, c *link.Conn, _ []byte) ([]byte, error) {
	if _, err := h.paced(ctx, c); err != nil {
		return nil, err
	}
	if !tls.Renewable(c.TLS.PeerCertificates[0]) {
		return nil, errors.New("the hubs renew only the certificate of a site that has joined with a token")
	}
	cert, err := h.authority.Certify(c.Site, c.TLS.PeerCertificates[0].PublicKey, h.opts.Config.Lifetime())
	if err == nil {
		h.opts.Audit.Info("fleet renew", "site", c.Site, "address", c.Address)
	}
	return cert, err
}

// Revoke ends a site's links at every hub, and refuses its certificates and its unused tokens.
// With forget, the site also leaves every list, and its name starts afresh.
func (h *Hub) Revoke(ctx context.Context, by, site string, forget bool) error {
	_ = h.refresh(ctx) // A revocation must not wait for Kafka, and change tells if that is away.
	hasLinked := h.opts.HasLinked(site)
	return h.change(ctx, func() error {
		if err := h.find(site); err != nil && (!hasLinked || h.members[site].Retired) {
			return err
		}
		m, event := member{Since: h.members[site].Since}, "fleet revoke"
		if forget {
			m.Retired, m.Since, event = true, h.nextRolloutID(), "fleet forget"
			h.put(h.next(keyOf(kindTraits, site), traits{}, 0))
		}
		h.put(h.next(keyOf(kindMember, site), m, 0))
		h.opts.Audit.Info(event, "site", site, "by", by)
		return nil
	})
}

// Forgotten reports whether a name has been retired.
func (h *Hub) Forgotten(site string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.members[site].Retired
}

// Set changes a site's labels and variables. The variables reach it with the next rollout.
func (h *Hub) Set(ctx context.Context, by, site string, change Traits) error {
	if err := h.refresh(ctx); err != nil {
		return err
	}
	return h.change(ctx, func() error {
		if err := h.find(site); err != nil {
			return err
		}
		if err := h.changeTraits(site, change); err != nil {
			return err
		}
		h.opts.Audit.Info("fleet set", "site", site, "labels", change.Labels, "variables", slices.Sorted(maps.Keys(change.Variables)), "by", by)
		return nil
	})
}

var labelText = regexp.MustCompile(`^[\pL\pN_][\pL\pN_./-]{0,63}$`)

func (h *Hub) changeTraits(site string, change Traits) error {
	if len(change.Labels)+len(change.Variables) == 0 {
		return nil
	}
	for name, value := range change.Labels {
		if !labelText.MatchString(name) || value != nil && !labelText.MatchString(*value) {
			return fmt.Errorf("label %.80q: its name and its value take 1 to 64 letters, digits, dots, /, - and _", name)
		}
	}
	for name, value := range change.Variables {
		if err := fleet.CheckVariable(name); err != nil {
			return err
		}
		if value != nil && len(*value) > maxTraitValue {
			return fmt.Errorf("variable %s is over %v; send so much as a file", name, config.Size(maxTraitValue))
		}
	}
	next := traits{changed(h.traits[site].Labels, change.Labels), changed(h.traits[site].Variables, change.Variables)}
	if len(next.Labels) > maxTraits || len(next.Variables) > maxTraits {
		return fmt.Errorf("a site can have %d labels and %[1]d variables", maxTraits)
	}
	h.put(h.next(keyOf(kindTraits, site), next, 0))
	return nil
}

func changed(last map[string]string, change map[string]*string) map[string]string {
	next := map[string]string{}
	maps.Copy(next, last)
	for name, value := range change {
		delete(next, name)
		if value != nil {
			next[name] = *value
		}
	}
	return next
}
