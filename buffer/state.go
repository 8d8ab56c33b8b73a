package buffer

import (
	"errors"
	"strings"
)

// StopScan, returned by a scan's visit, ends the scan with no error.
var StopScan = errors.New("stop the scan") //nolint:staticcheck // it is a signal, as fs.SkipAll is

// Get reads a state key from disk.
func (b *Buffer) Get(key string) (value []byte, found bool, err error) {
	s := b.store
	s.files.RLock()
	defer s.files.RUnlock()
	s.mu.RLock()
	at, found := s.keys.Get(key)
	s.mu.RUnlock()
	if !found {
		return nil, false, nil
	}
	return s.read(at)
}

// Scan calls visit for each state key that has the prefix, in order, until it
// returns an error. visit may keep what it is given, and may use the buffer.
func (b *Buffer) Scan(prefix string, visit func(key string, value []byte) error) error {
	return b.ScanFrom(prefix, "", visit)
}

// ScanFrom is Scan for the keys that do not sort before from.
func (b *Buffer) ScanFrom(prefix, from string, visit func(key string, value []byte) error) error {
	return b.ScanKeys(prefix, from, func(key string) error {
		value, found, err := b.Get(key)
		if !found {
			return err
		}
		return visit(key, value)
	})
}

// ScanKeys is ScanFrom without the cost of reading values.
func (b *Buffer) ScanKeys(prefix, from string, visit func(key string) error) error {
	for from = max(from, prefix); ; {
		var keys []string
		b.store.mu.RLock()
		b.store.keys.Ascend(from, func(key string, _ *blob) bool {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
			return strings.HasPrefix(key, prefix) && len(keys) < 64
		})
		b.store.mu.RUnlock()
		if len(keys) == 0 {
			return nil
		}
		for _, key := range keys {
			if err := visit(key); errors.Is(err, StopScan) {
				return nil
			} else if err != nil {
				return err
			}
		}
		from = keys[len(keys)-1] + "\x00"
	}
}

// StateSize returns how many state keys have the prefix, and the bytes of their values.
func (b *Buffer) StateSize(prefix string) (keys int, bytes int64) {
	b.store.mu.RLock()
	defer b.store.mu.RUnlock()
	b.store.keys.Ascend(prefix, func(key string, value *blob) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		keys, bytes = keys+1, bytes+int64(value.size)
		return true
	})
	return keys, bytes
}
