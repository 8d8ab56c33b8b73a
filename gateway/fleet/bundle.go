package fleet

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sluice/internal/config"
)

// The limits of a Bundle.
const (
	MaxPacked = 8 << 20
	maxBytes  = 32 << 20
	maxFiles  = 1000
	maxName   = 255
)

var errTooLarge = fmt.Errorf("a config and its files may be %d files and %v, and %v compressed; send fewer or smaller ones",
	maxFiles, config.Size(maxBytes), config.Size(MaxPacked))

// A Bundle is a config and the files that it names. The zero value is no config.
type Bundle struct {
	Name  string            // of the config, among Files
	Files map[string][]byte // by their paths in the config's folder, with slashes
}

// Text returns the config itself.
func (b *Bundle) Text() []byte { return b.Files[b.Name] }

// Gather reads a config's file, and these files and folders beside it. It follows links, as
// Kubernetes makes them, and leaves out what is hidden in a folder.
func Gather(file string, named []string) (*Bundle, error) {
	b, size := &Bundle{Name: filepath.Base(file), Files: map[string][]byte{}}, int64(0)
	folder := os.DirFS(filepath.Dir(file))
	for _, root := range append([]string{b.Name}, named...) {
		if !filepath.IsLocal(root) {
			return nil, fmt.Errorf("%q is outside the folder of %s; put it beside the config", root, file)
		}
		root = filepath.ToSlash(filepath.Clean(root))
		err := fs.WalkDir(folder, root, func(name string, entry fs.DirEntry, err error) error {
			hidden := err == nil && name != root && strings.HasPrefix(entry.Name(), ".")
			if hidden && entry.IsDir() {
				return fs.SkipDir
			}
			if _, have := b.Files[name]; err != nil || hidden || have {
				return err
			}
			info, err := fs.Stat(folder, name)
			if err != nil || !info.Mode().IsRegular() {
				return err
			}
			size += info.Size()
			if size > maxBytes || len(b.Files) == maxFiles {
				return errTooLarge
			}
			b.Files[name], err = fs.ReadFile(folder, name)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reading the files of %s: %w", file, err)
		}
	}
	return b, nil
}

// Pack returns a tar.gz with the config first. The same files give the same bytes.
func (b *Bundle) Pack() ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(b.Files)), func(name string) bool { return name == b.Name })
	for _, name := range append([]string{b.Name}, others...) {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(b.Files[name])), Mode: 0o600}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(b.Files[name]); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), zipper.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > MaxPacked {
		return nil, errTooLarge
	}
	return packed.Bytes(), nil
}

// Digest names a packed Bundle. Nothing packed has the empty name.
func Digest(packed []byte) string {
	if len(packed) == 0 {
		return ""
	}
	sum := sha256.Sum256(packed)
	return hex.EncodeToString(sum[:])
}

// Unpack is the inverse of Pack. It takes only plain files, whose paths stay in their folder.
func Unpack(packed []byte) (*Bundle, error) {
	b := &Bundle{Files: map[string][]byte{}}
	if len(packed) == 0 {
		return b, nil
	}
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("the config's archive is damaged: %w", err)
	}
	archive, size := tar.NewReader(io.LimitReader(unzipper, 2*maxBytes)), int64(0)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return b, nil
		}
		if err != nil {
			return nil, fmt.Errorf("the config's archive is damaged: %w", err)
		}
		name := header.Name
		_, twice := b.Files[name]
		if twice || header.Typeflag != tar.TypeReg || len(name) > maxName || name == "." || name != path.Clean(name) || !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%.80q is not a plain file with a path of its own inside the config's folder, of at most %d bytes", name, maxName)
		}
		if header.Size > maxBytes-size || len(b.Files) == maxFiles {
			return nil, errTooLarge
		}
		size += header.Size
		b.Files[name], err = io.ReadAll(archive)
		if err != nil {
			return nil, fmt.Errorf("the config's archive is damaged: %w", err)
		}
		if b.Name == "" {
			b.Name = name
		}
	}
}
