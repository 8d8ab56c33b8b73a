package hub

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"
)

// A standby hub still holds the commands that an edge has taken since it last visited. An edge
// with a blank disk would take them again, so it asks the hub in use which they were. That hub
// keeps the fingerprints of each site's last commands, in memory. The limits are above those
// at which an edge visits its standbys.
const (
	takenFor  = 3 * time.Minute // before the site's latest
	mostTaken = 1 << 14
)

// taken is the commands that each site has last confirmed, oldest first.
type taken struct {
	mu    sync.Mutex
	sites map[string][]takenCommand
}

type takenCommand struct {
	at          int64 // by the steady clock
	fingerprint uint64
}

func (t *taken) add(site string, now int64, fingerprints []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.sites[site]
	for _, fingerprint := range fingerprints {
		all = append(all, takenCommand{now, fingerprint})
	}
	old := slices.IndexFunc(all, func(c takenCommand) bool { return time.Duration(now-c.at) < takenFor })
	t.sites[site] = all[max(old, len(all)-mostTaken, 0):]
}

func (e *session) answerTaken(context.Context, struct{}) (fingerprints []byte, err error) {
	t := &e.server.commands.taken
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.sites[e.conn.Site] {
		fingerprints = binary.LittleEndian.AppendUint64(fingerprints, c.fingerprint)
	}
	return fingerprints, nil
}
