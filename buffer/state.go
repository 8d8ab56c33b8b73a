package buffer

import (
	"errors"
	"math"
)

// StopScan, returned by a scan's visit, ends the scan with no error.
var StopScan = errors.New("stop the scan") //nolint:staticcheck // it is a signal, as fs.SkipAll is

// A scan takes keys from the index a page at a time. The first page is small, since many
// scans want only their first key.
const (
	firstScanPage = 4
	lastScanPage  = 512
	scanPageBytes = 256 * kib
)

// Get reads a state key from disk.
func (b *Buffer) Get(key string) (value []byte, ok bool, err error) {
	s := b.store
	s.beginReading()
	defer s.endReading()
	var at found
	err = s.view(func(x *index) {
		var e entry
		e.blob, ok = x.get(key)
		at = s.locate(key, e)
	})
	if err != nil || !ok {
		return nil, false, err
	}
	item, ok, err := s.read(at)
	return item.Data, ok, err
}

// Scan calls visit for each state key that has the prefix, in order, until it returns an
// error. It takes little memory however many there are. visit may keep what it is given,
// and may use the buffer. Of what is written meanwhile, a scan may see any part.
func (b *Buffer) Scan(prefix string, visit func(key string, value []byte) error) error {
	return b.ScanFrom(prefix, "", visit)
}

// ScanFrom is Scan for the keys that do not sort before from.
func (b *Buffer) ScanFrom(prefix, from string, visit func(key string, value []byte) error) error {
	return b.store.scan(prefix, from, true, visit)
}

// ScanKeys is ScanFrom without the cost of reading values.
func (b *Buffer) ScanKeys(prefix, from string, visit func(key string) error) error {
	return b.store.scan(prefix, from, false, func(key string, _ []byte) error { return visit(key) })
}

func (s *store) scan(prefix, from string, withValues bool, visit func(key string, value []byte) error) error {
	from = max(from, prefix)
	for size := firstScanPage; ; size = min(2*size, lastScanPage) {
		page, values, more, err := s.scanPage(prefix, from, size, withValues)
		for i := 0; err == nil && i < len(page); i++ {
			if !withValues || values[i] != nil {
				err = visit(page[i].key, values[i])
			}
		}
		if errors.Is(err, StopScan) {
			return nil
		}
		if err != nil || !more {
			return err
		}
		from = page[len(page)-1].key + "\x00"
	}
}

// scanPage gives nil for a value that is damaged.
func (s *store) scanPage(prefix, from string, size int, withValues bool) (page []found, values [][]byte, more bool, err error) {
	s.beginReading()
	defer s.endReading()
	err = s.view(func(x *index) {
		page, more = nil, false
		bytes := int64(0)
		x.ascend(string(stateSpace)+prefix, x.stateKey(from), func(key []byte, b blob) bool {
			page, bytes = append(page, s.locate(string(key[1:]), entry{blob: b})), bytes+int64(len(key))
			if withValues {
				bytes += int64(b.size)
			}
			more = len(page) == size || bytes >= scanPageBytes
			return !more
		})
	})
	values = make([][]byte, len(page))
	for i := 0; withValues && err == nil && i < len(page); i++ {
		var item Item
		item, _, err = s.read(page[i])
		values[i] = item.Data
	}
	return page, values, more, err
}

// StateSize returns how many state keys have the prefix, and the bytes of their values.
// It does not visit them.
func (b *Buffer) StateSize(prefix string) (keys int, bytes int64) {
	// An error here stops the buffer, which reports it.
	_ = b.store.view(func(x *index) {
		sum := x.sum(x.stateKey(prefix))
		keys, bytes = int(min(sum.Count, math.MaxInt)), sum.Size
	})
	return keys, bytes
}
