// Package txlogtest is a transactional log in memory that fences and compacts as Kafka does.
package txlogtest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"sluice/egress"
	"sluice/egress/txlog"
)

// ErrFenced is the error of a producer whose id has been started again.
var ErrFenced = errors.New("the producer is fenced")

// A Log is one partition and its transaction coordinator. The zero value is ready, and is
// safe for concurrent use.
type Log struct {
	// Batch is the most records in one Read. It is 100 if zero.
	Batch int

	mu      sync.Mutex
	records []txlog.Record
	end     int64
	writers map[string]*writer
}

type writer struct {
	producer int64
	epoch    int
	open     bool
}

// A Producer is one epoch of a transactional id.
type Producer struct {
	log   *Log
	name  string
	epoch int
}

// Start fences the id's earlier producers, aborts what they left open, and returns a new one.
func (l *Log) Start(name string) *Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writers == nil {
		l.writers = map[string]*writer{}
	}
	w := l.writers[name]
	if w == nil {
		w = &writer{producer: int64(len(l.writers))}
		l.writers[name] = w
	}
	l.mark(w, txlog.Abort)
	w.epoch++
	return &Producer{l, name, w.epoch}
}

func (l *Log) append(r txlog.Record) int64 {
	r.Offset = l.end
	l.records, l.end = append(l.records, r), l.end+1
	return r.Offset
}

func (l *Log) mark(w *writer, how txlog.Kind) {
	if w.open {
		l.append(txlog.Record{Producer: w.producer, Kind: how})
	}
	w.open = false
}

// Write appends to the producer's transaction.
func (p *Producer) Write(swaps []egress.Swap) (offsets []int64, err error) {
	l := p.log
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.writers[p.name]
	if w.epoch != p.epoch {
		return nil, ErrFenced
	}
	w.open = true
	for _, swap := range swaps {
		offsets = append(offsets, l.append(txlog.Record{Producer: w.producer, Kind: txlog.Transactional, Key: swap.Key, Value: swap.New, Writer: p.name}))
	}
	return offsets, nil
}

// Commit ends the transaction, and if it counts, calls effect before any other can end.
func (p *Producer) Commit(effect func()) error {
	l := p.log
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.writers[p.name]
	if w.epoch != p.epoch {
		return ErrFenced
	}
	l.mark(w, txlog.Commit)
	effect()
	return nil
}

// Bounds is that of a txlog.Log.
func (l *Log) Bounds(context.Context) (start, end int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return 0, l.end, nil
}

// Read is that of a txlog.Log.
func (l *Log) Read(_ context.Context, from int64) ([]txlog.Record, int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, _ := slices.BinarySearchFunc(l.records, from, func(r txlog.Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	end := i + cmp.Or(l.Batch, 100)
	if end >= len(l.records) {
		return slices.Clone(l.records[i:]), l.end, nil
	}
	return slices.Clone(l.records[i:end]), l.records[end].Offset, nil
}

// Compact removes the records that were aborted, or that a committed one has replaced.
func (l *Log) Compact() {
	l.mu.Lock()
	defer l.mu.Unlock()
	outcomes, replaced := map[int64]txlog.Kind{}, map[string]bool{}
	var kept []txlog.Record
	for _, r := range slices.Backward(l.records) {
		outcome, ended := outcomes[r.Producer]
		switch {
		case r.Kind != txlog.Transactional:
			outcomes[r.Producer] = r.Kind
		case !ended:
		case outcome == txlog.Abort || replaced[r.Key]:
			continue
		default:
			replaced[r.Key] = true
		}
		kept = append(kept, r)
	}
	slices.Reverse(kept)
	l.records = kept
}
