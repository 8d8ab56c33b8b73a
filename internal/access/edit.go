package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// SetEntry replaces a user's lines in a password or token file with one that has
// this hash, or with none if the hash is empty. Other lines stay as they are. A
// reader sees the old file or the new, also after a power cut.
func SetEntry(path, user, hash string) error {
	if err := CheckUser(user); err != nil {
		return err
	}
	if strings.Contains(user, ":") || user[0] == '#' || user != strings.TrimSpace(user) {
		return errors.New("in this file a user's name cannot have a colon, begin with #, or begin or end with a space")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// The lock is the folder's, as the file itself is replaced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	text, err := readText(path)
	if err != nil && (hash == "" || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	var kept strings.Builder
	found := false
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	for line := range strings.Lines(text) {
		name, other := cutEntry(line)
		if theirs := kindOf(other); hash != "" && theirs != "" && theirs != kindOf(hash) && !strings.HasPrefix(name, "#") {
			return fmt.Errorf("%s is a file of %s, and no gateway would read it with both kinds; keep %s in a file of their own", path, theirs, kindOf(hash))
		}
		if name == user {
			found = true
		} else {
			kept.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	if hash != "" {
		kept.WriteString(user + ":" + hash + "\n")
	} else if !found {
		return fmt.Errorf("%s has no user %q", path, user)
	}
	if err := replace(path, kept.String()); err != nil {
		return err
	}
	return folder.Sync()
}

// kindOf returns "" for what is not a hash, which could be either kind.
func kindOf(hash string) string {
	if _, err := parsePassword(hash); err == nil {
		return "passwords"
	} else if strings.HasPrefix(hash, tokenHashPrefix) {
		return "tokens"
	}
	return ""
}

// replace keeps the file's owner and mode, so that the gateway can still read it.
func replace(path, text string) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".passwd-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // it has been renamed if all went well
	_, err = f.WriteString(text)
	if old, statErr := os.Stat(path); statErr == nil {
		err = errors.Join(err, f.Chmod(old.Mode().Perm()))
		if owner, ok := old.Sys().(*syscall.Stat_t); ok {
			err = errors.Join(err, f.Chown(int(owner.Uid), int(owner.Gid)))
		}
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
