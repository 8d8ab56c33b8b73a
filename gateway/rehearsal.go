package gateway

import (
	"cmp"

	"sluice/routing/rehearsal"
)

// A speller is the settings of an egress whose broker has its own rules for topics.
type speller interface{ TopicName(topic string) string }

// Rehearsal returns what trying c's routes needs. c may be from Peek.
func (c *Config) Rehearsal() *rehearsal.Site {
	return &rehearsal.Site{
		Routes: c.Table(), Name: cmp.Or(c.Site, hostAsSite()), Ingresses: c.names("ingress"),
		Spell: func(egress, topic string) string {
			if s, ok := c.Egress[egress].Settings.(speller); ok {
				return s.TopicName(topic)
			}
			return topic
		},
	}
}
