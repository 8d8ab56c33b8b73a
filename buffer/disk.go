package buffer

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrLocked is the error of opening a buffer that another process has open.
var ErrLocked = errors.New("in use by another Sluice; stop that one, or give this one its own data folder")

// An FS is the file system under a buffer. A change to a folder is durable only
// after SyncDir, and a change to a file only after its Sync.
type FS interface {
	MkdirAll(dir string) error // durable when it returns
	Lock(path string) (io.Closer, error)
	List(dir string) (sizes map[string]int64, err error)
	Open(path string, flag int) (File, error) // flag as for os.OpenFile
	Rename(from, to string) error
	Remove(path string) error
	SyncDir(dir string) error
	Free(dir string) (int64, error)
}

// A File is an open file of an FS.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Allocate(size int64) error // sets the size, and reserves the room if the file system can
	Zero(from, to int64) error // writes those zeros; from is a multiple of 4 KiB
	Truncate(size int64) error
	Sync() error
}

// disk is the real file system.
type disk struct{}

type diskFile struct{ *os.File }

// Zero writes a block at a time. For a larger write Linux would cache the range as
// one unit, and count all of that as written again with each later change to it.
func (f diskFile) Zero(from, to int64) (err error) {
	var block [blockSize]byte
	for ; from < to && err == nil; from += blockSize {
		_, err = f.WriteAt(block[:min(blockSize, to-from)], from)
	}
	return err
}

func (d disk) MkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := d.MkdirAll(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	return d.SyncDir(parent)
}

func (disk) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, err
	}
	return f, nil
}

func (disk) List(dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]int64, len(entries))
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case errors.Is(err, os.ErrNotExist): // the process that writes here has just deleted it
		case err != nil:
			return nil, err
		case !info.IsDir():
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, nil
}

func (disk) Open(path string, flag int) (File, error) {
	f, err := os.OpenFile(path, flag, 0o640)
	if err != nil {
		return nil, err
	}
	return diskFile{f}, nil
}

func (disk) Rename(from, to string) error { return os.Rename(from, to) }
func (disk) Remove(path string) error     { return os.Remove(path) }

func (disk) SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (disk) Free(dir string) (int64, error) {
	var s unix.Statfs_t
	err := unix.Statfs(dir, &s)
	return int64(s.Bavail * uint64(s.Bsize)), err
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
