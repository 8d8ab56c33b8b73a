package tls

import (
	"sync/atomic"
	"time"

	"sluice/internal/config"
)

// clock is the process's, as the machine's own clock is.
var clock atomic.Pointer[func() time.Time]

// UseClock has every connection check certificates by now, which should differ
// from the wall clock only where that has lost the date.
func UseClock(now func() time.Time) { clock.Store(&now) }

// Now is the time by which certificates are checked.
func Now() time.Time {
	if now := clock.Load(); now != nil {
		return (*now)()
	}
	return time.Now()
}

// An Expiry is when the first of what one file holds runs out.
type Expiry struct {
	File    string    `json:"file"`
	Kind    string    `json:"kind"` // cert, ca or crl
	Expires time.Time `json:"expires"`
	Days    float64   `json:"days"` // that are left; negative once it has expired
	// Renews is set for a joined site's certificate, however short its life, until its renewal is long overdue.
	Renews bool `json:"renews,omitempty"`
}

// Expiries reads c's files, and leaves out any that it cannot.
func (c *Config) Expiries() (all []Expiry) {
	if c == nil {
		return nil
	}
	note := func(kind string, file config.Path, expires time.Time, renews bool) {
		e := Expiry{string(file), kind, expires, float64(expires.Unix()-Now().Unix()) / (24 * 60 * 60), renews}
		if n := len(all); n == 0 || all[n-1].Kind != kind {
			all = append(all, e)
		} else if expires.Before(all[n-1].Expires) {
			all[n-1] = e
		}
	}
	noteCertificates := func(kind string, file config.Path) {
		certs, _ := readCertificates(file)
		for _, cert := range certs {
			note(kind, file, cert.NotAfter, Renewable(cert) && Now().Sub(RenewalDue(cert)) < cert.NotAfter.Sub(Now()))
		}
	}
	noteCertificates("cert", c.Cert)
	noteCertificates("ca", c.CA)
	if r, _ := renewableRevocations(c.CRL).current(); r != nil {
		for _, list := range r.lists {
			if !list.NextUpdate.IsZero() {
				note("crl", c.CRL, list.NextUpdate, false)
			}
		}
	}
	return all
}
