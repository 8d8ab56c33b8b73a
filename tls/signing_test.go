package tls

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"
)

func TestAnIntermediateCertifiesAClientsOwnKey(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, expires := t.TempDir(), time.Now().Add(time.Hour)
	authority := func(name string, by *Authority) *Authority {
		pair, err := NewCA(name, expires)
		if by != nil {
			pair, err = by.Delegate(name, expires)
		}
		check(err)
		check(pair.Write(Files(dir, name)))
		a, err := LoadAuthority(Files(dir, name))
		check(err)
		return a
	}
	root, other := authority("root", nil), authority("other", nil)
	intermediate := authority("intermediate", root)
	trusted, _ := Files(dir, "root")
	check(intermediate.Under(trusted))
	if other.Under(trusted) == nil {
		t.Error("another CA passes for one under the root")
	}

	_, der, err := NewRequest("plant-7")
	check(err)
	request, err := x509.ParseCertificateRequest(der)
	check(err)
	text, err := intermediate.Certify("plant-7", request.PublicKey, 1000*time.Hour)
	check(err)
	chain, err := Decode(text)
	check(err)
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	opts.Roots.AddCert(root.cert)
	opts.Intermediates.AppendCertsFromPEM(text)
	_, err = chain[0].Verify(opts)
	check(err)
	if leaf := chain[0]; !slices.Equal(leaf.ExtKeyUsage, opts.KeyUsages) || leaf.IsCA || leaf.NotAfter.After(expires) {
		t.Errorf("it is good for %v, until %v", leaf.ExtKeyUsage, leaf.NotAfter)
	}
	if due := time.Until(RenewalDue(chain[0])); due < 15*time.Minute || due > 21*time.Minute {
		t.Errorf("a certificate of an hour is due in %v", due)
	}
}
