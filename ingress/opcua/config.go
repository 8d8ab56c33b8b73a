package opcua

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"sluice/ingress/source"
	"sluice/internal/config"
)

// Config is an ingress of type opcua.
type Config struct {
	// URL is the server's, like opc.tcp://press.example:4840.
	URL string `yaml:"url"`
	// Source names the server in its readings. The default is the URL's host and port.
	Source string `yaml:"source"`
	// Nodes are the variables that are subscribed to, by name.
	Nodes map[string]Node `yaml:"nodes"`
	// Browse adds the variables whose paths under Objects match these patterns, like Line1/*/Temp or Line2/**.
	Browse []string `yaml:"browse"`
	// Every is how often the server samples the nodes and sends their changes. The default is 1s.
	Every time.Duration `yaml:"every"`
	// Queue is how many changes of one node the server is asked to hold. The default is 1000.
	Queue int `yaml:"queue"`
	// Keep is how long the server is asked to go on collecting while Sluice is away. The default is 10m.
	Keep time.Duration `yaml:"keep"`
	// Timeout is how long an answer is waited for. The default is 5s.
	Timeout time.Duration `yaml:"timeout"`

	Access `yaml:",inline"`
}

// A Node is one variable. Its id alone may stand for it.
type Node struct {
	// ID is like ns=2;s=Temp, or with the namespace's URI, nsu=urn:press;i=7.
	ID string `yaml:"id"`
	// Unit becomes the tag "unit" of its readings.
	Unit string `yaml:"unit"`
	// Writable lets routes set it. The default is false.
	Writable bool `yaml:"writable"`
}

// DefaultKey is the key that a lone value is for.
func (Node) DefaultKey() string { return "id" }

func (c *Config) every() time.Duration   { return cmp.Or(c.Every, time.Second) }
func (c *Config) queue() uint32          { return uint32(cmp.Or(c.Queue, 1000)) }
func (c *Config) keep() time.Duration    { return cmp.Or(c.Keep, 10*time.Minute) }
func (c *Config) timeout() time.Duration { return cmp.Or(c.Timeout, 5*time.Second) }

// host returns the URL's host, with its port if it has one, or "".
func (c *Config) host() string {
	u, err := url.Parse(c.URL)
	if err != nil || u.Scheme != "opc.tcp" || u.User != nil {
		return ""
	}
	return u.Host
}

func (c *Config) source() string { return cmp.Or(c.Source, c.host()) }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if c.host() == "" || !config.IsAddress(config.WithPort(c.host(), "4840")) {
		f.At("url").Addf(`write the server's URL with no login in it, like "opc.tcp://press.example:4840"`)
	}
	if c.every() < 10*time.Millisecond || c.every() > time.Hour {
		f.At("every").Addf("must be from 10ms to 1h")
	}
	if c.Queue < 0 || c.Queue > 1_000_000 {
		f.At("queue").Addf("must be from 1 to 1000000")
	}
	if c.keep() < 10*time.Second || c.keep() > 24*time.Hour {
		f.At("keep").Addf("must be from 10s to 24h")
	}
	if c.Timeout < 0 || c.Timeout > time.Minute {
		f.At("timeout").Addf("must be above zero, and at most 1m")
	}
	if len(c.Nodes)+len(c.Browse) == 0 {
		f.Warnf("reads nothing until it has nodes; `sluice browse` lists them")
	}
	if len(c.Nodes) > source.MaxPoints {
		f.At("nodes").Addf("can be at most %d; share them among several ingresses", source.MaxPoints)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if _, _, err := parseNodeID(c.Nodes[name].ID); err != nil {
			f.At("nodes", name).Addf("%v", err)
		}
		if name == "" || len(name) > maxName {
			f.At("nodes", name).Addf("a name has from 1 to %d bytes", maxName)
		}
	}
	for i, text := range c.Browse {
		if strings.Trim(text, "/") == "" {
			f.At("browse", i).Addf(`write a path under Objects, like "Line1/*/Temp", or "**" for everything`)
		}
	}
	c.check(f)
}
