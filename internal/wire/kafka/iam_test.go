package kafka

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
)

func TestIAMSignsWithTheCredentialsThatTheFileHasNow(t *testing.T) {
	file := filepath.Join(t.TempDir(), "aws.json")
	login, err := (&SASL{Mechanism: mskIAM, CredentialsFile: config.Path(file)}).mechanism()
	if err != nil || login.Name() != "AWS_MSK_IAM" {
		t.Fatal(login, err)
	}
	// This only signs. It connects to nothing.
	sign := func(text string) (gjson.Result, error) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, request, err := login.Authenticate(t.Context(), "b-1.demo.c2.kafka.eu-west-1.amazonaws.com:9098")
		return gjson.ParseBytes(request), err
	}
	for _, key := range []string{"FIRST", "RENEWED"} {
		got, err := sign("\ufeff{\r\n" + `"Version": 1, "AccessKeyId": "` + key + `", "SecretAccessKey": "hidden", "SessionToken": "token"}` + "\r\n")
		credential := got.Get("x-amz-credential").Str
		if err != nil || !strings.HasPrefix(credential, key+"/") || !strings.Contains(credential, "/eu-west-1/kafka-cluster/") ||
			got.Get("x-amz-security-token").Str != "token" || strings.Contains(got.Raw, "hidden") {
			t.Errorf("signed %s: %v", got, err)
		}
	}
	if _, err := sign("[default]\naws_secret_access_key = hidden"); err == nil || !strings.Contains(err.Error(), "export-credentials") || strings.Contains(err.Error(), "hidden") {
		t.Errorf("a file that is not JSON gave %v", err)
	}
}

func TestIAMNeedsOneSetOfCredentials(t *testing.T) {
	for keys, want := range map[string]string{
		"mechanism: AWS_MSK_IAM, access_key: a, secret_key: b":                      "",
		"mechanism: aws-msk-iam, credentials_file: aws.json":                        "",
		"mechanism: aws-msk-iam":                                                    "needs access_key",
		"mechanism: aws-msk-iam, username: a, password: b":                          "no username",
		"mechanism: aws-msk-iam, access_key: a, secret_key: b, credentials_file: c": "stands in",
		"mechanism: plain, username: a, password: b, access_key: a":                 "only for the mechanism aws-msk-iam",
	} {
		_, err := config.Parse("k.yaml", []byte("brokers: a:9098\ntls: {}\nsasl: {"+keys+"}"), new(Cluster))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
