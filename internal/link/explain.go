package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/quic-go/quic-go"
)

// explain turns a failed TLS handshake with the "hub" or an "edge" into what to
// do about it. It returns nil for any other error.
func explain(err error, other string) error {
	var unverified *tls.CertificateVerificationError
	if errors.As(err, &unverified) && len(unverified.UnverifiedCertificates) > 0 {
		cert := unverified.UnverifiedCertificates[0]
		whose := fmt.Sprintf("the certificate of %s %q", other, cert.Subject.CommonName)
		var invalid x509.CertificateInvalidError
		var host x509.HostnameError
		switch {
		case errors.As(err, new(x509.UnknownAuthorityError)):
			return fmt.Errorf("%s is from an unknown CA, %q; issue both ends' certificates from the CA in tls.ca", whose, cert.Issuer.CommonName)
		case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
			return fmt.Errorf("%s has expired or is not yet valid (%s); renew it, or correct this machine's clock", whose, invalid.Detail)
		case errors.As(err, &host):
			names := slices.Clone(cert.DNSNames)
			for _, ip := range cert.IPAddresses {
				names = append(names, ip.String())
			}
			return fmt.Errorf("%s has the wrong name: it is for %q, not %q; dial one of those, set tls.server_name, or issue it again with --host %s",
				whose, names, host.Host, host.Host)
		}
		return fmt.Errorf("%s is not valid here (%w); issue it again with `sluice cert`", whose, unverified.Err)
	}
	if alert := remoteAlert(err); alert != "" {
		advice := "check that it is a Sluice link, and see its log"
		switch {
		case strings.Contains(alert, "unknown certificate authority"):
			advice = "it is from an unknown CA; issue both ends' certificates from the CA in tls.ca"
		case strings.Contains(alert, "expired"):
			advice = "it has expired or is not yet valid; renew it, or correct the " + other + "'s clock"
		case strings.Contains(alert, "certificate") && other == "edge":
			advice = "it has the wrong name for the address dialed, has expired, or is from an unknown CA; the edge's log says which"
		}
		return fmt.Errorf("the %s refused our certificate (%s): %s", other, alert, advice)
	}
	return nil
}

// remoteAlert returns the text of the TLS alert that the other end sent, if it did.
func remoteAlert(err error) string {
	var overQUIC *quic.TransportError
	var overTCP *net.OpError
	switch {
	case errors.As(err, &overQUIC) && overQUIC.Remote && overQUIC.ErrorCode.IsCryptoError():
		return tls.AlertError(overQUIC.ErrorCode & 0xff).Error()
	case errors.As(err, &overTCP) && overTCP.Op == "remote error":
		return overTCP.Err.Error()
	}
	return ""
}
