package buffer

import (
	"fmt"
	"io"
	"path/filepath"
)

// A folder is a directory of segments on some file system.
type folder struct {
	fs   FS
	dir  string
	keys keyring
}

func newFolder(fs FS, dir string, e *Encryption) (folder, error) {
	if fs == nil {
		fs = disk{}
	}
	keys, err := newKeyring(e)
	return folder{fs, filepath.Clean(dir), keys}, err
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) lock() (io.Closer, error) {
	if err := f.fs.MkdirAll(f.dir); err != nil {
		return nil, fmt.Errorf("buffer: %w", err)
	}
	lock, err := f.fs.Lock(f.path("lock"))
	if err != nil {
		return nil, fmt.Errorf("buffer: %s: %w", f.dir, err)
	}
	return lock, nil
}
