package tls

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"time"

	"sluice/internal/config"
)

const crlBlock = "X509 CRL"

// Revocations are the lists in one file. Nil is none.
type Revocations struct {
	lists    []*x509.RevocationList
	bySerial map[string][]*x509.RevocationList
}

// ParseRevocations reads lists in PEM, or one in DER.
func ParseRevocations(text []byte) (*Revocations, error) {
	blocks, err := PEMBlocks(text)
	if err != nil {
		return nil, err
	}
	var ders [][]byte
	for _, block := range blocks {
		if block.Type == crlBlock {
			ders = append(ders, block.Bytes)
		}
	}
	if len(ders) == 0 {
		ders = [][]byte{text}
	}
	r := &Revocations{bySerial: map[string][]*x509.RevocationList{}}
	for _, der := range ders {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, fmt.Errorf("this is not a revocation list (%w); give a version 2 CRL in PEM or DER, as `openssl ca` makes when it has a crlnumber file", err)
		}
		r.lists = append(r.lists, list)
		for _, entry := range list.RevokedCertificateEntries {
			serial := entry.SerialNumber.String()
			r.bySerial[serial] = append(r.bySerial[serial], list)
		}
	}
	return r, nil
}

func renewableRevocations(path config.Path) *renewable[Revocations] {
	return &renewable[Revocations]{files: []config.Path{path}, parse: func(texts [][]byte) (*Revocations, error) {
		r, err := ParseRevocations(texts[0])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return r, nil
	}}
}

// Check says which certificate of some verified chains has been revoked, if any. A list
// that is past its date still counts: a site may be cut off from its CA for long.
func (r *Revocations) Check(chains [][]*x509.Certificate) error {
	if r == nil {
		return nil
	}
	for _, chain := range chains {
		for i := 1; i < len(chain); i++ {
			cert, issuer := chain[i-1], chain[i]
			for _, list := range r.bySerial[cert.SerialNumber.String()] {
				if issuer.CheckSignature(list.SignatureAlgorithm, list.RawTBSRevocationList, list.Signature) == nil {
					return fmt.Errorf("%q, serial %X, has been revoked", cert.Subject.CommonName, cert.SerialNumber)
				}
			}
		}
	}
	return nil
}

// refuseRevoked returns a VerifyConnection, which also sees resumed sessions.
func refuseRevoked(lists *renewable[Revocations]) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		r, err := lists.current()
		if revoked := r.Check(state.VerifiedChains); revoked != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: revoked}
		}
		return err
	}
}

// Revoke returns, in PEM, the authority's list with the leaf certificate of each
// file added. The list need not exist yet.
func (a *Authority) Revoke(list config.Path, certs ...config.Path) ([]byte, error) {
	next := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now().Add(-backdate), NextUpdate: a.cert.NotAfter}
	switch last, err := renewableRevocations(list).current(); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case len(last.lists) > 1 || last.lists[0].CheckSignatureFrom(a.cert) != nil:
		return nil, fmt.Errorf("%s holds another CA's list; move it aside", list)
	default:
		next.RevokedCertificateEntries = last.lists[0].RevokedCertificateEntries
		if number := last.lists[0].Number; number != nil {
			next.Number.Add(next.Number, number)
		}
	}
	for _, path := range certs {
		found, err := readCertificates(path)
		if err != nil {
			return nil, err
		}
		leaf := leafOf(found)
		if leaf.Equal(a.cert) || leaf.CheckSignatureFrom(a.cert) != nil {
			return nil, fmt.Errorf("%s was not issued by this CA; name the CA's folder with --dir", path)
		}
		next.RevokedCertificateEntries = append(next.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: leaf.SerialNumber, RevocationTime: time.Now()})
	}
	signer, _ := a.key.(crypto.Signer) // every key that pairs with a certificate is one
	der, err := x509.CreateRevocationList(rand.Reader, next, a.cert, signer)
	return pem.EncodeToMemory(&pem.Block{Type: crlBlock, Bytes: der}), err
}
