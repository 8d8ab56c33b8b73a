package tls

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/internal/config"
)

// NewRequest makes a key, in PEM, and a request for its certificate under a name, in DER.
func NewRequest(name string) (key, request []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	request, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name}}, private)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), request, err
}

// fleetUnit is the organizational unit that marks a certificate from Certify.
const fleetUnit = "Sluice fleet"

// Renewable reports whether a certificate came from Certify. Any other ends when its issuer has
// said, and its issuer revokes it by a serial number that a renewal would change.
func Renewable(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.OrganizationalUnit, fleetUnit)
}

// Certify returns, in PEM, a certificate of another's key that is good for a client only, and
// the intermediates above it. It ends with the authority at the latest.
func (a *Authority) Certify(name string, key crypto.PublicKey, lifetime time.Duration) ([]byte, error) {
	now := Now()
	if now.After(a.cert.NotAfter) {
		return nil, fmt.Errorf("the CA expired on %s", a.cert.NotAfter.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name, OrganizationalUnit: []string{fleetUnit}},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(min(lifetime, a.cert.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der})
	issuers := slices.DeleteFunc(a.issuers(), func(c *x509.Certificate) bool { return bytes.Equal(c.RawIssuer, c.RawSubject) })
	return append(text, Encode(issuers)...), nil
}

func (a *Authority) issuers() (certs []*x509.Certificate) {
	for _, der := range a.chain {
		if cert, err := x509.ParseCertificate(der); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

// RenewalDue returns when a third of the life of a certificate from Certify has passed.
func RenewalDue(cert *x509.Certificate) time.Time {
	issued := cert.NotBefore.Add(backdate)
	return issued.Add(cert.NotAfter.Sub(issued) / 3)
}

// Encode returns certificates in PEM.
func Encode(certs []*x509.Certificate) (text []byte) {
	for _, cert := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: cert.Raw})...)
	}
	return text
}

// Decode reads certificates in PEM. The first is the one that has issued none of the others.
func Decode(text []byte) ([]*x509.Certificate, error) {
	certs, err := parseCertificates("the answer", text)
	if err != nil {
		return nil, err
	}
	return chainFrom(leafOf(certs), certs), nil
}

// KeyID names a public key, given as a certificate or a request has it.
func KeyID(subjectPublicKeyInfo []byte) string {
	sum := sha256.Sum256(subjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// ID names the authority's key.
func (a *Authority) ID() string { return KeyID(a.cert.RawSubjectPublicKeyInfo) }

// Trusted reads the authorities of tls.ca.
func (c *Config) Trusted() ([]*x509.Certificate, error) { return readCertificates(c.CA) }

// Anchor returns the authority of tls.ca that vouches for this end's own certificate.
func (c *Config) Anchor() (*x509.Certificate, error) {
	own, err := readCertificates(c.Cert)
	if err != nil {
		return nil, err
	}
	return anchor(leafOf(own), own, c.CA)
}

// Under reports why those who trust a file's authorities would not trust this one.
func (a *Authority) Under(ca config.Path) error {
	_, err := anchor(a.cert, a.issuers(), ca)
	return err
}

// anchor passes over dates, which are warned of elsewhere, and must not stop a gateway whose clock is wrong.
func anchor(cert *x509.Certificate, intermediates []*x509.Certificate, ca config.Path) (*x509.Certificate, error) {
	roots, err := readCertificates(ca)
	if err != nil {
		return nil, err
	}
	for _, link := range chainFrom(cert, intermediates) {
		if !link.Equal(cert) && cert.CheckSignatureFrom(link) != nil {
			break
		}
		cert = link
		if i := slices.IndexFunc(roots, func(root *x509.Certificate) bool { return root.Equal(cert) || cert.CheckSignatureFrom(root) == nil }); i >= 0 {
			return roots[i], nil
		}
	}
	return nil, fmt.Errorf("%q was not issued by a CA in %s", cert.Subject.CommonName, ca)
}

// Secret derives 32 bytes for one purpose from the authority's key. Whoever has that key gets the same.
func (a *Authority) Secret(purpose string) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(a.key)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, der, nil, purpose, 32)
}

// signedPrefix keeps a signature of other data from passing for that of a certificate or a list, which begin as DER.
const signedPrefix = "Sluice signed data\x00"

// Sign signs data with the authority's key.
func (a *Authority) Sign(data []byte) ([]byte, error) {
	signer, _ := a.key.(crypto.Signer) // every key that pairs with a certificate is one
	hash := crypto.SHA256
	if _, whole := signer.(ed25519.PrivateKey); whole {
		hash = 0
	}
	return crypto.SignMessage(signer, rand.Reader, append([]byte(signedPrefix), data...), hash)
}

// Verify checks a signature from Sign.
func (a *Authority) Verify(data, signature []byte) error {
	var algorithm x509.SignatureAlgorithm
	switch a.cert.PublicKey.(type) {
	case *ecdsa.PublicKey:
		algorithm = x509.ECDSAWithSHA256
	case *rsa.PublicKey:
		algorithm = x509.SHA256WithRSA
	case ed25519.PublicKey:
		algorithm = x509.PureEd25519
	default:
		return errors.New("the CA's key is of an unknown kind")
	}
	return a.cert.CheckSignature(algorithm, append([]byte(signedPrefix), data...), signature)
}
