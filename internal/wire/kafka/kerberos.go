package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jcmturner/gokrb5/v8/client"
	krb5 "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
)

// kerberosClient reads the files, and asks no KDC yet.
func (s *SASL) kerberosClient() (*client.Client, error) {
	if s.Username == "" || (s.Keytab == "") == (s.Password == "") {
		return nil, errors.New("gssapi needs a username, such as sluice@EXAMPLE.COM, and either a keytab or a password")
	}
	if s.confined && s.Krb5Conf == "" {
		return nil, errors.New("a config from a hub does not read the site's /etc/krb5.conf; put one beside the config, and name it with krb5_conf")
	}
	conf, err := krb5.Load(string(cmp.Or(s.Krb5Conf, "/etc/krb5.conf")))
	if _, passedOver := errors.AsType[krb5.UnsupportedDirective](err); err != nil && !passedOver {
		return nil, fmt.Errorf("%w; name Kerberos's settings with krb5_conf", err)
	}
	name, realm, _ := strings.Cut(s.Username, "@")
	realm = cmp.Or(realm, conf.LibDefaults.DefaultRealm)
	noFAST := client.DisablePAFXFAST(true) // which Active Directory does not answer
	if s.Keytab == "" {
		return client.NewWithPassword(name, realm, s.Password.Reveal(), conf, noFAST), nil
	}
	data, err := os.ReadFile(string(s.Keytab))
	if err != nil {
		return nil, err
	}
	keys := keytab.New()
	if keys.Unmarshal(data) != nil { // whose error can quote the keys
		return nil, fmt.Errorf("%s is not a keytab; make one with kadmin's ktadd", s.Keytab)
	}
	return client.NewWithKeytab(name, realm, keys, conf, noFAST), nil
}

func (s *SASL) kerberos() (sasl.Mechanism, error) {
	c, err := s.kerberosClient()
	if err != nil {
		return nil, err
	}
	return tickets{kerberos.Auth{Client: c, Service: cmp.Or(s.Service, "kafka")}.AsMechanism(), c}, nil
}

// tickets is a sasl.ClosingMechanism, so its renewals end with its Kafka client.
type tickets struct {
	sasl.Mechanism
	client *client.Client
}

func (t tickets) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := t.Mechanism.Authenticate(ctx, host)
	if err != nil {
		err = noCredential{fmt.Errorf("getting a Kerberos ticket for %s: %w", host, err)}
	}
	return session, first, err
}

func (t tickets) Close() { t.client.Destroy() }
