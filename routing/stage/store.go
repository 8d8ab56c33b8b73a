package stage

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// The state keys. ROUTE is a lineage, escaped as in a URL, and RULE is the name of a memory.
//
//	stage/2/clock/ROUTE               the engine's steady time, skew, byArrival and serial number
//	stage/2/feed/ROUTE/FEED           the sites that a feed passes on its way here
//	stage/2/count/ROUTE/RULE          a memory's counts; every memory that has an entry has this
//	stage/2/data/ROUTE/RULE/e ID      an entry
//	stage/2/data/ROUTE/RULE/t QUEUE   a timer, with what queue adds
//
// The 2 is the version of the format. format1.go reads the one before.
const (
	clockPrefix = "stage/2/clock/"
	countPrefix = "stage/2/count/"
)

func clockKey(lineage string) string   { return clockPrefix + url.PathEscape(lineage) }
func feedPrefix(lineage string) string { return "stage/2/feed/" + url.PathEscape(lineage) + "/" }

func countKey(lineage, memory string) string {
	return countPrefix + url.PathEscape(lineage) + "/" + memory
}

func dataPrefix(lineage, memory string) string {
	return "stage/2/data/" + url.PathEscape(lineage) + "/" + memory + "/"
}

// parseKey returns the lineage and the memory that follow a prefix in a state key.
func parseKey(key, prefix string) (lineage, memory string) {
	parts := append(strings.SplitN(strings.TrimPrefix(key, prefix), "/", 3), "")
	lineage, _ = url.PathUnescape(parts[0])
	return lineage, parts[1]
}

var errFormat = errors.New("the state of the route's rules is not in a format that this Sluice reads; run the version that wrote it")

// cacheBytes is the size of one generation of an engine's cache.
const cacheBytes = 6 << 20

// save writes all that has changed to the journal, and turns the cache over if it is full.
func (e *Engine) save() {
	for _, n := range e.dirty {
		n.save()
	}
	clear(e.dirty)
	e.dirty = e.dirty[:0]
	for _, m := range e.memories {
		// Every Held entry has a steady timer. With none left, damage has taken the entries.
		if len(m.counts.held) > 0 && m.steady.head() == Never {
			clear(m.counts.held)
			m.changed = true
		}
		if m.changed {
			e.journal.put(countKey(e.history.Lineage, m.step.Memory), m.counts.append(nil))
		}
		m.changed = false
		if e.cached >= cacheBytes {
			m.recent, m.older = map[string]*entry{}, m.recent
		}
	}
	if e.cached >= cacheBytes {
		e.cached = 0
	}
	value := binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(nil, e.now), e.skew), e.byArrival)
	e.journal.put(clockKey(e.history.Lineage), binary.AppendUvarint(value, e.serial))
}

func (e *Engine) saveFeed(f *feed) {
	var value []byte
	for _, site := range f.via {
		value = message.AppendField(value, site)
	}
	e.journal.put(feedPrefix(e.history.Lineage)+string(f.Append(nil)), value)
}

// load reads what an engine keeps in memory. It reports whether the route has had an engine before.
func (e *Engine) load(b *buffer.Buffer) (found bool, err error) {
	lineage := e.history.Lineage
	value, found := e.journal.get(clockKey(lineage))
	if found {
		f := message.Fields{Rest: value}
		e.now, e.skew, e.byArrival, e.serial = f.Varint(), f.Varint(), f.Varint(), f.Uvarint()
		if f.Short {
			return true, errFormat
		}
	}
	held := 0
	for _, m := range e.memories {
		if value, ok := e.journal.get(countKey(lineage, m.step.Memory)); ok {
			m.counts, err = parseCounts(value)
			if err != nil {
				return true, err
			}
		}
		held += m.counts.allHeld()
	}
	e.holds.ranges = []originRange{{from: unknownPlaces, entries: held}}
	err = b.Scan(feedPrefix(lineage), func(key string, value []byte) error {
		name, via := message.Fields{Rest: []byte(strings.TrimPrefix(key, feedPrefix(lineage)))}, message.Fields{Rest: value}
		f := newFeed(routing.ReadFeed(&name))
		for len(via.Rest) > 0 {
			f.via = append(f.via, via.Text())
		}
		if name.Short || via.Short {
			return errFormat
		}
		e.feeds[f.Feed] = f
		e.catchUp(f) // it has passed nothing yet, so this only finds what waits for it
		return nil
	})
	return found, errors.Join(err, e.journal.err)
}

// forgetUnused deletes what only helped rules that no version has any more. What such a
// rule holds stays, for Held to report.
func forgetUnused(b *buffer.Buffer, table *routing.Table) error {
	var unused buffer.Batch
	holding := map[string]bool{}
	err := b.Scan(countPrefix, func(key string, value []byte) error {
		lineage, memory := parseKey(key, countPrefix)
		c, err := parseCounts(value)
		switch {
		case err != nil || hasMemory(table, lineage, memory):
		case len(c.held) > 0:
			holding[lineage] = true
		default:
			forgetMemory(&unused, lineage, memory)
		}
		return err
	})
	if err != nil {
		return err
	}
	err = b.ScanKeys(clockPrefix, clockPrefix, func(key string) error {
		lineage, _ := parseKey(key, clockPrefix)
		if h := table.History(lineage); h != nil && h.Staged() {
			return nil
		}
		for lane := range message.Lanes { // its stage may have run in this process, before a reload
			b.Cursor(routing.Stage(lineage), lane).Hold(0)
		}
		if !holding[lineage] {
			unused.Delete(key)
			unused.DeletePrefix(feedPrefix(lineage))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(forgetFormat1(b, table, &unused), b.Write(context.Background(), &unused))
}

func hasMemory(table *routing.Table, lineage, memory string) bool {
	h := table.History(lineage)
	return h != nil && slices.ContainsFunc(h.Versions, func(r *routing.Route) bool {
		return r.Unusable != nil || slices.ContainsFunc(r.Steps, func(s *routing.Step) bool { return s.Memory == memory })
	})
}

func forgetMemory(batch *buffer.Batch, lineage, memory string) {
	batch.Delete(countKey(lineage, memory))
	batch.DeletePrefix(dataPrefix(lineage, memory))
}

// A Holding is the delayed messages or the open windows of one rule, that name one version.
type Holding struct {
	Route, Rule string // a lineage, and the Memory of a routing.Step
	Version     uint64
	Messages    uint64
}

// Held lists what rules hold in a buffer, whether or not the config still has them.
func Held(b *buffer.Buffer) ([]Holding, error) {
	all, err := heldInFormat1(b)
	if err != nil {
		return nil, err
	}
	err = b.Scan(countPrefix, func(key string, value []byte) error {
		lineage, memory := parseKey(key, countPrefix)
		c, err := parseCounts(value)
		for _, version := range slices.Sorted(maps.Keys(c.held)) {
			all = append(all, Holding{lineage, memory, version, uint64(c.held[version])})
		}
		return err
	})
	return all, err
}

// Abandon deletes what a rule holds. Its stage must not be running.
func Abandon(ctx context.Context, b *buffer.Buffer, lineage, memory string) error {
	var batch buffer.Batch
	forgetMemory(&batch, lineage, memory)
	batch.DeletePrefix(format1Prefix(true, lineage, memory))
	return b.Write(ctx, &batch)
}
