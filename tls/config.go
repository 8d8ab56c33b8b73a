// Package tls turns the `tls:` key of any listener or client into a crypto/tls
// configuration that speaks TLS 1.2 and 1.3 and always verifies its peer's chain.
// Files that are renewed on disk reach new connections with no restart, and leave
// open ones alone. It also makes the certificates that join sites to each other.
package tls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"sluice/internal/config"
)

// Config names the PEM files of one end of a connection. A nil Config is no TLS.
type Config struct {
	// Cert is this end's certificate and any intermediates, in any order. A listener
	// needs one; a client needs one only if its server asks.
	Cert config.Path `yaml:"cert"`
	// Key is Cert's private key, with no passphrase.
	Key config.Path `yaml:"key"`
	// CA holds the authorities that may vouch for the other end. With it, a
	// listener requires client certificates. A client's default is the system's.
	CA config.Path `yaml:"ca"`
	// CRL holds the authorities' revocation lists. The default is none.
	CRL config.Path `yaml:"crl"`
	// ServerName is what a client expects in the server's certificate. The
	// default is the host that it dials.
	ServerName string `yaml:"server_name"`
	// MinVersion is "1.2", the default, or "1.3".
	MinVersion string `yaml:"min_version"`
}

var versions = map[string]uint16{"": tls.VersionTLS12, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

// CheckServer reports what would keep a listener from using c. It reads the files.
func (c *Config) CheckServer(f config.Faults) {
	if c == nil {
		return
	}
	if c.Cert == "" && c.Key == "" {
		f.Addf("a listener needs a cert and a key; `sluice cert` makes them")
	}
	if c.CRL != "" && c.CA == "" {
		f.At("crl").Addf("a listener with no ca asks for no certificates, so has none to refuse; add ca")
	}
	if c.ServerName != "" {
		f.At("server_name").Addf("only a client has a server_name; remove it")
	}
	c.CheckClient(f)
}

// CheckClient reports what would keep a client from using c. It reads the files.
func (c *Config) CheckClient(f config.Faults) {
	if c == nil {
		return
	}
	if _, ok := versions[c.MinVersion]; !ok {
		f.At("min_version").Addf("%q is not a TLS version that Sluice speaks; write 1.2 or 1.3", c.MinVersion)
	}
	if _, err := c.authorities().current(); err != nil {
		f.At("ca").Addf("%v", err)
	}
	if _, err := renewableRevocations(c.CRL).current(); err != nil {
		f.At("crl").Addf("%v", err)
	}
	switch {
	case c.Cert == "" && c.Key == "":
	case c.Key == "":
		f.At("cert").Addf("a cert needs its private key; add key")
	case c.Cert == "":
		f.At("key").Addf("a key needs its certificate; add cert")
	default:
		// Dates are only warned of: the clock may be wrong, and the gateway
		// must go on taking messages while its certificate is renewed.
		leaf, err := c.Leaf()
		if err != nil {
			f.At("cert").Addf("%v", err)
		} else if now := time.Now(); now.After(leaf.NotAfter) {
			f.At("cert").Warnf("%s expired on %s; renew it", c.Cert, leaf.NotAfter.Format(time.DateOnly))
		} else if now.Before(leaf.NotBefore) {
			f.At("cert").Warnf("%s is not valid until %s; check this machine's clock", c.Cert, leaf.NotBefore.Format(time.DateOnly))
		}
	}
}

// Leaf reads this end's own certificate, having checked it against the key.
func (c *Config) Leaf() (*x509.Certificate, error) {
	cert, err := renewablePair(c.Cert, c.Key).current()
	if cert == nil {
		return nil, cmp.Or(err, errNoCertificate)
	}
	return cert.Leaf, nil
}

var errNoCertificate = errors.New("there is no certificate; set tls.cert and tls.key")

// base returns what listeners and clients share.
func (c *Config) base() (*tls.Config, error) {
	lists := renewableRevocations(c.CRL)
	_, err := lists.current()
	return &tls.Config{MinVersion: versions[c.MinVersion], Time: Now, VerifyConnection: refuseRevoked(lists)}, err
}

// Server returns a listener's configuration, which the caller may change. One who
// changes a clone must also change what its GetConfigForClient returns.
func (c *Config) Server() (*tls.Config, error) {
	if c == nil {
		return nil, nil
	}
	server, baseErr := c.base()
	authorities, pair := c.authorities(), renewablePair(c.Cert, c.Key)
	cas, casErr := authorities.current()
	cert, pairErr := pair.current()
	if err := errors.Join(baseErr, casErr, pairErr); err != nil || cert == nil {
		return nil, cmp.Or(err, errNoCertificate)
	}
	server.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.current() }
	if cas == nil {
		return server, nil
	}
	server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, cas
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		now, err := authorities.current()
		if err != nil || now == cas {
			return nil, err
		}
		renewed := server.Clone()
		renewed.ClientCAs, renewed.GetConfigForClient = now, nil
		return renewed, nil
	}
	return server, nil
}

// Client returns a client's configuration, which the caller may change. It trusts
// the authorities that are on disk now: call it, or Renew, for each connection.
func (c *Config) Client() (*tls.Config, error) {
	if c == nil {
		return nil, nil
	}
	client, baseErr := c.base()
	pair := renewablePair(c.Cert, c.Key)
	cas, casErr := c.authorities().current()
	cert, pairErr := pair.current()
	if err := errors.Join(baseErr, casErr, pairErr); err != nil {
		return nil, err
	}
	client.RootCAs, client.ServerName = cas, c.ServerName
	if cert != nil {
		// The certificate goes even to a server that asks for another CA's, so
		// that its log names the real fault and not a missing certificate.
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.current() }
	}
	return client, nil
}

// Renew has a copy of what Client returned trust the authorities that are on disk
// now, if they can be read.
func (c *Config) Renew(client *tls.Config) {
	if cas, _ := c.authorities().current(); cas != nil {
		client.RootCAs = cas
	}
}

func (c *Config) authorities() *renewable[x509.CertPool] {
	return &renewable[x509.CertPool]{files: []config.Path{c.CA}, parse: func(texts [][]byte) (*x509.CertPool, error) {
		certs, err := parseCertificates(c.CA, texts[0])
		pool := x509.NewCertPool()
		for _, cert := range certs {
			pool.AddCert(cert)
		}
		return pool, err
	}}
}
