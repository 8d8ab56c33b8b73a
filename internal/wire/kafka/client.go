// Package kafka is what the Kafka ingress and egress share: the settings that reach
// a cluster, clients made from them, and the name under which a record remembers
// its partition.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/config"
	"sluice/tls"
)

// Timeout is how long a cluster may take over a small request before it counts as gone.
const Timeout = 10 * time.Second

// FleetTopic is where hubs share their fleet.
const FleetTopic = "sluice.fleet"

// Cluster says how to reach a cluster. Inline it in a Config.
type Cluster struct {
	// Brokers are the HOST:PORT addresses to start from. An entry may hold several,
	// with commas between.
	Brokers []string `yaml:"brokers"`
	// TLS encrypts the connections. The default is none.
	TLS *tls.Config `yaml:"tls"`
	// SASL logs in. The default is not to.
	SASL *SASL `yaml:"sasl"`
}

func addresses(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

func (c *Cluster) seeds() []string { return addresses(strings.Join(c.Brokers, ",")) }

// Check reports what is wrong with the settings.
func (c *Cluster) Check(f config.Faults) {
	if len(c.seeds()) == 0 {
		f.At("brokers").Addf(`name at least one broker, as in brokers: ["kafka.example:9092"]`)
	}
	for i, entry := range c.Brokers {
		for _, addr := range addresses(entry) {
			if !config.IsAddress(addr) {
				f.At("brokers", i).Addf("%q is not a broker's address; write it as HOST:PORT, like kafka.example:9092", addr)
			}
		}
	}
	c.TLS.CheckClient(f.At("tls"))
	c.SASL.check(c.TLS != nil, f.At("sasl"))
}

// Connect returns a client to which a broker has answered.
func (c *Cluster) Connect(ctx context.Context, opts ...kgo.Opt) (*kgo.Client, error) {
	encryption, err := c.TLS.Client()
	if err != nil {
		return nil, err
	}
	if c.SASL != nil {
		login, err := c.SASL.mechanism()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(login))
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.seeds()...),
		kgo.DialTLSConfig(encryption),
		kgo.ClientID("sluice"),
		kgo.DisableClientMetrics(),
		// The defaults take seconds to follow a new leader, which a transaction cannot spare.
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(fails int) time.Duration { return 25 * time.Millisecond << min(max(fails, 0), 5) }),
		// Short enough that one silent broker leaves time to try another.
		kgo.DialTimeout(Timeout / 2),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	if err := c.Ping(ctx, client); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// Ping returns nil if any broker answers in time.
func (c *Cluster) Ping(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	err := client.Ping(ctx)
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(noCredential)):
		return fmt.Errorf("cannot log in to kafka: %w; check `sasl`", err)
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("kafka refused the login by %s: %w; check `sasl`", cmp.Or(c.SASL, &SASL{Mechanism: "no mechanism"}).Mechanism, err)
	}
	advice := "check `brokers` and the network"
	if errors.Is(err, io.EOF) || c.TLS != nil {
		advice += ", and that `tls` and `sasl` suit the broker's listener"
	}
	return fmt.Errorf("no kafka broker at %s answers: %w; %s", strings.Join(c.seeds(), ", "), err, advice)
}

// Metadata asks the cluster, never a cache, about topics. With create, a broker that
// has auto.create.topics.enable creates those that are missing.
func Metadata(ctx context.Context, client *kgo.Client, create bool, topics ...string) (*kmsg.MetadataResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = create
	req.Topics = make([]kmsg.MetadataRequestTopic, len(topics)) // nil would mean all
	for i := range topics {
		req.Topics[i].Topic = &topics[i]
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("asking kafka about its topics: %w; check that this machine can reach the brokers' advertised.listeners", err)
	}
	for _, topic := range resp.Topics {
		if topic.Topic == nil {
			return nil, errors.New("kafka described a topic with no name")
		}
	}
	return resp, nil
}
