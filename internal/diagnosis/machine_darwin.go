package diagnosis

import (
	"errors"

	"golang.org/x/sys/unix"
)

func clockSynced() (bool, error) { return false, errors.ErrUnsupported }

// InMemory reports whether a folder's file system is one that a power cut empties.
func InMemory(dir string) bool {
	var s unix.Statfs_t
	return unix.Statfs(dir, &s) == nil && unix.ByteSliceToString(s.Fstypename[:]) == "tmpfs"
}
