package link

import "strings"

// A hub's refusal reaches a site as text, in which these words mean that trying again is in vain.
const (
	SiteRevoked        = "has been revoked; to let it back"
	CertificateRevoked = "this certificate was revoked"
)

// SaysRevoked reports whether the cause of a failure has such a refusal in it.
func SaysRevoked(cause string) bool {
	return strings.Contains(cause, SiteRevoked) || strings.Contains(cause, CertificateRevoked)
}
