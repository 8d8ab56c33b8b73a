package access

import (
	"cmp"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sluice/internal/config"
)

// AuditConfig is the `audit` key.
type AuditConfig struct {
	// File takes one line of JSON for each event. The default is audit.log in the data folder.
	File config.Path `yaml:"file"`
	// MaxSize is the size at which the file is renamed to FILE.1, replacing the last
	// such. The default is 16MiB.
	MaxSize config.Size `yaml:"max_size"`
}

// An AuditFile is an io.Writer of whole lines, safe for concurrent use. Its file is
// made at the first write, and again if something has moved it away. A write that
// fails is logged and lost: a full disk must not lock the operator out.
type AuditFile struct {
	cfg AuditConfig
	log *slog.Logger

	mu     sync.Mutex
	failed rate.Sometimes
}

// NewAuditFile returns the writer of an audit log.
func NewAuditFile(cfg AuditConfig, log *slog.Logger) *AuditFile {
	cfg.MaxSize = cmp.Or(cfg.MaxSize, 16<<20)
	return &AuditFile{cfg: cfg, log: log, failed: rate.Sometimes{Interval: time.Minute}}
}

func (a *AuditFile) Write(line []byte) (n int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	path := string(a.cfg.File)
	if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() && info.Size()+int64(len(line)) > int64(a.cfg.MaxSize) {
		err = os.Rename(path, path+".1")
	}
	var f *os.File
	if err == nil {
		f, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	}
	if err == nil {
		n, err = f.Write(line)
		err = cmp.Or(err, f.Close())
	}
	if err != nil {
		a.failed.Do(func() { a.log.Error("cannot write the audit log; check audit.file", "cause", err) })
	}
	return n, err
}
