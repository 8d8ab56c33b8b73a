package kafka

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl/aws"

	"sluice/internal/config"
)

// mskIAM is Amazon MSK's login. It uses only the credentials that the config names, and never
// looks for others in the environment or at a metadata service.
const mskIAM = "aws-msk-iam"

func (s *SASL) checkIAM(encrypted bool, f config.Faults) {
	inline := s.AccessKey != "" || s.SecretKey != "" || s.SessionToken != ""
	switch {
	case s.Username != "" || s.Password != "":
		f.Addf("%s has no username or password; give access_key and secret_key, or credentials_file", mskIAM)
	case inline && s.CredentialsFile != "":
		f.At("credentials_file").Addf("stands in for access_key, secret_key and session_token; remove one or the other")
	case s.CredentialsFile == "" && (s.AccessKey == "" || s.SecretKey == ""):
		f.Addf("%s needs access_key and secret_key, or credentials_file", mskIAM)
	}
	if !encrypted {
		f.At("mechanism").Warnf("MSK takes this login only over TLS; add tls: {}")
	}
}

// iamCredentials reads the file anew each time, since temporary credentials are renewed.
func (s *SASL) iamCredentials(context.Context) (aws.Auth, error) {
	auth := aws.Auth{AccessKey: s.AccessKey, SecretKey: s.SecretKey.Reveal(), SessionToken: s.SessionToken.Reveal(), UserAgent: "sluice"}
	if s.CredentialsFile == "" {
		return auth, nil
	}
	text, err := config.ReadSecret(s.CredentialsFile)
	if err != nil {
		return auth, noCredential{err}
	}
	var file struct{ AccessKeyID, SecretAccessKey, SessionToken string }
	// The decoder's error is left out, since it may quote the secret.
	if json.Unmarshal([]byte(text.Reveal()), &file) != nil || file.AccessKeyID == "" || file.SecretAccessKey == "" {
		return auth, noCredential{fmt.Errorf("%s is not JSON with AccessKeyId and SecretAccessKey; write it with "+
			"`aws configure export-credentials --format process`", s.CredentialsFile)}
	}
	auth.AccessKey, auth.SecretKey, auth.SessionToken = file.AccessKeyID, file.SecretAccessKey, file.SessionToken
	return auth, nil
}
