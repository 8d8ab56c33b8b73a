// Package backlog is the one list of all that waits in a buffer. Status, drain, release and
// the forgetting of old versions of routes all walk it, and know no kind of backlog.
package backlog

import (
	"context"
	"slices"

	"sluice/buffer"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/internal/broker"
)

// A Backlog is acknowledged messages that wait in one place.
type Backlog interface {
	// Waiting says where they wait, and how many they were when the backlog was listed.
	Waiting() status.Waiting

	// Stranded reports whether the config has nothing that would take them from there.
	Stranded(c *conf.Config) bool

	// Blocker says why they do not flow out by themselves, and what to do. It is empty if they do.
	Blocker(now *status.Status) string

	// Versions calls yield with a Ref for each version of a route that they need, until
	// yield returns false.
	Versions(yield func(ref string) bool) error

	// Release deletes them, or with a choice of Refs only those that came by those. It
	// returns how many, where it can tell. Whatever takes them must not be running.
	Release(ctx context.Context, chosen func(ref string) bool) (uint64, error)
}

// kinds lists the backlogs of each kind in a buffer, in the order in which a message meets them.
var kinds = []func(*buffer.Buffer) ([]Backlog, error){stagesIn, heldIn, lanesIn, divertedIn, commandsIn}

// In lists the backlogs of the routes and the egresses.
func In(b *buffer.Buffer) (all []Backlog, err error) {
	for _, list := range kinds {
		found, err := list(b)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// Census visits the Refs that the backlogs name. It lists each kind only when it has been
// through the kinds before, so that a message on its way forward is not missed.
func Census(b *buffer.Buffer, yield func(ref string) bool) error {
	more := true
	for _, list := range kinds {
		found, err := list(b)
		for i := 0; i < len(found) && more && err == nil; i++ {
			err = found[i].Versions(func(ref string) bool {
				more = yield(ref)
				return more
			})
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}

// Sessions lists the backlogs of the local subscribers, the largest first.
func Sessions(subscribers *broker.Broker) (all []Backlog) {
	for _, s := range slices.SortedFunc(subscribers.Sessions, broker.LargestFirst) {
		if s.Messages > 0 {
			all = append(all, session{subscribers, s})
		}
	}
	return all
}
