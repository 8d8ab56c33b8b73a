// Package versions keeps the versions of routes in the buffer.
//
// It guarantees that a version is on disk before any message can name it, and stays there
// until no message does. The versions after it stay too, since its messages may move to any
// of them. It asks that one goroutine at a time changes what is stored.
package versions

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"sluice/buffer"
	"sluice/routing"
)

// The state keys, whose 1 is the version of their format:
//
//	routes/1/next                     the number of the next versions, in decimal
//	routes/1/retired                  the lineages that the last config did not have, as a JSON list
//	routes/1/version/NUMBER/LINEAGE   a routing.Saved as JSON; NUMBER has 20 digits
//
// A buffer with none of them gets version 0 of its routes. That is the version which messages
// of format 1 name, so they go by the first config that they meet.
const (
	nextKey       = "routes/1/next"
	retiredKey    = "routes/1/retired"
	versionPrefix = "routes/1/version/"
)

func keyOf(r *routing.Route) string {
	return fmt.Sprintf("%s%020d/%s", versionPrefix, r.Version, r.Lineage)
}

// An Adoption is a config's routes, joined with the versions that a buffer has.
type Adoption struct {
	Table *routing.Table

	buffer  *buffer.Buffer
	number  uint64
	added   []*routing.Route
	retired []string // as stored
}

// Adopt changes nothing in the buffer. No message may go by the table until Save has returned.
func Adopt(b *buffer.Buffer, routes *routing.Table) (*Adoption, error) {
	a := &Adoption{buffer: b}
	next, _, err := b.Get(nextKey)
	if err != nil {
		return nil, err
	}
	a.number, _ = strconv.ParseUint(string(next), 10, 64) // if it is lost, the stored versions bound it
	retired, _, err := b.Get(retiredKey)
	if err != nil {
		return nil, err
	}
	_ = json.Unmarshal(retired, &a.retired) // if it is lost, none counts as retired
	var stored []routing.Saved
	err = b.Scan(versionPrefix, func(key string, value []byte) error {
		var s routing.Saved
		if err := json.Unmarshal(value, &s); err != nil {
			return fmt.Errorf("%s is not in a format that this Sluice reads; run the Sluice that last ran here: %w", key, err)
		}
		s.Retired = slices.Contains(a.retired, s.Lineage)
		stored, a.number = append(stored, s), max(a.number, s.Version+1)
		return nil
	})
	if err != nil {
		return nil, err
	}
	a.Table, a.added = routes.Adopt(stored, a.number)
	return a, nil
}

// Save stores the versions that are new, and which lineages are retired.
func (a *Adoption) Save(ctx context.Context) error {
	var retired []string
	for _, h := range a.Table.Histories() {
		if !h.InForce {
			retired = append(retired, h.Lineage)
		}
	}
	if len(a.added) == 0 && slices.Equal(retired, a.retired) {
		return nil
	}
	var batch buffer.Batch
	for _, r := range a.added {
		value, err := json.Marshal(r.Saved())
		if err != nil {
			return fmt.Errorf("route %q: %w", r.Name, err)
		}
		batch.Put(keyOf(r), value)
	}
	list, _ := json.Marshal(retired) // which cannot fail on text
	batch.Put(retiredKey, list)
	batch.Put(nextKey, strconv.AppendUint(nil, a.number+1, 10))
	return a.buffer.Write(ctx, &batch)
}

// Forget deletes versions that Unneeded has returned.
func Forget(ctx context.Context, b *buffer.Buffer, unneeded []*routing.Route) error {
	var batch buffer.Batch
	for _, r := range unneeded {
		batch.Delete(keyOf(r))
	}
	return b.Write(ctx, &batch)
}

// A Census calls yield with the Ref of every message that waits, once or more, until yield
// returns false. It need not be a snapshot.
type Census func(yield func(ref string) bool) error

// Unneeded returns the versions that no message can need any more.
//
// A message can move from one backlog to another behind a census's back. But it cannot
// without its version being looked up, and the table notes that. A move that began before
// the notes were cleared can spoil only one of two censuses.
func Unneeded(ctx context.Context, b *buffer.Buffer, table *routing.Table, census Census) ([]*routing.Route, error) {
	oldest := map[*routing.History]uint64{} // the lowest number named, of those with a version to spare
	for _, h := range table.Histories() {
		if !h.Versions[0].InForce() {
			h.OldestUsed()
			oldest[h] = routing.Latest
		}
	}
	note := func(h *routing.History, number uint64) bool {
		if known, undecided := oldest[h]; undecided {
			oldest[h] = min(known, number)
			if number <= h.Versions[0].Version {
				delete(oldest, h)
			}
		}
		return len(oldest) > 0
	}
	for i := 0; i < 2 && len(oldest) > 0; i++ {
		if err := b.Latest().Wait(ctx); err != nil {
			return nil, err
		}
		err := census(func(ref string) bool {
			lineage, number := routing.ParseRef(ref)
			return note(table.History(lineage), number) && ctx.Err() == nil
		})
		if err != nil {
			return nil, err
		}
	}
	var unneeded []*routing.Route
	for _, h := range table.Histories() {
		number, undecided := oldest[h]
		if !undecided {
			continue
		}
		number = min(number, h.OldestUsed())
		for _, r := range h.Versions {
			if r.Version < number && !r.InForce() {
				unneeded = append(unneeded, r)
			}
		}
	}
	return unneeded, ctx.Err()
}
