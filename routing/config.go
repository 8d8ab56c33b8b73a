package routing

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/seal"
	"sluice/routing/codec"
)

// Config is one route.
type Config struct {
	// Name is required. Status and dead letters give it.
	Name string `yaml:"name"`
	// From names the ingresses that the route listens to. The default is all.
	From []string `yaml:"from"`
	// Match is a required MQTT filter, in which {name} is a + and {name...} is a #
	// that conditions and templates can refer to.
	Match string `yaml:"match"`
	// When is a condition on the message. The default is true.
	When string `yaml:"when"`
	// Lane is urgent, normal or bulk. The default is normal.
	Lane string `yaml:"lane"`
	// Sync makes the publisher's ack wait for the destinations. The default is false.
	Sync bool `yaml:"sync"`
	// Rules apply in order to what the route takes. The default is none.
	Rules []Rule `yaml:"rules"`
	// To lists at least one destination.
	To []Destination `yaml:"to"`

	source config.Source
}

// KeepSource keeps the route's text, which is what the buffer stores of it.
func (c *Config) KeepSource(source config.Source) { c.source = source }

// A Destination is one place where a route sends its messages.
type Destination struct {
	// Egress is required.
	Egress string `yaml:"egress"`
	// Topic and Key are templates. The defaults are the message's own.
	Topic string `yaml:"topic"`
	Key   string `yaml:"key"`
	// Site is a template for the site that a link should carry the message to.
	Site string `yaml:"site"`
	// Expire is how long the message may wait. The default is for ever.
	Expire time.Duration `yaml:"expire"`
	// Retain has MQTT subscribers and brokers keep the message as its topic's last value.
	// The default is what the publisher asked for.
	Retain *bool `yaml:"retain"`
	// Encode turns the JSON payload into another format. The default is to leave it as it is.
	Encode *codec.Encoding `yaml:"encode"`
	// EncryptFor is a public key, whose holder alone can then read the payload. The
	// default is none.
	EncryptFor config.Path `yaml:"encrypt_for"`
	// EncryptFormat is sluice1, with a key exchange for each message, or sluice2, which shares
	// one among many and is far faster. The default is sluice1.
	EncryptFormat string `yaml:"encrypt_format"`
}

const maxNameBytes = 128

// Compile checks the routes against the names that they may refer to, and builds
// their table. f stands at the list of routes. If it gains a fault, the table is
// good only for naming the routes.
func Compile(routes []Config, ingresses, egresses []string, f config.Faults) *Table {
	var compiled []*Route
	versions := make(map[string][]*Route, len(routes))
	for i, c := range routes {
		f := f.At(i)
		switch {
		case c.Name == "":
			f.Addf("the route has no name; give it one, by which status and its backlog will know it")
		case len(c.Name) > maxNameBytes || strings.ContainsFunc(c.Name, unicode.IsControl):
			f.At("name").Addf("a route's name is at most %d bytes, with no control characters", maxNameBytes)
		case versions[c.Name] != nil:
			f.At("name").Addf("an earlier route is also named %q; give each its own name", c.Name)
		}
		earlier := len(f.All())
		r := compileRoute(c, Saved{}, ingresses, egresses, f)
		r.faulty = slices.ContainsFunc(f.All()[earlier:], func(fault config.Fault) bool { return !fault.Warning })
		r.Index = i
		compiled, versions[c.Name] = append(compiled, r), append(versions[c.Name], r)
	}
	return newTable(compiled, versions)
}

func compileRoute(c Config, saved Saved, ingresses, egresses []string, f config.Faults) *Route {
	r := &Route{Name: c.Name, Lineage: c.Name, Lane: message.Normal, Sync: c.Sync, settings: c, saved: saved, counters: new(counters)}
	if c.From != nil && len(c.From) == 0 {
		f.At("from").Addf("the list is empty; name an ingress, or leave from out to take every ingress")
	}
	for j, name := range c.From {
		checkKnown("ingress", name, ingresses, f.At("from", j))
	}
	if c.Lane != "" {
		if err := r.Lane.UnmarshalText([]byte(c.Lane)); err != nil {
			f.At("lane").Addf("%v", err)
		}
	}
	r.filter, r.levels = parseMatch(c.Match, f.At("match"))
	r.shape, _ = json.Marshal([]any{c.Name, c.Match, c.Rules}) // texts and numbers
	if strings.TrimSpace(c.When) != "" {
		r.when = compileCondition(c.When, r.levels, f.At("when"))
	}
	if len(c.Rules) > 0 {
		r.addRules(c.Rules, r.levels, f.At("rules"))
	}
	if r.decoding != nil && r.decoding.field == nil && strings.Contains(c.When, "payload.") {
		f.At("when").Warnf("a condition sees the payload as it came, before decode; to filter on decoded fields, add a drop rule after that")
	}
	if len(c.To) == 0 {
		f.At("to").Addf("the route has no destination; add one, as in to: [{egress: NAME}]")
	}
	for j, d := range c.To {
		r.addDestination(d, egresses, f.At("to", j))
	}
	return r
}

func (r *Route) addDestination(d Destination, egresses []string, f config.Faults) {
	if d.Egress == "" {
		f.Addf("the destination names no egress; add egress: NAME")
	} else {
		checkKnown("egress", d.Egress, egresses, f.At("egress"))
	}
	if d.Expire < 0 {
		f.At("expire").Addf("expire cannot be negative; write it like 30s or 12h")
	}
	to := destination{
		egress: d.Egress, expire: d.Expire, retain: d.Retain, address: [3]string{d.Topic, d.Key, d.Site},
		topic: parseTemplate(d.Topic, r.levels, f.At("topic")),
		key:   parseTemplate(d.Key, r.levels, f.At("key")),
		site:  parseTemplate(d.Site, r.levels, f.At("site")),

		encoder: r.compileEncoder(d.Encode, f.At("encode")),
	}
	if to.topic != nil {
		if err := message.CheckTopic(to.topic.sample()); err != nil {
			f.At("topic").Addf("%v", err)
		}
	}
	stored := r.saved.Recipients[len(r.to)]
	format := cmp.Or(seal.Format(d.EncryptFormat), seal.Single)
	switch {
	case format != seal.Single && format != seal.Batched:
		f.At("encrypt_format").Addf("there is no format %q; use %s or %s", format, seal.Single, seal.Batched)
	case d.EncryptFor == "" && stored == nil && d.EncryptFormat != "":
		f.At("encrypt_format").Addf("nothing is encrypted without a key; add encrypt_for")
	case d.EncryptFor != "" || stored != nil:
		var err error
		if stored != nil {
			to.recipient, err = seal.NewRecipient(stored, format)
		} else {
			to.recipient, err = seal.ReadRecipient(d.EncryptFor, format)
		}
		if err != nil {
			f.At("encrypt_for").Addf("%v", err)
		}
	}
	r.to = append(r.to, to)
	if !r.SendsTo(d.Egress) {
		r.Egresses = append(r.Egresses, d.Egress)
	}
}

func checkKnown(kind, name string, known []string, f config.Faults) {
	if slices.Contains(known, name) {
		return
	}
	hint := config.Suggest(name, known)
	if hint == "" && len(known) > 0 {
		hint = "; use one of " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
	}
	f.Addf("no %s named %q%s", kind, name, hint)
}
