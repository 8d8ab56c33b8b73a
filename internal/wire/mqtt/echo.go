package mqtt

import (
	"crypto/sha256"
	"sync"
	"time"

	"sluice/internal/message"
)

// An echo is awaited for one to two of these, since one that never comes would
// be taken for the next message like it.
const echoPatience = time.Minute

// echoes counts the messages that a broker is about to send back. Which of two
// identical messages is dropped makes no difference.
type echoes struct {
	mu     sync.Mutex
	counts [2]map[[sha256.Size]byte]int // the older first
	since  time.Time                    // when the newer began
}

func fingerprint(m *message.Message) [sha256.Size]byte {
	return sha256.Sum256(append(message.AppendField(nil, m.Topic), m.Payload...))
}

func (e *echoes) age() {
	if passed := time.Since(e.since); passed >= echoPatience {
		e.counts[0], e.counts[1], e.since = e.counts[1], map[[sha256.Size]byte]int{}, time.Now()
		if passed >= 2*echoPatience {
			e.counts[0] = nil
		}
	}
}

func (e *echoes) expect(m *message.Message) {
	key := fingerprint(m)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	e.counts[1][key]++
}

func (e *echoes) take(m *message.Message) bool {
	key := fingerprint(m)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	for _, counts := range e.counts {
		if counts[key] > 0 {
			counts[key]--
			if counts[key] == 0 {
				delete(counts, key)
			}
			return true
		}
	}
	return false
}
