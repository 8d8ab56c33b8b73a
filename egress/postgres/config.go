package postgres

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"sluice/internal/config"
	"sluice/tls"
)

// Config is an egress of type postgres.
type Config struct {
	// URL is postgres://USER:PASSWORD@HOST:PORT/DATABASE, or any other connection string that psql takes.
	URL config.Secret `yaml:"url"`
	// Password takes the place of the URL's.
	Password config.Secret `yaml:"password"`
	// TLS requires a verified certificate. By default the URL's sslmode decides.
	TLS *tls.Config `yaml:"tls"`
	// Schema holds the tables. The default is the user's search path.
	Schema string `yaml:"schema"`
	// CreateTables makes the default table for a topic that has none. The default is false.
	CreateTables bool `yaml:"create_tables"`
	// Columns says what each column gets: id, site, topic, key, time, headers, headers.NAME, payload
	// or payload.FIELD. By default a column that has one of those names gets that.
	Columns map[string]string `yaml:"columns"`
	// Upsert names the columns of a unique index. A message then replaces the row that has
	// the same values in them. By default each message adds a row.
	Upsert []string `yaml:"upsert"`

	confined bool // it came from a hub
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if _, err := c.parseURL(); err != nil {
		f.At("url").Addf("%v", err)
	}
	c.TLS.CheckClient(f.At("tls"))
	for _, name := range slices.Sorted(maps.Keys(c.Columns)) {
		if _, ok := parseSource(c.Columns[name]); !ok {
			f.At("columns", name).Addf("must be one of %s, headers.NAME or payload.FIELD", strings.Join(wholeSources, ", "))
		}
	}
	if c.CreateTables && len(c.Columns) > 0 {
		f.At("create_tables").Addf("cannot know the types of your columns; create the table yourself, and remove this key")
	}
	for i, name := range c.Upsert {
		_, mapped := c.Columns[name]
		switch {
		case slices.Index(c.Upsert, name) < i:
			f.At("upsert", i).Addf("names %s twice", name)
		case len(c.Columns) > 0 && !mapped:
			f.At("upsert", i).Addf("%s is not under columns", name)
		case len(c.Columns) == 0 && (name == "headers" || !slices.Contains(wholeSources, name)):
			f.At("upsert", i).Addf("the default table has no column %s; use key or topic, or add columns", name)
		}
	}
}

// parseURL never gives the library's error, which quotes the URL and can miss a password in it.
func (c *Config) parseURL() (_ *pgconn.Config, err error) {
	url := c.URL.Reveal()
	if c.confined {
		url, err = confine(url)
	}
	if err != nil {
		return nil, err
	}
	parsed, err := pgconn.ParseConfig(url)
	if err != nil || c.URL == "" {
		return nil, errors.New("write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded " +
			"or the password under its own key; any sslmode must be known, and any file that it names readable")
	}
	return parsed, nil
}

// connection reads the certificates as they are now.
func (c *Config) connection() (*pgconn.Config, error) {
	parsed, err := c.parseURL()
	if err != nil {
		return nil, err
	}
	if c.Password != "" {
		parsed.Password = c.Password.Reveal()
	}
	parsed.RuntimeParams["client_encoding"] = "UTF8"
	if parsed.RuntimeParams["application_name"] == "" {
		parsed.RuntimeParams["application_name"] = "sluice"
	}
	// Of several hosts, only the primary will do.
	parsed.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	secure, err := c.TLS.Client()
	if secure == nil {
		return parsed, err
	}
	// The library lists a host twice if it may fall back to no encryption.
	hosts := slices.CompactFunc(append([]*pgconn.FallbackConfig{{Host: parsed.Host, Port: parsed.Port}}, parsed.Fallbacks...),
		func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	for _, host := range hosts {
		host.TLSConfig = secure.Clone()
		if secure.ServerName == "" {
			host.TLSConfig.ServerName = host.Host
		}
	}
	parsed.TLSConfig, parsed.Fallbacks = hosts[0].TLSConfig, hosts[1:]
	return parsed, nil
}
