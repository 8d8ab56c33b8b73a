package opcua

import (
	"cmp"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gopcua/opcua/ua"

	"sluice/internal/config"
	"sluice/tls"
)

// Access says how the connection is protected, which server is trusted, and who logs in.
type Access struct {
	// Security is encrypt, the default, sign or none.
	Security string `yaml:"security"`
	// Policy is Aes256_Sha256_RsaPss, Aes128_Sha256_RsaOaep or Basic256Sha256. The default is the first of these that the server has.
	Policy string `yaml:"policy"`
	// Cert is Sluice's certificate as an application, in PEM or DER, with an RSA key and a URI.
	Cert config.Path `yaml:"cert"`
	// Key is Cert's private key.
	Key config.Path `yaml:"key"`
	// Trust holds the server's own certificate, or the authorities that may vouch for it.
	Trust config.Path `yaml:"trust"`
	// CRL holds those authorities' revocation lists. The default is none.
	CRL config.Path `yaml:"crl"`
	// Username logs in with Password. The default is to be anonymous.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`
	// PlainPassword lets the password go unencrypted, or to a server that is not verified. The default is false.
	PlainPassword bool `yaml:"plain_password"`
	// UserCert logs in with a certificate, whose private key is UserKey.
	UserCert config.Path `yaml:"user_cert"`
	UserKey  config.Path `yaml:"user_key"`
}

var (
	modes = map[string]ua.MessageSecurityMode{
		"encrypt": ua.MessageSecurityModeSignAndEncrypt, "sign": ua.MessageSecurityModeSign, "none": ua.MessageSecurityModeNone,
	}
	// policies leaves out those that rest on SHA-1, which the standard has withdrawn.
	policies = []string{"Aes256_Sha256_RsaPss", "Aes128_Sha256_RsaOaep", "Basic256Sha256"}
)

func (a *Access) security() string { return cmp.Or(a.Security, "encrypt") }
func (a *Access) secure() bool     { return a.Security != "none" }

func (a *Access) check(f config.Faults) {
	f.At("security").OneOf(a.security(), "encrypt", "sign", "none")
	f.At("policy").OneOf(cmp.Or(a.Policy, policies[0]), policies...)
	switch {
	case a.secure() && (a.Cert == "" || a.Key == "" || a.Trust == ""):
		f.Addf("to sign or encrypt it needs cert and key, which are its own, and trust, which is the server's certificate; or write security: none")
	case a.secure():
		own, err := readIdentity(a.Cert, a.Key)
		if err != nil {
			f.At("cert").Addf("%v", err)
		} else if len(own.leaf.URIs) == 0 {
			f.At("cert").Addf("%s has no URI among its alternative names, which servers require; make one with subjectAltName=URI:urn:sluice:SITE", a.Cert)
		}
	case a.Cert != "" || a.Key != "" || a.Policy != "":
		f.At("security").Addf("none uses no cert, key or policy; remove them, or write encrypt")
	case a.Username != "" && a.Trust == "" && !a.PlainPassword:
		f.At("password").Addf("would go to any server that answers; add trust, with the server's certificate, or plain_password: true")
	}
	if _, err := tls.ReadCertificates(a.Trust); a.Trust != "" && err != nil {
		f.At("trust").Addf("%v", err)
	}
	if _, err := a.revocations(); err != nil {
		f.At("crl").Addf("%v", err)
	}
	switch {
	case a.Password != "" && a.Username == "":
		f.At("password").Addf("needs a username")
	case a.UserCert == "" && a.UserKey == "":
	case a.UserCert == "" || a.UserKey == "" || a.Username != "":
		f.Addf("log in with both user_cert and user_key, or with a username")
	default:
		if _, err := readIdentity(a.UserCert, a.UserKey); err != nil {
			f.At("user_cert").Addf("%v", err)
		}
	}
}

type identity struct {
	leaf *x509.Certificate
	key  *rsa.PrivateKey
}

func readIdentity(cert, key config.Path) (identity, error) {
	pair, err := tls.ReadPair(cert, key)
	if err != nil {
		return identity{}, err
	}
	private, isRSA := pair.PrivateKey.(*rsa.PrivateKey)
	if !isRSA || private.N.BitLen() < 2048 || private.N.BitLen() > 4096 {
		return identity{}, fmt.Errorf("%s is not an RSA key of 2048 to 4096 bits, which OPC UA's policies need", key)
	}
	return identity{pair.Leaf, private}, nil
}

func (a *Access) revocations() (*tls.Revocations, error) {
	if a.CRL == "" {
		return nil, nil
	}
	text, err := os.ReadFile(string(a.CRL))
	if err != nil {
		return nil, err
	}
	return tls.ParseRevocations(text)
}

// verify makes sure that the server's certificate is in the file of trust, or was issued for the host by one that is.
func (a *Access) verify(chain []byte, host string) error {
	offered, err := x509.ParseCertificates(chain)
	if err != nil || len(offered) == 0 {
		return fmt.Errorf("the server's certificate cannot be read: %w", cmp.Or(err, errors.New("it has none")))
	}
	trusted, trustErr := tls.ReadCertificates(a.Trust)
	revoked, crlErr := a.revocations()
	if err := errors.Join(trustErr, crlErr); err != nil {
		return err
	}
	leaf := offered[0]
	if slices.ContainsFunc(trusted, leaf.Equal) {
		return nil
	}
	chains, err := leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: pool(trusted), Intermediates: pool(offered[1:]), CurrentTime: tls.Now()})
	if err = cmp.Or(err, revoked.Check(chains)); err != nil {
		return fmt.Errorf("the server's certificate %q, with the SHA-256 fingerprint %X, is not trusted (%w); if it is the right one, add it to %s",
			leaf.Subject.CommonName, sha256.Sum256(leaf.Raw), err, a.Trust)
	}
	return nil
}

func pool(certs []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, cert := range certs {
		p.AddCert(cert)
	}
	return p
}

// choose picks an endpoint. The list came unprotected, so it never settles for less than the config says.
func (a *Access) choose(endpoints []*ua.EndpointDescription) (*ua.EndpointDescription, error) {
	wanted := policies
	if !a.secure() {
		wanted = []string{"None"}
	} else if a.Policy != "" {
		wanted = []string{a.Policy}
	}
	for _, policy := range wanted {
		for _, e := range endpoints {
			if e.SecurityMode == modes[a.security()] && e.SecurityPolicyURI == ua.SecurityPolicyURIPrefix+policy {
				return e, nil
			}
		}
	}
	var offers []string
	for name, mode := range modes {
		for _, e := range endpoints {
			if e.SecurityMode == mode {
				offers = append(offers, name+" with "+strings.TrimPrefix(e.SecurityPolicyURI, ua.SecurityPolicyURIPrefix))
			}
		}
	}
	slices.Sort(offers)
	return nil, fmt.Errorf("the server does not offer security: %s with %s; it offers %.500q", a.security(), strings.Join(wanted, " or "), strings.Join(slices.Compact(offers), ", "))
}

// tokenPolicy picks how to log in at an endpoint. It never lets a password be seen by default.
func (a *Access) tokenPolicy(e *ua.EndpointDescription) (*ua.UserTokenPolicy, error) {
	kind, fault := ua.UserTokenTypeAnonymous, "the server takes no anonymous login; set username and password, or user_cert and user_key"
	if a.Username != "" {
		kind, fault = ua.UserTokenTypeUserName, "the server takes no login by username"
	} else if a.UserCert != "" {
		kind, fault = ua.UserTokenTypeCertificate, "the server takes no login by certificate"
	}
	var exposed *ua.UserTokenPolicy
	for _, policy := range e.UserIdentityTokens {
		encrypted := a.security() == "encrypt" || cmp.Or(policy.SecurityPolicyURI, e.SecurityPolicyURI) != ua.SecurityPolicyURINone
		switch {
		case policy.TokenType != kind:
		case kind != ua.UserTokenTypeUserName || encrypted:
			return policy, nil
		default:
			exposed, fault = policy, "the server asks for the password in the clear; write security: encrypt, or plain_password: true"
		}
	}
	if exposed != nil && a.PlainPassword {
		return exposed, nil
	}
	return nil, errors.New(fault)
}
