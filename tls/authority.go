package tls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"sluice/internal/config"
)

// backdate lets a machine whose clock is behind, or is set to local time, accept
// a certificate that was made a moment ago.
const backdate = 48 * time.Hour

// An Authority issues certificates.
type Authority struct {
	cert  *x509.Certificate
	key   crypto.PrivateKey
	chain [][]byte // cert, and what else its file holds
}

// NewCA makes the self-signed pair of an authority that is good until expires.
func NewCA(name string, expires time.Time) (Pair, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: expires,
		IsCA: true, MaxPathLen: 1, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, nil)
}

// LoadAuthority reads an authority from its files.
func LoadAuthority(cert, key config.Path) (*Authority, error) {
	parsed, err := renewablePair(cert, key).current()
	if err != nil {
		return nil, err
	}
	if !parsed.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not a CA's certificate; make one with `sluice cert ca`", cert)
	}
	return &Authority{parsed.Leaf, parsed.PrivateKey, parsed.Certificate}, nil
}

// Issue makes a client's pair with name as its common name. Given hosts, which
// are names or IP addresses, it is also good for a server that is dialed by them.
func (a *Authority) Issue(name string, hosts []string, expires time.Time) (Pair, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: expires,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, a)
}

// Delegate makes the pair of an intermediate authority, which may issue to clients only.
func (a *Authority) Delegate(name string, expires time.Time) (Pair, error) {
	if a.cert.MaxPathLenZero {
		return Pair{}, errors.New("this CA's certificate allows no intermediate below it; sign with its own key, or make a new CA")
	}
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: expires, IsCA: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, a)
}

// Expires is when the authority, and with it all that it issued, stops being valid.
func (a *Authority) Expires() time.Time { return a.cert.NotAfter }

// sign makes a key and has by sign its certificate, or the key itself if by is nil.
func sign(template *x509.Certificate, by *Authority) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if by == nil {
		by = &Authority{cert: template, key: key}
	}
	template.NotBefore, template.BasicConstraintsValid = time.Now().Add(-backdate), true
	cert, err := x509.CreateCertificate(rand.Reader, template, by.cert, key.Public(), by.key)
	if err != nil {
		return Pair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, err
}

// Files returns where a pair of this name is kept in dir: NAME.pem and NAME-key.pem.
func Files(dir, name string) (cert, key config.Path) {
	return config.Path(filepath.Join(dir, name+".pem")), config.Path(filepath.Join(dir, name+"-key.pem"))
}

// Write saves the pair. A new key file is readable by its owner alone.
func (p Pair) Write(cert, key config.Path) error {
	if err := os.WriteFile(string(key), p.Key, 0o600); err != nil {
		return err
	}
	return os.WriteFile(string(cert), p.Cert, 0o644) //nolint:gosec // a certificate is public
}
