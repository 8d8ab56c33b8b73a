package stage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// The state keys, in which a route's name is escaped as in a URL:
//
//	stage/1/clock/ROUTE            the engine's clock
//	stage/1/keys/ROUTE/STEP/ID     an entry that only helps to decide
//	stage/1/held/ROUTE/STEP/ID     an entry that stands for acknowledged messages
//
// The 1 is the version of the format. Values are JSON.
const (
	storePrefix = "stage/1/"
	heldPrefix  = storePrefix + "held/"
)

func stepPrefix(holds bool, route, step string) string {
	prefix := storePrefix + "keys/"
	if holds {
		prefix = heldPrefix
	}
	return prefix + url.PathEscape(route) + "/" + step + "/"
}

func (e *Engine) prefix(s *step) string { return stepPrefix(s.Holds(), e.route.Name, s.Name) }
func (e *Engine) clockKey() string      { return storePrefix + "clock/" + url.PathEscape(e.route.Name) }

// save stages all that has changed since it was last called.
func (e *Engine) save(batch *buffer.Batch) {
	put := func(key string, v any) {
		value, _ := json.Marshal(v) // nothing in an entry can fail to encode
		batch.Put(key, value)
	}
	for _, s := range e.steps {
		prefix := e.prefix(s)
		for id := range s.changed {
			if n := s.entries[id]; n != nil {
				put(prefix+id, n)
			} else {
				batch.Delete(prefix + id)
			}
		}
		clear(s.changed)
	}
	put(e.clockKey(), e.clock)
}

// load takes a state key if it is the engine's, and reports whether it was.
func (e *Engine) load(key string, value []byte) (bool, error) {
	if key == e.clockKey() {
		return true, json.Unmarshal(value, &e.clock)
	}
	i := slices.IndexFunc(e.steps, func(s *step) bool { return strings.HasPrefix(key, e.prefix(s)) })
	if i < 0 {
		return false, nil
	}
	s := e.steps[i]
	n := &entry{id: strings.TrimPrefix(key, e.prefix(s)), from: unknownPlaces}
	err := json.Unmarshal(value, n)
	if err == nil {
		err = n.check(s)
	}
	if err == nil {
		e.order = max(e.order, n.Order)
		e.insert(s, n)
	}
	return true, err
}

// check refuses an entry that the step could not have made, and could not go on with.
func (n *entry) check(s *step) error {
	switch {
	case n.Count < 0 || s.Holds() && n.Due == Never:
		return errors.New("an entry's count or time is out of range")
	case (n.Window != nil) != (s.Aggregate != nil):
		return errors.New("an entry is of another kind of rule")
	case n.Window != nil && slices.ContainsFunc(n.Window.Fields, (*tally).malformed):
		return errors.New("a window's numbers are malformed")
	case s.Holds():
		return new(message.Message).Decode(n.Message)
	}
	return nil
}

// parseKey returns the route and the step that a state key names.
func parseKey(key string) (route, step string) {
	parts := append(strings.Split(strings.TrimPrefix(key, storePrefix), "/"), "", "")
	route, _ = url.PathUnescape(parts[1])
	return route, parts[2]
}

// loadAll gives each stage its state, and deletes what only helped rules that are gone.
func loadAll(b *buffer.Buffer, stages map[string]*Stage) error {
	var needless buffer.Batch
	err := b.Scan(storePrefix, func(key string, value []byte) error {
		route, _ := parseKey(key)
		if s := stages[route]; s != nil {
			if taken, err := s.engine.load(key, value); err != nil {
				return fmt.Errorf("route %q: the state of its rules is not in a format that this Sluice reads: %w", route, err)
			} else if taken {
				return nil
			}
		} else {
			for lane := range message.Lanes { // its stage may have run in this process, before a reload
				b.Cursor(routing.Stage(route), lane).Hold(0)
			}
		}
		if !strings.HasPrefix(key, heldPrefix) {
			needless.Delete(key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.Write(context.Background(), &needless)
}

// A Holding is the delayed messages or the open windows of one rule.
type Holding struct {
	Route, Rule string // Rule is the Name of a routing.Step
	Messages    uint64
}

// Held lists what rules hold in a buffer, whether or not the config still has them.
func Held(b *buffer.Buffer) (all []Holding, err error) {
	err = b.Scan(heldPrefix, func(key string, _ []byte) error {
		route, rule := parseKey(key)
		if n := len(all); n == 0 || all[n-1].Route != route || all[n-1].Rule != rule {
			all = append(all, Holding{Route: route, Rule: rule})
		}
		all[len(all)-1].Messages++
		return nil
	})
	return all, err
}

// Abandon deletes what a rule holds. Its stage must not be running.
func Abandon(ctx context.Context, b *buffer.Buffer, route, rule string) error {
	var batch buffer.Batch
	err := b.Scan(stepPrefix(true, route, rule), func(key string, _ []byte) error {
		batch.Delete(key)
		return nil
	})
	if err != nil {
		return err
	}
	return b.Write(ctx, &batch)
}
