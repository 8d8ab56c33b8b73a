package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"sluice/internal/config"
	"sluice/tls"
)

// SASL is how to log in to a cluster.
type SASL struct {
	// Mechanism is plain, scram-sha-256, scram-sha-512, oauthbearer, gssapi or aws-msk-iam.
	Mechanism string `yaml:"mechanism"`
	// Username and Password are also OAuth's client id and secret, and Kerberos's
	// principal and password.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`

	// TokenFile holds an OAuth token, and is read for each connection.
	TokenFile config.Path `yaml:"token_file"`
	// TokenURL gives tokens for client credentials. TokenCA vouches for it; the
	// default is the system's authorities.
	TokenURL string      `yaml:"token_url"`
	TokenCA  config.Path `yaml:"token_ca"`
	Scopes   []string    `yaml:"scopes"`
	// Extensions go to the broker with the token.
	Extensions map[string]string `yaml:"extensions"`

	// Keytab stands in for Kerberos's Password.
	Keytab config.Path `yaml:"keytab"`
	// Krb5Conf is /etc/krb5.conf by default.
	Krb5Conf config.Path `yaml:"krb5_conf"`
	// Service begins the brokers' principals. The default is kafka.
	Service string `yaml:"service"`

	// AccessKey, SecretKey and SessionToken are the credentials for aws-msk-iam.
	AccessKey    string        `yaml:"access_key"`
	SecretKey    config.Secret `yaml:"secret_key"`
	SessionToken config.Secret `yaml:"session_token"`
	// CredentialsFile stands in for those, and is read for each connection. It is JSON with
	// AccessKeyId, SecretAccessKey and SessionToken, as AWS's tools export them.
	CredentialsFile config.Path `yaml:"credentials_file"`

	confined bool
}

// KeepSource notes whether the settings came from a hub.
func (s *SASL) KeepSource(source config.Source) { s.confined = source.Confined() }

func (s *SASL) check(encrypted bool, f config.Faults) {
	if s == nil {
		return
	}
	s.Mechanism = strings.ToLower(strings.TrimSpace(s.Mechanism))
	s.Mechanism = cmp.Or(map[string]string{"kerberos": "gssapi", "aws_msk_iam": mskIAM}[s.Mechanism], s.Mechanism)
	f.At("mechanism").OneOf(s.Mechanism, "plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "gssapi", mskIAM)
	for mechanism, keys := range map[string]map[string]bool{
		"oauthbearer": {
			"token_file": s.TokenFile != "", "token_url": s.TokenURL != "", "token_ca": s.TokenCA != "",
			"scopes": s.Scopes != nil, "extensions": s.Extensions != nil,
		},
		"gssapi": {"keytab": s.Keytab != "", "krb5_conf": s.Krb5Conf != "", "service": s.Service != ""},
		mskIAM: {
			"access_key": s.AccessKey != "", "secret_key": s.SecretKey != "", "session_token": s.SessionToken != "",
			"credentials_file": s.CredentialsFile != "",
		},
	} {
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if keys[key] && s.Mechanism != mechanism {
				f.At(key).Addf("is only for the mechanism %s; remove it", mechanism)
			}
		}
	}
	if !encrypted && (s.Mechanism == "plain" || s.Mechanism == "oauthbearer") {
		f.At("mechanism").Warnf("%s sends its secret as it is; add tls", s.Mechanism)
	}

	switch {
	case s.Mechanism == mskIAM:
		s.checkIAM(encrypted, f)
	case s.Mechanism == "gssapi":
		if _, err := s.kerberosClient(); err != nil {
			f.Addf("%v", err)
		}
	case s.Mechanism == "oauthbearer" && (s.TokenFile == "") == (s.TokenURL == ""):
		f.Addf("oauthbearer needs a token_url or a token_file; set one of them")
	case s.TokenFile == "" && (s.Username == "" || s.Password == ""):
		f.Addf("needs a username and a password")
	}
	if u, err := url.Parse(s.TokenURL); s.TokenURL != "" {
		if err != nil || u.User != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			f.At("token_url").Addf("write it like https://login.example/token, with no password in it")
		} else if u.Scheme == "http" {
			f.At("token_url").Warnf("the password goes to it unencrypted; use https")
		}
	}
	if _, err := (&tls.Config{CA: s.TokenCA}).Client(); err != nil {
		f.At("token_ca").Addf("%v", err)
	}
}

// mechanism returns the login of one client.
func (s *SASL) mechanism() (sasl.Mechanism, error) {
	switch s.Mechanism {
	case "plain":
		return plain.Auth{User: s.Username, Pass: s.Password.Reveal()}.AsMechanism(), nil
	case "scram-sha-256":
		return scram.Auth{User: s.Username, Pass: s.Password.Reveal()}.AsSha256Mechanism(), nil
	case "scram-sha-512":
		return scram.Auth{User: s.Username, Pass: s.Password.Reveal()}.AsSha512Mechanism(), nil
	case "gssapi":
		return s.kerberos()
	case mskIAM:
		return aws.ManagedStreamingIAM(s.iamCredentials), nil
	}
	token, err := s.tokens()
	return bearer{oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		text, err := token()
		if err != nil {
			err = noCredential{err}
		}
		return oauth.Auth{Token: strings.TrimSpace(text.Reveal()), Extensions: s.Extensions}, err
	})}, err
}

// A bearer's session fails only when the broker answers its token with a reason.
type bearer struct{ sasl.Mechanism }

type bearerSession struct{ sasl.Session }

func (b bearer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := b.Mechanism.Authenticate(ctx, host)
	return bearerSession{session}, first, err
}

func (s bearerSession) Challenge(answer []byte) (bool, []byte, error) {
	if len(answer) > 0 {
		return false, nil, noCredential{fmt.Errorf("the broker refused the token: %.200s", answer)}
	}
	return s.Session.Challenge(answer)
}

// A noCredential is a failure to get a token or a ticket that the broker takes.
type noCredential struct{ error }

// tokens returns a function that gives a token which has not expired.
func (s *SASL) tokens() (func() (config.Secret, error), error) {
	if s.TokenFile != "" {
		return func() (config.Secret, error) { return config.ReadSecret(s.TokenFile) }, nil
	}
	secure, err := (&tls.Config{CA: s.TokenCA}).Client()
	web := &http.Client{Timeout: Timeout / 2, Transport: &http.Transport{
		TLSClientConfig: secure, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
	}}
	credentials := clientcredentials.Config{ClientID: s.Username, ClientSecret: s.Password.Reveal(), TokenURL: s.TokenURL, Scopes: s.Scopes}
	source := credentials.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, web))
	return func() (config.Secret, error) {
		token, err := source.Token()
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			// Not its body, which may repeat the request.
			return "", fmt.Errorf("token_url answered %s (%.40s)", refusal.Response.Status, cmp.Or(refusal.ErrorCode, "no reason"))
		} else if err != nil {
			return "", fmt.Errorf("asking token_url: %w", err)
		}
		return config.Secret(token.AccessToken), nil
	}, err
}
