package simdisk

import (
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
)

const sector = 512

type inode struct {
	cache []byte // what reads see
	disk  []byte // what is sure to survive
	dirty []edit // the difference, unless a sync has failed

	written int64 // nothing but zeros is past this
}

// An edit writes data at offset or, with no data, sets the size to offset.
type edit struct {
	offset int64
	data   []byte
}

func (e edit) apply(b []byte) []byte {
	end := int(e.offset) + len(e.data)
	if end > len(b) {
		b = append(b, make([]byte, end-len(b))...)
	}
	if e.data == nil {
		return b[:end]
	}
	copy(b[e.offset:], e.data)
	return b
}

func (n *inode) change(e edit) {
	n.cache, n.dirty = e.apply(n.cache), append(n.dirty, e)
	n.written = min(max(n.written, e.reach()), int64(len(n.cache)))
}

// reach is where the edit's data ends, or zero if that is all zeros.
func (e edit) reach() int64 {
	if bytes.Count(e.data, []byte{0}) == len(e.data) {
		return 0
	}
	return e.offset + int64(len(e.data))
}

func (n *inode) afterPowerCut(rng *rand.Rand) *inode {
	b := slices.Clone(n.disk)
	for _, e := range n.dirty {
		switch fate := rng.IntN(5); {
		case fate == 0: // lost
		case fate == 1 || e.data == nil:
			b = e.apply(b)
		case fate == 2: // cut at any byte
			b = edit{e.offset, e.data[:rng.IntN(len(e.data))]}.apply(b)
		default: // its sectors land in any order, so any of them may be missing
			for offset, rest := e.offset, e.data; len(rest) > 0; {
				size := min(len(rest), int(sector-offset%sector))
				if rng.IntN(3) > 0 {
					b = edit{offset, rest[:size]}.apply(b)
				}
				offset, rest = offset+int64(size), rest[size:]
			}
		}
	}
	return &inode{cache: slices.Clone(b), disk: b, written: min(n.written, int64(len(b)))}
}

type file struct {
	mount  mount
	path   string
	inode  *inode
	closed bool
}

func (f *file) do(op string, call func(failed bool) error) error {
	return f.mount.do(op, f.path, func(failed bool) error {
		if f.closed {
			return fs.ErrClosed
		}
		return call(failed)
	})
}

func (f *file) change(op string, e edit) error {
	return f.do(op, func(bool) error {
		growth := e.offset + int64(len(e.data)-len(f.inode.cache))
		taken := growth
		if f.mount.sparse {
			taken = e.reach() - f.inode.written
		}
		if lacking := min(taken, f.mount.used()+taken-f.mount.capacity); lacking > 0 {
			if fits := int64(len(e.data)) - lacking; f.mount.sparse && fits > 0 {
				f.inode.change(edit{e.offset, e.data[:fits]})
			}
			return syscall.ENOSPC
		}
		if op != "allocate" || growth > 0 {
			f.inode.change(e)
		}
		return nil
	})
}

func (f *file) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.do("", func(bool) error {
		n = copy(b, f.inode.cache[min(offset, int64(len(f.inode.cache))):])
		if n < len(b) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	if err := f.change("write", edit{offset, slices.Clone(b)}); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (f *file) Zero(from, to int64) error {
	_, err := f.WriteAt(make([]byte, to-from), from)
	return err
}

func (f *file) Allocate(size int64) error { return f.change("allocate", edit{offset: size}) }
func (f *file) Truncate(size int64) error { return f.change("truncate", edit{offset: size}) }

func (f *file) Sync() error {
	return f.do("sync", func(failed bool) error {
		for _, e := range f.inode.dirty {
			if !failed || e.data == nil {
				f.inode.disk = e.apply(f.inode.disk)
			}
		}
		f.inode.dirty = nil
		return nil
	})
}

func (f *file) Close() error {
	return f.do("", func(bool) error {
		f.closed = true
		return nil
	})
}
