package conf

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	tokafka "sluice/egress/kafka"
	"sluice/gateway/adapter"
	"sluice/gateway/fleet"
	"sluice/gateway/link/edge"
	"sluice/ingress"
	"sluice/internal/config"
	wire "sluice/internal/wire/kafka"
	"sluice/routing"
	"sluice/tls"
)

// KeepSource lets With read the file again as it was, whatever has been saved over it since.
func (c *Config) KeepSource(s config.Source) { c.source = s }

// ownFile returns the config without any overlay.
func (c *Config) ownFile() *Config { return cmp.Or(c.own, c) }

// Overlay returns what a hub has added to the site's own file.
func (c *Config) Overlay() fleet.Overlay { return c.overlay }

// With returns the site's own file with a config from a hub, in place of any that c has. After an
// error it returns what could be read, as Parse does.
func (c *Config) With(o fleet.Overlay) (*Config, error) {
	return c.with(o, &config.Scope{Variables: o.Variables, Offered: c.Fleet.Offer}, nil)
}

func (c *Config) with(o fleet.Overlay, scope *config.Scope, standIns map[string]Egress) (*Config, error) {
	own := c.ownFile()
	next := &Config{File: own.File, own: own, overlay: o}
	ownErr := own.source.Decode(next)
	if next.Data == "" { // by the same path as any other, so that it does not change with the working folder
		data, err := filepath.Abs(string(own.Data))
		next.Data, ownErr = config.Path(data), errors.Join(ownErr, err)
	}
	if standIns != nil {
		next.Egress = standIns
	}
	if o.Name == "" {
		o.Text = []byte("routes: []")
	}
	warnings, err := scope.Parse(o.Name, o.Dir, o.Text, &overlaid{site: next})
	next.Warnings = slices.Concat(own.Warnings, slices.DeleteFunc(warnings, func(w config.Problem) bool {
		return slices.ContainsFunc(own.Warnings, func(mine config.Problem) bool { return mine.Text == w.Text })
	}))
	return next, cmp.Or(err, ownErr)
}

// overlaid has the keys that a config from a hub may set.
type overlaid struct {
	Tenants ingress.TenantsConfig `yaml:"tenants"`
	Ingress map[string]Ingress    `yaml:"ingress"`
	Egress  map[string]Egress     `yaml:"egress"`
	Routes  []routing.Config      `yaml:"routes"`

	site *Config
}

// Check adds the keys to the site's, and checks the whole. The hub's routes come first, so that
// a fault's index is its place in the hub's file.
func (o *overlaid) Check(f config.Faults) {
	c := o.site
	c.Tenants = join(c.Tenants, o.Tenants, f.At("tenants"))
	c.Ingress = join(c.Ingress, o.Ingress, f.At("ingress"))
	c.Egress = join(c.Egress, o.Egress, f.At("egress"))
	c.Routes = slices.Concat(o.Routes, c.Routes)
	for _, name := range slices.Sorted(maps.Keys(o.Ingress)) {
		if c.Fleet.IsHub() && c.HasHub(name) { // It could trust any CA, whose sites would then be of that fleet.
			f.At("ingress", name).Addf("this site has a fleet of its own, so only its own file can have an ingress of type link")
		}
	}
	c.Check(f)
}

func join[M ~map[string]V, V any](own, sent M, f config.Faults) M {
	all := M{}
	maps.Copy(all, sent)
	maps.Copy(all, own)
	for _, name := range slices.Sorted(maps.Keys(sent)) {
		if _, taken := own[name]; taken {
			f.At(name).Addf("the site's own file has this name, and a hub cannot replace what is there; leave it out, and routes can still name it")
		}
	}
	return all
}

// InForce returns c with the config from a hub that its gateway last ran, if it has one.
func (c *Config) InForce() (*Config, error) {
	noted, found := fleet.FolderIn(string(c.Data)).Noted()
	if !c.Fleet.Managed || !found || len(noted.Text) == 0 {
		return c, nil
	}
	return c.With(noted)
}

// anyLink stands in for the link of a site that is not known yet.
var anyLink = adapter.Define(adapter.Spec[noSettings]{Name: "link", TwoWay: true})

type noSettings struct{}

func (*noSettings) Check(config.Faults) {}

// Preview checks a config that is to be sent to sites, as far as that can be done without one of
// them. It returns the files and folders that the config names.
func Preview(file string) (named []string, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	bare, err := Parse("", []byte(`admin: {listen: "127.0.0.1:0"}`))
	if err != nil {
		return nil, err
	}
	scope := &config.Scope{Preview: true, Named: func(name string) { named = append(named, name) }}
	_, err = bare.with(fleet.Overlay{Name: file, Text: text, Dir: filepath.Dir(file)}, scope, map[string]Egress{fleet.Link: {anyLink, anyLink.New()}})
	return named, err
}

// HubTLS returns the files of the first link ingress, or nil if there is none.
func (c *Config) HubTLS() *tls.Config {
	for _, name := range slices.Sorted(maps.Keys(c.ownFile().Ingress)) {
		if c.HasHub(name) {
			return c.Ingress[name].Settings.Network().TLS
		}
	}
	return nil
}

// kafkas names the egresses of the site's own file that are of type kafka.
func (c *Config) kafkas() []string {
	own := c.ownFile().Egress
	return slices.DeleteFunc(slices.Sorted(maps.Keys(own)), func(name string) bool { return own[name].Type != tokafka.Type })
}

// FleetCluster returns the Kafka through which a hub shares its fleet, or nil if it is alone.
func (c *Config) FleetCluster() *wire.Cluster {
	name := c.Fleet.Kafka
	if kafkas := c.kafkas(); name == "" && len(c.Fleet.Addresses) > 1 && len(kafkas) > 0 {
		name = kafkas[0]
	}
	if e := c.Egress[name]; e.Type == tokafka.Type {
		settings, _ := e.Settings.Config().(*tokafka.Config)
		return &settings.Cluster
	}
	return nil
}

func (c *Config) checkFleet(f config.Faults) {
	c.Fleet.Check(f)
	if c.Fleet.Managed && c.Egress[fleet.Link].Type != edge.Type {
		f.At("managed").Addf("a site is managed by the hubs of its egress %s, which must be of type link; add it, or run `sluice join`", fleet.Link)
	}
	if !c.Fleet.IsHub() {
		return
	}
	switch kafkas := c.kafkas(); {
	case c.Fleet.Kafka != "" && !slices.Contains(kafkas, c.Fleet.Kafka):
		f.At("kafka").Addf("no egress of type kafka is named %q%s", c.Fleet.Kafka, config.Suggest(c.Fleet.Kafka, kafkas))
	case c.Fleet.Kafka != "" || len(c.Fleet.Addresses) < 2:
	case len(kafkas) > 1:
		f.Addf("hubs share their fleet through Kafka, and there are several; name one, as in kafka: %s", kafkas[0])
	case len(kafkas) == 0:
		f.At("addresses").Warnf("with no egress of type kafka, hubs share no tokens, revocations or configs; that is right only if these all name this hub")
	}
	files := c.HubTLS()
	if files == nil || files.CA == "" {
		f.Addf("sites join at an ingress of type link, with tls: {cert, key, ca}; add one")
		return
	}
	if _, err := fleet.LoadAuthority(c.Fleet, files); err != nil {
		f.At("ca_key").Addf("%v", err)
	}
	own, err := files.Leaf()
	reachesThis := func(address string) bool {
		host, _, _ := net.SplitHostPort(address)
		return own.VerifyHostname(host) == nil
	}
	if err == nil && len(c.Fleet.Addresses) > 0 && !slices.ContainsFunc(c.Fleet.Addresses, reachesThis) {
		f.At("addresses").Warnf("%s names none of these hosts, so no site could join or link here; issue it again with `sluice cert hub --host`", files.Cert)
	}
}
