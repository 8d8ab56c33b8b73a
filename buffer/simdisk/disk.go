// Package simdisk is a file system in memory, for tests, that keeps only what was
// synced. After a power cut each write, truncation or change to a folder that was
// not synced has happened, or not, or in part, as a seeded generator decides.
package simdisk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"sluice/buffer"
)

// ErrDead is the error of every call by a process that a fault has ended.
var ErrDead = errors.New("simdisk: the process has been stopped")

// A Fault is what happens in place of a call that changes the disk.
type Fault int

// The faults.
const (
	None     Fault = iota
	PowerCut       // the call is under way as the power fails
	Kill           // the process ends before the call, and the page cache stays
	IOError        // the call fails; a sync forgets its dirty pages, as Linux does
	NoSpace        // the same, with the error of a full disk
)

// A Disk outlives the processes that mount it. mu guards all of it, and its files.
type Disk struct {
	mu       sync.Mutex
	rng      *rand.Rand
	process  int // mounts by earlier ones are dead
	capacity int64
	sparse   bool
	locks    map[string]bool
	names    map[string]*inode // as a process sees them
	durable  map[string]*inode
	changes  []nameChange // not yet synced
	inject   func(op, path string) Fault
}

// A nameChange creates, renames or removes a file.
type nameChange struct {
	from, to string
	node     *inode
}

func (c nameChange) apply(names map[string]*inode) {
	if names[c.from] == c.node {
		delete(names, c.from)
	}
	if c.to != "" {
		names[c.to] = c.node
	}
}

// New returns an empty disk of 128 MiB.
func New(seed uint64) *Disk {
	return &Disk{
		rng: rand.New(rand.NewPCG(seed, 0)), capacity: 128 << 20,
		locks: map[string]bool{}, names: map[string]*inode{}, durable: map[string]*inode{},
	}
}

// Mount returns the disk as one process sees it, until a PowerCut or a Kill.
func (d *Disk) Mount() buffer.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return mount{d, d.process}
}

// Inject has f choose the fault for each call that changes the disk: create,
// write, allocate, truncate, sync, rename, remove and syncdir. f runs under the
// disk's lock. Nil ends it.
func (d *Disk) Inject(f func(op, path string) Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inject = f
}

// SetCapacity changes the disk's size, as if something else had filled or left it.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// SetSparse makes the disk like ZFS or UBIFS: allocating reserves nothing and zeros take
// no room, so it is a write that finds the disk full, after storing the part that fits.
func (d *Disk) SetSparse() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sparse = true
}

// Used returns the size of all files.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used()
}

func (d *Disk) used() (total int64) {
	for _, n := range d.names {
		if d.sparse {
			total += n.written
		} else {
			total += int64(len(n.cache))
		}
	}
	return total
}

// Kill ends the process, as kill -9 does.
func (d *Disk) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kill()
}

func (d *Disk) kill() {
	d.process++
	clear(d.locks)
}

// PowerCut ends the process, and loses or tears what was not synced.
func (d *Disk) PowerCut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.powerCut()
}

func (d *Disk) powerCut() {
	d.kill()
	for _, c := range d.changes {
		if d.rng.IntN(2) == 0 {
			c.apply(d.durable)
		}
	}
	d.changes = nil
	for _, name := range slices.Sorted(maps.Keys(d.durable)) {
		d.durable[name] = d.durable[name].afterPowerCut(d.rng)
	}
	d.names = maps.Clone(d.durable)
}

// Snapshot returns another disk with what this one would hold if the power failed now.
func (d *Disk) Snapshot() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := New(d.rng.Uint64())
	s.capacity, s.durable, s.changes = d.capacity, maps.Clone(d.durable), slices.Clone(d.changes)
	s.sparse = d.sparse
	s.powerCut()
	return s
}

// Contents returns every file by its path, as they all are at one moment.
func (d *Disk) Contents() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := map[string]string{}
	for path, n := range d.names {
		all[path] = string(n.cache)
	}
	return all
}

// Edit lets f change a file's bytes behind the file system's back.
func (d *Disk) Edit(path string, f func(data []byte)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.names[path]
	before := slices.Clone(n.cache)
	f(n.cache)
	for i := range min(len(before), len(n.disk)) {
		n.disk[i] ^= before[i] ^ n.cache[i]
	}
}

type mount struct {
	*Disk
	process int
}

// do runs a call under the lock. An op that is not empty is one that changes the disk.
func (m mount) do(op, path string, call func(failed bool) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != m.Disk.process {
		return ErrDead
	}
	fault := None
	if op != "" && m.inject != nil {
		fault = m.inject(op, path)
	}
	var err error
	switch fault {
	case None:
		err = call(false)
	case IOError, NoSpace:
		if op == "sync" {
			_ = call(true)
		}
		err = syscall.EIO
		if fault == NoSpace {
			err = syscall.ENOSPC
		}
	case Kill:
		m.kill()
		return ErrDead
	case PowerCut:
		if op != "sync" && op != "syncdir" {
			_ = call(false)
		}
		m.powerCut()
		return ErrDead
	}
	if err != nil && err != io.EOF { //nolint:errorlint // io.ReaderAt returns it bare
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return err
}

func (m mount) MkdirAll(dir string) error { return m.do("", dir, func(bool) error { return nil }) }

type closer func() error

func (c closer) Close() error { return c() }

func (m mount) Lock(path string) (io.Closer, error) {
	unlock := func() error { return m.do("", path, func(bool) error { delete(m.locks, path); return nil }) }
	return closer(unlock), m.do("", path, func(bool) error {
		if m.locks[path] {
			return buffer.ErrLocked
		}
		m.locks[path] = true
		return nil
	})
}

func (m mount) List(dir string) (map[string]int64, error) {
	sizes := map[string]int64{}
	return sizes, m.do("", dir, func(bool) error {
		for path, n := range m.names {
			if filepath.Dir(path) == filepath.Clean(dir) {
				sizes[filepath.Base(path)] = int64(len(n.cache))
			}
		}
		return nil
	})
}

func (m mount) change(c nameChange) {
	c.apply(m.names)
	m.changes = append(m.changes, c)
}

func (m mount) Open(path string, flag int) (buffer.File, error) {
	f, op := &file{mount: m, path: path}, ""
	if flag&os.O_CREATE != 0 {
		op = "create"
	}
	err := m.do(op, path, func(bool) error {
		f.inode = m.names[path]
		switch {
		case f.inode == nil && op == "":
			return fs.ErrNotExist
		case f.inode == nil:
			f.inode = new(inode)
			m.change(nameChange{to: path, node: f.inode})
		case flag&os.O_TRUNC != 0:
			f.inode.change(edit{})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (m mount) move(op, from, to string) error {
	return m.do(op, from, func(bool) error {
		if m.names[from] == nil {
			return fs.ErrNotExist
		}
		m.change(nameChange{from, to, m.names[from]})
		return nil
	})
}

func (m mount) Rename(from, to string) error { return m.move("rename", from, to) }
func (m mount) Remove(path string) error     { return m.move("remove", path, "") }

func (m mount) SyncDir(dir string) error {
	return m.do("syncdir", dir, func(bool) error {
		m.changes = slices.DeleteFunc(m.changes, func(c nameChange) bool {
			here := filepath.Dir(max(c.from, c.to)) == filepath.Clean(dir)
			if here {
				c.apply(m.durable)
			}
			return here
		})
		return nil
	})
}

func (m mount) Free(dir string) (free int64, err error) {
	err = m.do("", dir, func(bool) error {
		free = max(0, m.capacity-m.used())
		return nil
	})
	return free, err
}
