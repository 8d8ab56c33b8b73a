// Package pulsar delivers to Apache Pulsar, in order for a key. A message's place in the
// buffer is its sequence id, under a producer name that outlasts a crash, so a broker that
// deduplicates stores it exactly once. Batching gives that up: the client tells the broker
// only a batch's first id, by which a retry that was batched differently would be lost.
package pulsar

import (
	"cmp"
	"context"
	gotls "crypto/tls"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/tls"
)

const (
	requestTimeout = 10 * time.Second
	// The client hangs up after two of these with nothing read. A ping waits behind a large
	// message, so only the pipeline's deadline, which knows the size, should end a slow send.
	keepAlive = 2 * time.Minute
)

var codecs = map[string]pulsar.CompressionType{
	"none": pulsar.NoCompression, "lz4": pulsar.LZ4, "zlib": pulsar.ZLib, "zstd": pulsar.ZSTD,
}

// Config is an egress of type pulsar.
type Config struct {
	// URL is pulsar://HOST:PORT, or pulsar+ssl:// for TLS. Commas part several hosts.
	URL string `yaml:"url"`
	// TLS is for a pulsar+ssl URL. Its certificate is the login if there is no token.
	TLS *tls.Config `yaml:"tls"`
	// Token is a login. The default is none.
	Token config.Secret `yaml:"token"`

	// Namespace is TENANT/NAMESPACE. The default is public/default.
	Namespace string `yaml:"namespace"`
	// Compression is none, lz4 (the default), zlib or zstd.
	Compression string `yaml:"compression"`
	// Batch packs each key's messages together, and is at least once. The default is false.
	Batch bool `yaml:"batch"`
	// Delay holds messages back from shared subscriptions. The default is none.
	Delay time.Duration `yaml:"delay"`
	// Keep is how long the subscription sluice-keep makes a topic keep its messages, for
	// consumers that have not subscribed yet. The default is 7d, and 0s makes no subscription.
	Keep *time.Duration `yaml:"keep"`
}

func (c *Config) keep() time.Duration { return *cmp.Or(c.Keep, new(7*24*time.Hour)) }

func (c *Config) namespace() string   { return cmp.Or(c.Namespace, "public/default") }
func (c *Config) compression() string { return cmp.Or(strings.ToLower(c.Compression), "lz4") }

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	first, _, _ := strings.Cut(c.URL, ",")
	switch u, err := url.Parse(first); {
	case err != nil || u.Scheme != "pulsar" && u.Scheme != "pulsar+ssl" || u.Hostname() == "" || u.User != nil:
		f.At("url").Addf("write it as pulsar://HOST:6650, or pulsar+ssl://HOST:6651")
	case c.TLS != nil && u.Scheme == "pulsar":
		f.At("tls").Addf("has no effect on a pulsar:// url; write pulsar+ssl://")
	}
	c.TLS.CheckClient(f.At("tls"))
	tenant, name, _ := strings.Cut(c.namespace(), "/")
	if topicNames.Map(tenant) != tenant || topicNames.Map(name) != name {
		f.At("namespace").Addf("write it as TENANT/NAMESPACE, like public/default")
	}
	f.At("compression").OneOf(c.compression(), slices.Sorted(maps.Keys(codecs))...)
	if c.Delay < 0 {
		f.At("delay").Addf("cannot be negative; write it like 30s")
	}
	if c.keep() < 0 {
		f.At("keep").Addf("cannot be negative; write it like 7d")
	}
}

// A Destination is one Pulsar cluster.
type Destination struct {
	cfg    Config
	name   string
	lanes  [message.Lanes]egress.Pipeline
	keeper keeper
}

// New returns a destination for a config that has passed Check. The name begins those of
// its producers: it must be the same after a restart, and no other buffer's or egress's.
func New(cfg Config, name string) *Destination { return &Destination{cfg: cfg, name: name} }

// Open gives the lane a client of its own, to which a broker has answered.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := &session{
		Pipeline: &d.lanes[lane], keeper: &d.keeper, cfg: &d.cfg, name: d.name + "." + lane.String(),
		watch: newWatch(), producers: map[outlet]pulsar.Producer{},
	}
	opts := pulsar.ClientOptions{
		URL: d.cfg.URL, Logger: s.watch, MemoryLimitBytes: -1, // the batch is the bound
		ConnectionTimeout: requestTimeout, OperationTimeout: requestTimeout, KeepAliveInterval: keepAlive,
	}
	encryption, err := cmp.Or(d.cfg.TLS, new(tls.Config)).Client()
	if err != nil {
		return nil, err
	}
	opts.TLSConfig = encryption
	if d.cfg.Token != "" {
		opts.Authentication = pulsar.NewAuthenticationToken(d.cfg.Token.Reveal())
	} else if own := encryption.GetClientCertificate; own != nil {
		opts.Authentication = pulsar.NewAuthenticationFromTLSCertSupplier(func() (*gotls.Certificate, error) { return own(nil) })
	}
	s.client, err = pulsar.NewClient(opts)
	if err != nil {
		return nil, fmt.Errorf("pulsar at %s: %w", d.cfg.URL, err)
	}
	if err := s.Alive(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}
