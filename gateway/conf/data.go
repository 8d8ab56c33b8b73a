package conf

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sluice/buffer"
	"sluice/gateway/adapter"
	"sluice/gateway/admin"
)

// BufferDir returns the buffer's folder.
func (c *Config) BufferDir() string { return filepath.Join(string(c.Data), "buffer") }

// AdminFile holds the admin listener's address while a gateway runs.
func (c *Config) AdminFile() string { return filepath.Join(string(c.Data), "admin-address") }

// AdminClient returns a client of the gateway of this data folder.
func (c *Config) AdminClient() (*admin.Client, error) {
	address, err := c.adminAddress()
	if err != nil {
		return nil, err
	}
	return c.Admin.Client(address)
}

// adminAddress returns where the gateway of this data folder answers: the address
// that it noted, which is right even for port 0 or a config edited since it
// started, or else the configured one.
func (c *Config) adminAddress() (string, error) {
	if noted, _ := os.ReadFile(c.AdminFile()); len(noted) > 0 {
		return strings.TrimSpace(string(noted)), nil
	}
	if adapter.Port(c.Admin.Listen) == "0" {
		return "", fmt.Errorf("no gateway is running on %s; start it with `sluice run`, or name its address with --admin", c.Data)
	}
	return c.Admin.Listen, nil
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
	if !validName.MatchString(name) {
		return "", fmt.Errorf("the host's name %q cannot name this site; set `site` in the config", name)
	}
	var batch buffer.Batch
	batch.Put(siteKey, []byte(name))
	return name, b.Write(context.Background(), &batch)
}
