package harness

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"sluice/tls"
)

// Bucket is the one that a SeaweedFS is started with.
const Bucket = "archive"

// SeaweedFS is an S3 service. It knows User and Password, and the harness reads it unsigned.
type SeaweedFS struct {
	*Process
	Addr, TLSAddr string

	t    T
	dir  string
	args []string
	log  *transcript
}

// StartSeaweedFS starts one, with all its ports on loopback and its telemetry off. With a
// certificate it also listens on TLSAddr.
func StartSeaweedFS(t T, certificate *tls.Config) *SeaweedFS {
	t.Helper()
	s := &SeaweedFS{Addr: Addr(t), t: t, dir: t.TempDir(), log: newTranscript(t, "seaweedfs")}
	must(t, os.WriteFile(filepath.Join(s.dir, "s3.json"), fmt.Appendf(nil, `{"identities": [
		{"name": "anonymous", "actions": ["Admin", "Read", "List", "Write"]},
		{"name": "sluice", "actions": ["Read", "List", "Write"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, User, Password), 0o600))
	s.args = []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=10MiB", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.port=" + Port(s.Addr), "-s3.port.iceberg=0", "-s3.localSocket=s3.sock",
	}
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		s.args = append(s.args, "-"+flag+"="+Port(Addr(t)))
	}
	if certificate != nil {
		s.TLSAddr = Addr(t)
		s.args = append(s.args, "-s3.port.https="+Port(s.TLSAddr), "-s3.cert.file="+string(certificate.Cert), "-s3.key.file="+string(certificate.Key))
	}
	s.Start()
	return s
}

var sharedSeaweedFS = sync.OnceValue(func() *SeaweedFS { return StartSeaweedFS(&shared, nil) })

// SharedSeaweedFS returns the one that this program's tests share. Name prefixes with Unique.
func SharedSeaweedFS(t T) *SeaweedFS {
	t.Helper()
	Need(t, "weed")
	return sharedSeaweedFS()
}

// Start starts the service again after it has ended, and waits until it stores.
func (s *SeaweedFS) Start() {
	s.t.Helper()
	cmd := exec.Command(Need(s.t, "weed"), s.args...)
	cmd.Dir, cmd.Env = s.dir, []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	s.Process = start(s.t, cmd, s.log)
	s.await(func() bool {
		s.Do(http.MethodPut, "", "")
		code, _ := s.Do(http.MethodPut, "/ready", "yes")
		return code == http.StatusOK
	})
}

// Settings are the keys of an egress to the bucket.
func (s *SeaweedFS) Settings() string {
	return fmt.Sprintf("type: s3, endpoint: %q, bucket: %s, access_key: %s, secret_key: %s", "http://"+s.Addr, Bucket, User, Password)
}

// Do makes a request for a path in the bucket. The code is 0 if there is no answer.
func (s *SeaweedFS) Do(method, path, body string) (code int, answer string) {
	return request(method, "http://"+s.Addr+"/"+Bucket+path, body)
}

// Keys lists the objects under a prefix.
func (s *SeaweedFS) Keys(t T, prefix string) (keys []string) {
	t.Helper()
	for marker := ""; ; marker = keys[len(keys)-1] {
		var page struct {
			Keys        []string `xml:"Contents>Key"`
			IsTruncated bool
		}
		code, text := s.Do(http.MethodGet, "?"+url.Values{"prefix": {prefix}, "marker": {marker}}.Encode(), "")
		if code != http.StatusOK || xml.Unmarshal([]byte(text), &page) != nil {
			t.Fatalf("listing %s: %d %s", prefix, code, text)
		}
		keys = append(keys, page.Keys...)
		if !page.IsTruncated {
			return keys
		}
	}
}
