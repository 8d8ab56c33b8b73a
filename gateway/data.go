package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"sluice/buffer"
	"sluice/gateway/admin"
)

func (c *Config) bufferDir() string { return filepath.Join(string(c.Data), "buffer") }

// adminFile holds the admin listener's address while a gateway runs.
func (c *Config) adminFile() string { return filepath.Join(string(c.Data), "admin-address") }

func (g *Gateway) noteAdminAddress() {
	if err := os.WriteFile(g.opts.Config.adminFile(), []byte(g.AdminAddr()+"\n"), 0o600); err != nil {
		g.log.Warn("cannot note the admin address in the data folder; commands will go by the config", "error", err)
	}
}

func (g *Gateway) forgetAdminAddress() { _ = os.Remove(g.opts.Config.adminFile()) }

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
	if noted, _ := os.ReadFile(c.adminFile()); len(noted) > 0 {
		return strings.TrimSpace(string(noted)), nil
	}
	if port(c.Admin.Listen) == "0" {
		return "", fmt.Errorf("no gateway is running on %s; start it with `sluice run`, or name its address with --admin", c.Data)
	}
	return c.Admin.Listen, nil
}

var errNoBuffer = errors.New("there is no buffer")

// ownBuffer returns nil if the buffer exists and this user may work on it. Files
// that another user, such as root, made in it could keep the gateway from starting.
func (c *Config) ownBuffer() error {
	info, err := os.Stat(c.bufferDir())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in %s; name the gateway's config with -c", errNoBuffer, c.Data)
	} else if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int64(stat.Uid) != int64(os.Geteuid()) {
		return fmt.Errorf("%s belongs to user %d; run this command as that user", c.bufferDir(), stat.Uid)
	}
	return nil
}

func (c *Config) explainLock(err error) error {
	if errors.Is(err, buffer.ErrLocked) {
		return fmt.Errorf("a gateway is running on %s; stop it first", c.Data)
	}
	return err
}

// VerifyBuffer reads all of a stopped gateway's buffer, and changes nothing.
func (c *Config) VerifyBuffer(watch func(done, total int64) error) (buffer.Report, error) {
	if err := c.ownBuffer(); errors.Is(err, errNoBuffer) {
		return buffer.Report{}, err
	}
	report, err := buffer.Verify(nil, c.bufferDir(), c.Buffer.Encryption, watch)
	return report, c.explainLock(err)
}

const siteKey = "gateway/site"

var notInName = regexp.MustCompile(`[^\w.-]+`)

// hostAsSite returns the name that a site would take at its first start.
func hostAsSite() string {
	host, _ := os.Hostname()
	return notInName.ReplaceAllString(host, "-")
}

// siteName returns the configured name, or else the host's name as it was at the
// first start: the core knows a site by it, and hosts get renamed.
func siteName(configured string, b *buffer.Buffer) (string, error) {
	if configured != "" {
		return configured, nil
	}
	if saved, found, err := b.Get(siteKey); found || err != nil {
		return string(saved), err
	}
	name := hostAsSite()
	if !validName.MatchString(name) {
		return "", fmt.Errorf("the host's name %q cannot name this site; set `site` in the config", name)
	}
	var batch buffer.Batch
	batch.Put(siteKey, []byte(name))
	return name, b.Write(context.Background(), &batch)
}
