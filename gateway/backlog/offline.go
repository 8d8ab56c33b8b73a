package backlog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"sluice/buffer"
	"sluice/gateway/conf"
)

var errNoBuffer = errors.New("there is no buffer")

// ownBuffer returns nil if the buffer exists and this user may work on it. Files
// that another user, such as root, made in it could keep the gateway from starting.
func ownBuffer(c *conf.Config) error {
	info, err := os.Stat(c.BufferDir())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in %s; name the gateway's config with -c", errNoBuffer, c.Data)
	} else if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int64(stat.Uid) != int64(os.Geteuid()) {
		return fmt.Errorf("%s belongs to user %d; run this command as that user", c.BufferDir(), stat.Uid)
	}
	return nil
}

func explainLock(c *conf.Config, err error) error {
	if errors.Is(err, buffer.ErrLocked) {
		return fmt.Errorf("a gateway is running on %s; stop it first", c.Data)
	}
	return err
}

// Verify reads all of a stopped gateway's buffer, and changes nothing.
func Verify(c *conf.Config, watch func(done, total int64) error) (buffer.Report, error) {
	if err := ownBuffer(c); errors.Is(err, errNoBuffer) {
		return buffer.Report{}, err
	}
	report, err := buffer.Verify(nil, c.BufferDir(), c.Buffer.Encryption, watch)
	return report, explainLock(c, err)
}

func withBuffer(c *conf.Config, work func(*buffer.Buffer) error) error {
	if err := ownBuffer(c); err != nil {
		return err
	}
	// A smaller max_size with drop_oldest must drop nothing until the gateway runs with it.
	b, err := buffer.Open(buffer.Options{Dir: c.BufferDir(), Config: buffer.Config{MaxSize: c.Buffer.MaxSize, Encryption: c.Buffer.Encryption}})
	if err != nil {
		return err
	}
	return errors.Join(work(b), b.Close())
}
