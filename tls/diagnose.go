package tls

import (
	"crypto/x509"
	"errors"
	"time"

	"sluice/internal/diagnosis"
)

const renewalNotice = 30 // days

// Diagnose checks the dates and the chain of files that have passed CheckClient, which
// has matched the key to the certificate.
func (c *Config) Diagnose(r *diagnosis.Report) {
	sound := true
	for _, e := range c.Expiries() {
		switch date := e.Expires.Format(time.DateOnly); {
		case e.Days >= renewalNotice:
			continue
		case e.Days >= 0:
			r.Warnf("%s expires on %s; renew it", e.File, date)
		case e.Kind == "cert":
			r.Failf("%s expired on %s; renew it", e.File, date)
		default: // a bundle may hold an old authority that nobody relies on
			r.Warnf("%s holds an entry that expired on %s; renew it, or take it out", e.File, date)
		}
		sound = false
	}
	if c == nil || c.Cert == "" {
		return
	}
	chain, err := readCertificates(c.Cert)
	if !r.OK(err) {
		return
	}
	leaf, err := c.Leaf()
	if !r.OK(err) {
		return
	}
	intermediates := x509.NewCertPool()
	for _, cert := range chain {
		intermediates.AddCert(cert)
	}
	roots, _ := c.authorities().current()
	verify := func(roots *x509.CertPool) error {
		_, err := leaf.Verify(x509.VerifyOptions{
			Roots: roots, Intermediates: intermediates, CurrentTime: Now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
		})
		return err
	}
	switch err := verify(roots); {
	case Now().Before(leaf.NotBefore):
		r.Failf("%s is not valid until %s; check this machine's clock", c.Cert, leaf.NotBefore.Format(time.DateOnly))
	case !sound:
	case err == nil, verify(nil) == nil:
		r.Passf("%s matches its key, has a whole chain, and is good until %s", c.Cert, leaf.NotAfter.Format(time.DateOnly))
	case errors.As(err, new(x509.UnknownAuthorityError)):
		// Only the peers know which authorities they trust.
		r.Warnf("%s is from %q, which neither tls.ca nor this system trusts; see that its peers do, and that its file has any intermediates",
			c.Cert, leaf.Issuer.CommonName)
	default:
		r.Failf("%s: %v; have it issued again", c.Cert, err)
	}
}
