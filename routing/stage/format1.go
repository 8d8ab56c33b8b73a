package stage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"sluice/buffer"
	"sluice/routing"
)

// A data folder of format 1 has these state keys, with values in JSON:
//
//	stage/1/clock/ROUTE            the engine's steady time
//	stage/1/keys/ROUTE/RULE/ID     an entry that only helps to decide
//	stage/1/held/ROUTE/RULE/ID     an entry that stands for acknowledged messages
//
// Each entry is deleted in the commit that stores it anew, so an upgrade that is cut short
// goes on at the next start.
const (
	format1Clock = "stage/1/clock/"
	format1Keys  = "stage/1/keys/"
	format1Held  = "stage/1/held/"
)

func format1Prefix(holds bool, route, rule string) string {
	prefix := format1Keys
	if holds {
		prefix = format1Held
	}
	return prefix + url.PathEscape(route) + "/" + rule + "/"
}

// upgrade takes over what the route's rules remembered in format 1.
func (s *Stage) upgrade() error {
	e := s.engine
	key := format1Clock + url.PathEscape(e.history.Lineage)
	if value, found := e.journal.get(key); found {
		if err := json.Unmarshal(value, &e.now); err != nil {
			return fmt.Errorf("%w: %w", errFormat, err)
		}
		e.journal.delete(key)
	}
	for _, m := range e.memories {
		prefix := format1Prefix(m.step.Holds(), e.history.Lineage, m.step.Memory)
		err := s.buffer.Scan(prefix, func(key string, value []byte) error {
			if err := m.upgrade(strings.TrimPrefix(key, prefix), value); err != nil {
				return fmt.Errorf("%w: %w", errFormat, err)
			}
			e.journal.delete(key)
			if e.full() {
				return s.submit(context.Background())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) upgrade(id string, value []byte) error {
	var old routing.Format1Entry
	if err := json.Unmarshal(value, &old); err != nil {
		return err
	}
	// The entries come by id, and must keep the order in which they were made.
	e := m.engine
	highest := e.serial
	e.serial, e.holds.inHand = old.Order*serialsEach, 0
	err := m.step.Upgrade(e.begin(turn{memory: m, route: m.route, step: m.step}), id, &old)
	e.depth--
	e.serial = max(e.serial, highest)
	return err
}

// serialsEach is more serial numbers than the upgrade of one entry takes.
const serialsEach = 8

// forgetFormat1 stages the deletion of what only helped rules that are gone.
func forgetFormat1(b *buffer.Buffer, table *routing.Table, batch *buffer.Batch) error {
	var last string
	return cmp.Or(
		b.ScanKeys(format1Keys, format1Keys, func(key string) error {
			route, rule := parseKey(key, format1Keys)
			if prefix := format1Prefix(false, route, rule); prefix != last && !hasMemory(table, route, rule) {
				last = prefix
				batch.DeletePrefix(prefix)
			}
			return nil
		}),
		b.ScanKeys(format1Clock, format1Clock, func(key string) error {
			route, _ := parseKey(key, format1Clock)
			if h := table.History(route); h == nil || !h.Staged() {
				batch.Delete(key)
			}
			return nil
		}))
}

func heldInFormat1(b *buffer.Buffer) (all []Holding, err error) {
	err = b.ScanKeys(format1Held, format1Held, func(key string) error {
		route, rule := parseKey(key, format1Held)
		if n := len(all); n == 0 || all[n-1].Route != route || all[n-1].Rule != rule {
			all = append(all, Holding{Route: route, Rule: rule})
		}
		all[len(all)-1].Messages++
		return nil
	})
	return all, err
}
