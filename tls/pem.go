package tls

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"sluice/internal/config"
)

const certificateBlock = "CERTIFICATE"

func readPEM(path config.Path) ([]byte, error) {
	text, err := os.ReadFile(string(path))
	return config.Decode(text), err
}

var (
	blockEdge  = regexp.MustCompile(`-----(BEGIN|END) ([A-Z0-9 ]+)-----`)
	lineBreaks = regexp.MustCompile(`\s*[\r\n]\s*`)
)

// PEMBlocks returns the blocks in a file, also where they are indented, or were joined with no line
// between them. A block that cannot be read is an error, since to pass over it would hide its loss.
func PEMBlocks(text []byte) (blocks []*pem.Block, err error) {
	var starts [][]int
	for _, edge := range blockEdge.FindAllSubmatchIndex(text, -1) {
		if text[edge[2]] == 'B' {
			starts = append(starts, edge)
		}
	}
	for i, start := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		tidy := blockEdge.ReplaceAll(text[start[0]:end], []byte("\n$0\n"))
		block, _ := pem.Decode(lineBreaks.ReplaceAll(tidy, []byte("\n")))
		if block == nil {
			line := 1 + bytes.Count(text[:start[0]], []byte("\n"))
			return nil, fmt.Errorf("the %s that begins on line %d is cut short or damaged; copy the file again", text[start[4]:start[5]], line)
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

// describe says what a file holds in place of what was wanted.
func describe(text []byte, blocks []*pem.Block) string {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return "it is empty"
	case len(blocks) > 0:
		return "it holds a " + blocks[0].Type
	case text[0] == 0x30 && bytes.IndexByte(text, 0x02) > 0:
		return "it is binary, as DER and PKCS #12 are, and openssl can convert it"
	}
	return "it has no line that starts with -----BEGIN"
}

func readCertificates(path config.Path) ([]*x509.Certificate, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	return parseCertificates(path, text)
}

// parseCertificates passes over those that Go refuses, as a system's bundle may hold some.
func parseCertificates(path config.Path, text []byte) (certs []*x509.Certificate, err error) {
	certs, refused, err := parseAllCertificates(path, text)
	if len(certs) == 0 {
		return nil, cmp.Or(err, refused)
	}
	return certs, nil
}

// parseAllCertificates also returns why the first that Go refuses is left out.
func parseAllCertificates(path config.Path, text []byte) (certs []*x509.Certificate, refused, err error) {
	blocks, err := PEMBlocks(text)
	if err != nil {
		return nil, nil, fmt.Errorf("in %s, %w", path, err)
	}
	for _, block := range blocks {
		if block.Type != certificateBlock {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			refused = cmp.Or(refused, fmt.Errorf("%s holds a certificate that cannot be read (%w); copy it again, or have it issued again", path, err))
			continue
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 && refused == nil {
		return nil, nil, fmt.Errorf("%s holds no certificate: %s; give a PEM file with a line -----BEGIN CERTIFICATE-----", path, describe(text, blocks))
	}
	return certs, refused, nil
}

func parseKey(path config.Path, text []byte) (crypto.Signer, error) {
	blocks, err := PEMBlocks(text)
	if err != nil {
		return nil, fmt.Errorf("in %s, %w", path, err)
	}
	i := slices.IndexFunc(blocks, func(b *pem.Block) bool { return strings.HasSuffix(b.Type, "PRIVATE KEY") })
	switch {
	case i < 0:
		return nil, fmt.Errorf("%s holds no private key: %s; give the PEM file that has one", path, describe(text, blocks))
	case strings.HasPrefix(blocks[i].Type, "ENCRYPTED") || blocks[i].Headers["DEK-Info"] != "":
		return nil, fmt.Errorf("%s has a passphrase; take it off with `openssl pkey`", path)
	case strings.HasPrefix(blocks[i].Type, "OPENSSH"):
		return nil, fmt.Errorf("%s is a key for SSH; give the one that the certificate was made for", path)
	}
	key, err := x509.ParsePKCS8PrivateKey(blocks[i].Bytes)
	if rsa, notRSA := x509.ParsePKCS1PrivateKey(blocks[i].Bytes); notRSA == nil {
		key, err = rsa, nil
	} else if ec, notEC := x509.ParseECPrivateKey(blocks[i].Bytes); notEC == nil {
		key, err = ec, nil
	}
	signer, signs := key.(crypto.Signer)
	if err != nil || !signs {
		return nil, fmt.Errorf("the key in %s is damaged, or is not RSA, Ed25519, or ECDSA on a NIST curve; copy it again, or make another", path)
	}
	return signer, nil
}

// parsePair finds the key's certificate wherever it is in its file, and puts its issuers after it in order.
func parsePair(certPath, keyPath config.Path, certText, keyText []byte) (*tls.Certificate, error) {
	certs, refused, certErr := parseAllCertificates(certPath, certText)
	key, keyErr := parseKey(keyPath, keyText)
	if _, err := parseKey(certPath, certText); certErr != nil && keyErr != nil && err == nil {
		return nil, fmt.Errorf("%s is the key, and not the certificate; swap cert and key", certPath)
	}
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair := &tls.Certificate{PrivateKey: key}
	for _, cert := range certs {
		// A renewal that keeps the key may have been added to the file of the old certificate.
		public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		if ok && public.Equal(key.Public()) && (pair.Leaf == nil || Now().After(pair.Leaf.NotAfter) && cert.NotAfter.After(pair.Leaf.NotAfter)) {
			pair.Leaf = cert
		}
	}
	if pair.Leaf == nil {
		return nil, cmp.Or(refused, fmt.Errorf("%s and %s are not a pair; give the key that the certificate was made for", certPath, keyPath))
	}
	for _, cert := range chainFrom(pair.Leaf, certs) {
		pair.Certificate = append(pair.Certificate, cert.Raw)
	}
	return pair, nil
}

// chainFrom returns the leaf, each issuer in turn, and then the others, which a peer may need for another path.
func chainFrom(leaf *x509.Certificate, certs []*x509.Certificate) []*x509.Certificate {
	chain := []*x509.Certificate{leaf}
	for {
		last := chain[len(chain)-1]
		certs = slices.DeleteFunc(slices.Clone(certs), last.Equal)
		i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, last.RawIssuer) })
		if i < 0 {
			return append(chain, certs...)
		}
		chain = append(chain, certs[i])
	}
}

// leafOf returns the first certificate that has issued none of the others.
func leafOf(certs []*x509.Certificate) *x509.Certificate {
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool {
		return !slices.ContainsFunc(certs, func(other *x509.Certificate) bool {
			return !other.Equal(c) && bytes.Equal(other.RawIssuer, c.RawSubject)
		})
	})
	return certs[max(i, 0)]
}
