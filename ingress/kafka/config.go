package kafka

import (
	"slices"
	"strings"

	"sluice/internal/config"
	wire "sluice/internal/wire/kafka"
	"sluice/routing"
)

// Config is an ingress of type kafka.
type Config struct {
	wire.Cluster `yaml:",inline"`

	// Topics are the Kafka topics to read, every partition of each.
	Topics []string `yaml:"topics"`
	// Topic is a template for the topic that a record has in Sluice. The default is
	// the Kafka topic with slashes for its dots.
	Topic string `yaml:"topic"`
	// Start is where to begin in a topic that has never been read: earliest, the
	// default, or latest.
	Start string `yaml:"start"`
	// Group is the consumer group that offsets are copied to, for lag monitors and for
	// a new disk to start from. The default is sluice.SITE.NAME.
	Group string `yaml:"group"`
}

func (c *Config) startsAtEnd() bool { return strings.EqualFold(c.Start, "latest") }

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Cluster.Check(f)
	if len(c.Topics) == 0 {
		f.At("topics").Addf("name at least one Kafka topic, as in topics: [commands]")
	}
	for i, topic := range c.Topics {
		if legal := wire.TopicName(topic); legal != topic {
			f.At("topics", i).Addf("%q cannot be the name of a Kafka topic; did you mean %q?", topic, legal)
		} else if slices.Contains(c.Topics[:i], topic) {
			f.At("topics", i).Addf("%q is listed twice; remove one", topic)
		}
	}
	routing.ParseTemplate(c.Topic, f.At("topic"))
	if c.Start != "" && !c.startsAtEnd() && !strings.EqualFold(c.Start, "earliest") {
		f.At("start").Addf("%q is not earliest or latest%s", c.Start, config.Suggest(c.Start, []string{"earliest", "latest"}))
	}
}
