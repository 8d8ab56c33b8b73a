package kafka

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/internal/config"
	wire "sluice/internal/wire/kafka"
)

const (
	exactlyOnce = "exactly_once"
	atLeastOnce = "at_least_once"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// Config is an egress of type kafka.
type Config struct {
	wire.Cluster `yaml:",inline"`

	// Delivery is exactly_once, the default, or at_least_once.
	Delivery string `yaml:"delivery"`
	// Compression is none, gzip, snappy (the default), lz4 or zstd.
	Compression string `yaml:"compression"`
	// TransactionTimeout is how long one batch may take, and so how long a site that
	// vanishes can hold up consumers. The default is 10s.
	TransactionTimeout time.Duration `yaml:"transaction_timeout"`

	// CreateTopics has Sluice create the topics that are missing. By default that is
	// left to the broker's auto.create.topics.enable.
	CreateTopics bool `yaml:"create_topics"`
	// Partitions is for the topics that Sluice creates. The default is the broker's.
	Partitions int `yaml:"partitions"`
	// ReplicationFactor is for the topics that Sluice creates. The default is 3, or
	// the number of brokers if that is less.
	ReplicationFactor int `yaml:"replication_factor"`
}

func (c *Config) delivery() string    { return cmp.Or(strings.ToLower(c.Delivery), exactlyOnce) }
func (c *Config) compression() string { return cmp.Or(strings.ToLower(c.Compression), "snappy") }
func (c *Config) transactional() bool { return c.delivery() == exactlyOnce }
func (c *Config) timeout() time.Duration {
	return cmp.Or(c.TransactionTimeout, 10*time.Second)
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Cluster.Check(f)
	f.At("delivery").OneOf(c.delivery(), exactlyOnce, atLeastOnce)
	f.At("compression").OneOf(c.compression(), slices.Sorted(maps.Keys(codecs))...)
	if c.timeout() < time.Second || c.timeout() > 15*time.Minute {
		f.At("transaction_timeout").Addf("must be from 1s to 15m")
	}
	switch {
	case c.Partitions < 0 || c.Partitions > math.MaxInt16:
		f.At("partitions").Addf("must be from 1 to %d", math.MaxInt16)
	case c.Partitions > 0 && !c.CreateTopics:
		f.At("partitions").Addf("applies only to topics that Sluice creates; add create_topics: true")
	}
	if c.ReplicationFactor < 0 || c.ReplicationFactor > math.MaxInt16 {
		f.At("replication_factor").Addf("must be from 1 to the number of brokers")
	}
}
