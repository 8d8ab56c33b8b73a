// Package s3 is the cold tier: compressed batches in a bucket, by site and hour, and
// the payloads that are too large for other destinations.
//
// It stores each message once, through crashes and retries, and never overwrites or
// deletes a batch. It uses only the login that it is given, and speaks only to its
// endpoint. Under the prefix are:
//
//	v1/messages/site=S/date=2030-05-06/hour=07/STAMP-WRITER.ndjson.zst
//	v1/cursors/WRITER.json
//	v1/payloads/SHA256
package s3

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/socket"
	"sluice/tls"
)

const (
	// A request gets this long, and the time that its body takes on a slow line.
	answerTime = 20 * time.Second

	maxBatchSize = 128 << 20
)

// Config is an egress of type s3.
type Config struct {
	// Endpoint is the service's URL, and Bucket a bucket that exists there. Both are required.
	Endpoint string `yaml:"endpoint"`
	Bucket   string `yaml:"bucket"`
	// Prefix begins every key. The default is sluice.
	Prefix string `yaml:"prefix"`
	// Region is what requests are signed for. The default is the one in an Amazon endpoint, or us-east-1.
	Region string `yaml:"region"`
	// AccessKey, SecretKey and SessionToken log in. The default is to be anonymous.
	AccessKey    string        `yaml:"access_key"`
	SecretKey    config.Secret `yaml:"secret_key"`
	SessionToken config.Secret `yaml:"session_token"`
	// TLS applies to an https endpoint. The default trusts the system's authorities.
	TLS *tls.Config `yaml:"tls"`
	// A batch is written when its messages reach BatchSize before compression, or when the
	// first has waited for BatchTime. The defaults are 8MiB and 1m.
	BatchSize config.Size   `yaml:"batch_size"`
	BatchTime time.Duration `yaml:"batch_time"`
	// Offload names other egresses, each with the size above which it gets a pointer to this
	// bucket instead of a payload. The default is none.
	Offload map[string]config.Size `yaml:"offload"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	switch u, err := url.Parse(c.Endpoint); {
	case err != nil || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "http" && u.Scheme != "https":
		f.At("endpoint").Addf("write the service's URL with no bucket or login, like https://s3.eu-west-1.amazonaws.com")
	case u.Scheme == "http" && c.TLS != nil:
		f.At("tls").Addf("does not apply to an http:// endpoint; write https://")
	}
	c.TLS.CheckClient(f.At("tls"))
	if s3utils.CheckValidBucketName(c.Bucket) != nil {
		f.At("bucket").Addf("write a bucket's name, of 3 to 63 letters, digits, dots and dashes")
	}
	if len(c.Prefix) > 512 || strings.Contains(c.Prefix, "..") {
		f.At("prefix").Addf("must be at most 512 bytes, with no ..")
	}
	if (c.AccessKey == "") != (c.SecretKey == "") {
		f.At("access_key").Addf("access_key and secret_key go together; give both")
	}
	if c.BatchSize != 0 && (c.BatchSize < 1<<10 || c.BatchSize > maxBatchSize) {
		f.At("batch_size").Addf("must be from 1KiB to %v", config.Size(maxBatchSize))
	}
	if c.BatchTime < 0 || c.BatchTime > time.Hour {
		f.At("batch_time").Addf("must be at most 1h; write it like 30s or 5m")
	}
	for name, above := range c.Offload {
		if above < 1<<10 || above > 1<<30 {
			f.At("offload", name).Addf("must be from 1KiB to 1GiB; write it like 900KiB")
		}
	}
}

// A Bucket is an egress.Destination and an egress.PayloadStore, and can be read back.
type Bucket struct {
	cfg       Config
	site      string
	writer    string
	root      string
	client    *minio.Client
	transport *http.Transport
	lanes     [message.Lanes]egress.Attempts
}

// New does not connect. The writer is a name that only this buffer's egress has.
func New(cfg Config, site, writer string) (*Bucket, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(cfg.Endpoint)
	if err != nil {
		return nil, errors.New("the endpoint is not a URL")
	}
	b := &Bucket{cfg: cfg, site: site, writer: writer, root: path.Join(cmp.Or(strings.Trim(cfg.Prefix, "/"), "sluice"), "v1") + "/"}
	b.transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, DisableCompression: true, MaxIdleConnsPerHost: parallelPuts,
		TLSHandshakeTimeout: answerTime, IdleConnTimeout: time.Minute,
	}
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds:  credentials.NewStaticV4(cfg.AccessKey, cfg.SecretKey.Reveal(), cfg.SessionToken.Reveal()),
		Region: cmp.Or(cfg.Region, s3utils.GetRegionFromURL(*endpoint), "us-east-1"),
		Secure: endpoint.Scheme == "https", Transport: b.transport, MaxRetries: 1, // the loop retries
	})
	return b, err
}

// Close hangs up.
func (b *Bucket) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}

// PayloadURL returns where StorePayload puts the payload that has this checksum.
func (b *Bucket) PayloadURL(sum string) string {
	return "s3://" + b.cfg.Bucket + "/" + b.payloadKey(sum)
}

// StorePayload stores a payload as it is.
func (b *Bucket) StorePayload(ctx context.Context, sum string, payload []byte) error {
	return b.put(ctx, b.payloadKey(sum), "application/octet-stream", payload, new(egress.Attempts))
}

func (b *Bucket) payloadKey(sum string) string { return b.root + "payloads/" + sum }

func (b *Bucket) put(ctx context.Context, key, contentType string, body []byte, attempts *egress.Attempts) error {
	ctx, cancel := context.WithTimeout(ctx, attempts.Patience(answerTime, len(body)))
	defer cancel()
	_, err := b.client.PutObject(ctx, b.cfg.Bucket, key, bytes.NewReader(body), int64(len(body)),
		minio.PutObjectOptions{ContentType: contentType, SendContentMd5: true, DisableMultipart: true})
	if err != nil && hungUp(err) {
		return &egress.HangUp{Cause: b.explain(err)}
	}
	return b.explain(err)
}

func (b *Bucket) has(ctx context.Context, key string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_, err := b.client.StatObject(ctx, b.cfg.Bucket, key, minio.StatObjectOptions{})
	if isAbsent(err) {
		return false, nil
	}
	return err == nil, b.explain(err)
}

// hungUp knows the texts of two errors that the library and the transport give in place of EOF.
func hungUp(err error) bool {
	text := err.Error()
	return socket.HungUp(err) || strings.Contains(text, "Connection closed by foreign host") || strings.Contains(text, "use of closed network connection")
}

func isAbsent(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

var remedies = map[string]string{
	"NoSuchBucket":                 "create the bucket, or correct its name",
	"AccessDenied":                 "grant s3:PutObject, s3:GetObject and s3:ListBucket, and check the credentials",
	"InvalidAccessKeyId":           "check the credentials",
	"SignatureDoesNotMatch":        "check the credentials",
	"ExpiredToken":                 "renew the credentials",
	"RequestTimeTooSkewed":         "set this machine's clock",
	"AuthorizationHeaderMalformed": "set region to the bucket's",
	"PermanentRedirect":            "use the endpoint of the bucket's region",
}

// explain never makes a Refusal: no error of S3's depends on what a message holds.
func (b *Bucket) explain(err error) error {
	if err == nil {
		return nil
	}
	code := minio.ToErrorResponse(err).Code
	if remedy, ok := remedies[code]; ok {
		return fmt.Errorf("bucket %q: %s; %s", b.cfg.Bucket, code, remedy)
	}
	return fmt.Errorf("bucket %q: %w", b.cfg.Bucket, err)
}
