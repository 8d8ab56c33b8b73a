package txlog_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/egress"
	"sluice/egress/txlog"
	"sluice/egress/txlog/txlogtest"
)

// A client reaches the log over a line on which each request may stall or fail.
type client struct {
	log      *txlogtest.Log
	producer *txlogtest.Producer
	trouble  func() error
	effect   func()
	read     int
}

func (c *client) Bounds(ctx context.Context) (int64, int64, error) { return c.log.Bounds(ctx) }

func (c *client) Read(ctx context.Context, from int64) ([]txlog.Record, int64, error) {
	records, next, _ := c.log.Read(ctx, from)
	c.read += len(records)
	return records, next, c.trouble()
}

func (c *client) Write(_ context.Context, swaps []egress.Swap) ([]int64, error) {
	if err := c.trouble(); err != nil {
		return nil, err
	}
	return c.producer.Write(swaps)
}

func (c *client) Fence(_ context.Context, writer string) error {
	err := c.trouble()
	c.log.Start(writer)
	return err
}

func (c *client) Commit(context.Context) error {
	if err := c.trouble(); err != nil {
		return err
	}
	return errors.Join(c.producer.Commit(c.effect), c.trouble())
}

var errLine = errors.New("the line broke")

// Writers that freeze, fail and restart each raise counters. No value may be committed twice.
func TestOfTwoWritersThatReadOneValueOnlyOneCommits(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			log, counts := &txlogtest.Log{Batch: 3}, map[string]int{}
			var writers sync.WaitGroup
			for w := range uint64(3) {
				rng, view := rand.New(rand.NewPCG(seed, w)), new(txlog.View)
				c := &client{log: log, trouble: func() error {
					time.Sleep([]time.Duration{time.Millisecond, 10 * time.Millisecond, 5 * time.Second}[rng.IntN(21)/10])
					if rng.IntN(30) == 0 {
						log.Compact()
						return errLine
					}
					return nil
				}}
				raise := func() error {
					var swaps []egress.Swap
					for _, k := range rng.Perm(4)[:2] {
						r, _, err := view.Get(t.Context(), c, fmt.Sprint(k))
						if err != nil {
							return err
						}
						n, _ := strconv.Atoi(string(r.Value))
						swaps = append(swaps, egress.Swap{Key: fmt.Sprint(k), Old: r.Value, New: fmt.Append(nil, n+1)})
					}
					c.effect = func() {
						for _, swap := range swaps {
							counts[swap.Key]++
							if string(swap.New) != fmt.Sprint(counts[swap.Key]) {
								t.Errorf("seed %d: commit %d of key %s wrote %s", seed, counts[swap.Key], swap.Key, swap.New)
							}
						}
					}
					return view.Commit(t.Context(), c, swaps, 2*time.Second)
				}
				writers.Go(func() {
					for done := 0; done < 20; {
						if rng.IntN(3) == 0 {
							*view = txlog.View{}
						}
						c.producer = log.Start(fmt.Sprint("writer", w))
						for err := view.Sync(t.Context(), c); err == nil && done < 20; {
							err = raise()
							if err == nil {
								done++
							}
						}
					}
				})
			}
			writers.Wait()
		})
	}
}

func TestAWriterReadsBackOnlyWhenAnotherHasWritten(t *testing.T) {
	log := new(txlogtest.Log)
	c := &client{log: log, producer: log.Start("own"), trouble: func() error { return nil }, effect: func() {}}
	var view txlog.View
	if err := view.Sync(t.Context(), c); err != nil {
		t.Fatal(err)
	}
	var held []byte
	swap := func(next string) (read int, err error) {
		before := c.read
		err = view.Commit(t.Context(), c, []egress.Swap{{Key: "key", Old: held, New: []byte(next)}}, 0)
		if err == nil {
			held = []byte(next)
		}
		return c.read - before, err
	}
	for i, next := range []string{"1", "2", "3"} {
		if read, err := swap(next); err != nil || i > 0 && read > 0 {
			t.Fatalf("commit %s read %d records: %v", next, read, err)
		}
	}

	// Once its own marker has been read, a gap of one offset is another writer's record.
	if err := view.Sync(t.Context(), c); err != nil {
		t.Fatal(err)
	}
	rival := log.Start("rival")
	if _, err := rival.Write([]egress.Swap{{Key: "key", New: []byte("rival's")}}); err != nil {
		t.Fatal(err)
	}
	if _, err := swap("4"); err != nil {
		t.Fatal(err)
	}
	if rival.Commit(func() {}) == nil {
		t.Error("an earlier transaction on the same key was left open")
	}
}

func TestASearchKeepsItsProgressAndPassesOpenTransactions(t *testing.T) {
	log := new(txlogtest.Log)
	write := func(writer, key, value string, n int) *txlogtest.Producer {
		p := log.Start(writer)
		for range n {
			if _, err := p.Write([]egress.Swap{{Key: key, New: []byte(value)}}); err != nil {
				t.Fatal(err)
			}
		}
		return p
	}
	write("stuck", "other", "open", 1)
	_ = write("a", "key", "committed", 3000).Commit(func() {})
	write("a", "key", "aborted", 3000)
	_ = write("a", "other", "filler", 30_000).Commit(func() {})
	write("a", "key", "open", 1)

	requests := 0
	c := &client{log: log, trouble: func() error {
		requests++
		if requests%10 == 0 {
			return errLine
		}
		return nil
	}}
	var view txlog.View
	for range 100 {
		if view.Sync(t.Context(), c) != nil {
			continue
		}
		if r, _, err := view.Get(t.Context(), c, "key"); err == nil {
			if string(r.Value) != "committed" || c.read > 45_000 {
				t.Errorf("found %q after reading %d records", r.Value, c.read)
			}
			return
		}
	}
	t.Error("the search never ended")
}
