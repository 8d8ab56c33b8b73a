package diagnosis

import "golang.org/x/sys/unix"

func clockSynced() (bool, error) {
	state, err := unix.Adjtimex(new(unix.Timex)) // with no modes, it only reads
	return state != unix.TIME_ERROR, err
}

// InMemory reports whether a folder's file system is one that a power cut empties.
func InMemory(dir string) bool {
	var s unix.Statfs_t
	err := unix.Statfs(dir, &s)
	kind := uint32(s.Type) // which is signed, and of 32 bits on some machines
	return err == nil && (kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC)
}
