package conf

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sluice/buffer"
	"sluice/gateway/adapter"
	"sluice/gateway/admin"
	"sluice/internal/config"
)

// BufferDir returns the buffer's folder.
func (c *Config) BufferDir() string { return filepath.Join(string(c.Data), "buffer") }

// AdminFile holds the admin listener's address while a gateway runs.
func (c *Config) AdminFile() string { return filepath.Join(string(c.Data), "admin-address") }

// AdminTokenFile holds the token that the commands give.
func (c *Config) AdminTokenFile() string { return filepath.Join(string(c.Data), "admin-token") }

// NotedAdmin returns the address that the gateway of this data folder has bound, or "" if none
// has. It is right even for port 0, or for a config that was edited since the start.
func (c *Config) NotedAdmin() string {
	noted, _ := os.ReadFile(c.AdminFile())
	return strings.TrimSpace(string(noted))
}

// AdminClient returns a client of the gateway of this data folder. Unless it is given a token,
// it has the folder's, which goes only to the address that the gateway noted, or else the config's.
func (c *Config) AdminClient(token config.Secret) (*admin.Client, error) {
	if noted := c.NotedAdmin(); noted != "" {
		return c.Admin.Client(noted, cmp.Or(token, admin.ReadToken(c.AdminTokenFile()), c.Admin.Token))
	}
	if adapter.Port(c.Admin.Listen) == "0" {
		return nil, fmt.Errorf("no gateway is running on %s; start it with `sluice run`, or name its address with --admin", c.Data)
	}
	return c.Admin.Client(c.Admin.Listen, cmp.Or(token, c.Admin.Token))
}

const siteKey = "gateway/site"

var notInName = regexp.MustCompile(`[^\w.-]+`)

// HostAsSite returns the name that a site would take at its first start.
func HostAsSite() string {
	host, _ := os.Hostname()
	return notInName.ReplaceAllString(host, "-")
}

// SiteName returns the configured name, or else the host's name as it was at the
// first start: the core knows a site by it, and hosts get renamed.
func (c *Config) SiteName(b *buffer.Buffer) (string, error) {
	if c.Site != "" {
		return c.Site, nil
	}
	if saved, found, err := b.Get(siteKey); found || err != nil {
		return string(saved), err
	}
	name := HostAsSite()
	if CheckName(name) != nil {
		return "", fmt.Errorf("the host's name %q cannot name this site; set `site` in the config", name)
	}
	var batch buffer.Batch
	batch.Put(siteKey, []byte(name))
	return name, b.Write(context.Background(), &batch)
}
