package tls

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"

	"sluice/internal/config"
)

// These are for a protocol that has certificates and no TLS, and whose tools save them as DER.

// ReadCertificates returns the certificates in a file of PEM or DER.
func ReadCertificates(path config.Path) ([]*x509.Certificate, error) {
	text, err := readAsPEM(path)
	if err != nil {
		return nil, err
	}
	return parseCertificates(path, text)
}

// ReadPair returns a certificate with its issuers and its key, from files of PEM or DER.
func ReadPair(cert, key config.Path) (*tls.Certificate, error) {
	certText, certErr := readAsPEM(cert)
	keyText, keyErr := readAsPEM(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	return parsePair(cert, key, certText, keyText)
}

func readAsPEM(path config.Path) (text []byte, err error) {
	data, err := os.ReadFile(string(path))
	if err != nil {
		return nil, err
	}
	certs, _ := x509.ParseCertificates(data)
	for _, cert := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: cert.Raw})...)
	}
	_, notPKCS1 := x509.ParsePKCS1PrivateKey(data)
	_, notPKCS8 := x509.ParsePKCS8PrivateKey(data)
	switch {
	case text != nil:
		return text, nil
	case notPKCS1 == nil || notPKCS8 == nil:
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: data}), nil
	}
	return config.Decode(data), nil
}
