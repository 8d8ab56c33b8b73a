// Package conf is a gateway's whole config: how it is loaded and checked, how two differ, and
// where it keeps its data. It opens no part and starts nothing.
package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/gateway/admin"
	"sluice/gateway/fleet"
	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/routing"
)

// DefaultFile is the config that is read when none is named.
const DefaultFile = "sluice.yaml"

// builtIn is the config when none is named and there is no DefaultFile.
const builtIn = `
ingress:
  devices: {type: mqtt, listen: "127.0.0.1:1883"}
  routers: {type: stomp, listen: "127.0.0.1:61613"}
  web:     {type: http, listen: "127.0.0.1:8080"}
egress:
  archive: {type: log}
routes:
  - {name: everything, match: "#", to: [{egress: archive}]}
`

// Config is a whole config file. Only Load and Parse make a usable one.
type Config struct {
	// Site names this gateway to the core. The default is the host's name at first start.
	Site string `yaml:"site"`
	// Data is the folder of the buffer and the embedded logs. The default is ./data.
	Data        config.Path           `yaml:"data"`
	Log         LogConfig             `yaml:"log"`
	Admin       admin.Config          `yaml:"admin"`
	Buffer      buffer.Config         `yaml:"buffer"`
	Subscribers broker.Config         `yaml:"subscribers"`
	Tenants     ingress.TenantsConfig `yaml:"tenants"`
	Audit       access.AuditConfig    `yaml:"audit"`
	Limits      ingress.Limits        `yaml:"limits"`
	Fleet       fleet.Config          `yaml:"fleet"`
	Ingress     map[string]Ingress    `yaml:"ingress"`
	Egress      map[string]Egress     `yaml:"egress"`
	Routes      []routing.Config      `yaml:"routes"`

	// File is where the config came from, and is empty for the built-in one.
	File string
	// Warnings are about settings that are allowed but that the user should know of.
	Warnings config.Problems

	table *routing.Table

	source  config.Source
	own     *Config // the site's own file, if this has an overlay on it
	overlay fleet.Overlay
}

// Load reads the named file. With no name it reads DefaultFile, or gives the
// built-in config if there is none. Faults in the file are a config.Problems.
func Load(name string) (*Config, error) {
	c, err := load(name)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Peek is Load for a command that needs only some top-level keys. It passes over
// faults under the others, so the command works in a shell that has neither the
// gateway's secrets nor the right to read its keys. A route's secrets are always passed over,
// as few messages need them. The result cannot be started.
func Peek(name string, keys ...string) (*Config, error) {
	c, err := load(name)
	problems, ok := errors.AsType[config.Problems](err)
	if ok {
		problems = slices.DeleteFunc(problems, func(p config.Problem) bool {
			return p.Warning || p.Secret && under(p.Key, "routes") || p.Key != "" && !concerns(p.Key, keys)
		})
		err = problems
		if len(problems) == 0 {
			err = nil
		}
	}
	if merged, _ := c.InForce(); merged.Whole() { // whose faults, too, are the gateway's to judge
		c = merged
	}
	c.table = nil
	return c, err
}

// concerns reports whether a faulty key lies under one of keys, or is a top-level key that
// may be a slip for one.
func concerns(key string, keys []string) bool {
	return !strings.Contains(key, ".") && config.Suggest(key, keys) != "" || under(key, keys...)
}

func load(name string) (*Config, error) {
	c := &Config{File: cmp.Or(name, DefaultFile)}
	var err error
	c.Warnings, err = config.Load(c.File, c)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return c, err
	case name == "":
		return Parse("", []byte(builtIn))
	default:
		return c, fmt.Errorf("there is no config file %s; check the path, or leave out -c to use the built-in settings", name)
	}
}

// Parse is Load for a config that is already in memory. Its relative paths start
// at the folder of the named file, which need not exist.
func Parse(name string, text []byte) (*Config, error) {
	c := &Config{File: name}
	var err error
	c.Warnings, err = config.Parse(name, text, c)
	return c, err
}

// CheckName reports why a site, an ingress or an egress cannot have this name.
func CheckName(name string) error { return fleet.CheckName(name) }

func checkName(name string, f config.Faults) {
	if err := CheckName(name); err != nil {
		f.Addf("%v", err)
	}
}

// Check reports what is wrong with c, fills in its defaults and compiles its routes.
func (c *Config) Check(f config.Faults) {
	if c.Site != "" {
		checkName(c.Site, f.At("site"))
	}
	if c.Data == "" {
		c.Data = config.Path(filepath.Join(filepath.Dir(c.File), "data"))
	}
	c.Log.Check(f.At("log"))
	c.Admin.Check(f.At("admin"))
	c.Buffer.Check(f.At("buffer"))
	c.Subscribers.Check(f.At("subscribers"))
	c.checkAccess(f)
	c.checkSections(f)
	c.checkFleet(f.At("fleet"))
	c.checkOffloads(f.At("egress"))
	c.checkCommandRoutes(f.At("routes"))
	c.table = c.compile(f.At("routes"))
	c.checkHubRules(f.At("routes"))
}

// Whole reports whether c has been checked and has no fault left out, as one from Peek may.
func (c *Config) Whole() bool { return c.table != nil }
