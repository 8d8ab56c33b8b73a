// Package sim runs edges, regions and hubs on disks, lines and clocks that fail, and checks
// that what was acknowledged arrived as docs/guarantees.md says.
//
// Each site is the real gateway, started from a config file.
// Time is testing/synctest's, so a run must be made in a bubble. A seed fixes the
// topology, the traffic and the faults, but not the order in which goroutines run.
//
//	traffic.go, client.go   devices, batches, commands and subscribers
//	rules.go                a meter whose readings are added up and delayed
//	faults.go               what goes wrong, and when
//	site.go, process.go     one machine, and one run of Sluice on it
//	settings.go             what its config says
//	network.go              the lines
//	core.go, producer.go    the log that hubs deliver to, and their transactions
//	hook.go                 a second receiver, which keeps no cursor
//	history.go, check.go    what happened, and the verdict on it
//
// To try a new kind of rule, add its route in settings.go, and give check.go a sink
// that says which messages are due there.
package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"sluice/tls"
)

const (
	stormLength = 10 * time.Second // traffic and faults go on for this long
	drainLimit  = 15 * time.Minute // an edge takes up to 5 minutes to go back to its first hub
)

// siteNames are those that need a certificate.
var siteNames = []string{"edge0", "edge1", "edge2", "hub0", "hub1", "hub2", "region0", "region1", "region2", "region3"}

// A world is one run. Its fields do not change once the sites have started.
type world struct {
	*history
	rng          *rand.Rand // the director's; others take their own from it
	certificates map[string]*tls.Config
	network      *network
	core         *core
	edges, hubs  []*site
	regions      []*site // in a chain: the sites between those
	shape        shape
	ruling       []*site   // the hubs or the regions: those that have the stage and the hook
	hubStage     bool      // what hubs send to the core goes through a stage
	hubQueue     bool      // only the alarms do, and other messages wait their turn behind them
	split        splitting // which needs no allowance
	hook         *sink     // nil if the hubs deliver only to the core
	cleanStops   bool      // the only fault is that a hub is restarted
	takeovers    bool      // the only faults are those that make hubs compete for a site
	heavy        bool      // there is enough bulk to fill a buffer

	ctx     context.Context // ends the run
	running sync.WaitGroup  // every goroutine
	sending sync.WaitGroup  // publishers that have more to send, or to hear of
	mending sync.WaitGroup  // faults that have yet to end
	calmAt  time.Time
}

// newWorld returns one with no sites. end stops all that has been started in it.
func newWorld(seed uint64, certificates map[string]*tls.Config) (w *world, end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	w = &world{history: newHistory(), rng: rand.New(rand.NewPCG(seed, 0)), certificates: certificates, ctx: ctx}
	w.network, w.core = newNetwork(w.fork()), newCore(w.history, w.fork())
	return w, func() {
		cancel()
		w.running.Wait()
		time.Sleep(time.Minute) // whatever outlasts this has leaked, and fails the bubble
	}
}

// simulate runs a seed, and returns its history and what is wrong with that. Its hubs swap
// two steps of each commit, unless those are the same.
func simulate(seed uint64, certificates map[string]*tls.Config, swapped [2]int) (*history, []string) {
	w, end := newWorld(seed, certificates)
	w.core.swapped, w.takeovers = swapped, isTakeover(seed)
	hubs := 3
	switch {
	case isChain(seed):
		w.takeovers, hubs = w.oneIn(3), pick(w.rng, 1, 2, 2, 2)
		w.heavy, w.hubStage = !w.takeovers && w.oneIn(8), !w.takeovers && w.oneIn(10)
		w.shape = pick(w.rng, oneTier, oneTier, twoTiers, twoTiers, uneven, inRing)
		for i := range map[shape]int{oneTier: 2, twoTiers: 4, uneven: 3, inRing: 3}[w.shape] {
			w.regions = append(w.regions, newSite(w, fmt.Sprint("region", i), true))
		}
		if w.oneIn(4) {
			w.hook = w.newSink("hook", "")
			w.hook.atLeastOnce = true
		}
	case w.takeovers:
		w.core.latency = pick(w.rng, 80*time.Millisecond, 250*time.Millisecond)
	case w.oneIn(12):
		w.cleanStops, w.hook = true, w.newSink("hook", "")
	default:
		w.heavy, w.hubStage, hubs = w.oneIn(8), w.oneIn(5), pick(w.rng, 1, 2, 3, 3)
		if w.oneIn(4) {
			w.hook = w.newSink("hook", "")
			w.hook.atLeastOnce = true
		}
	}
	for i := range hubs {
		w.hubs = append(w.hubs, newSite(w, fmt.Sprint("hub", i), true))
	}
	w.hubQueue = !w.hubStage && !w.cleanStops && w.oneIn(4)
	if !w.hubStage && !w.hubQueue && w.oneIn(3) {
		w.drawSplitting()
	}
	if w.hubStage {
		w.staged = []string{""}
	} else if w.hubQueue {
		w.staged = []string{alarmTopics}
	}
	w.ruling = w.hubs
	if (w.shape == oneTier || w.shape == twoTiers) && w.oneIn(2) {
		w.ruling = w.regions[:2]
	}
	for i := range []int{1, 1, 1, 1, 1, 2, 2, 3}[w.rng.IntN(8)] {
		w.edges = append(w.edges, newSite(w, fmt.Sprint("edge", i), false))
	}
	w.connect()
	// A region that renames a link cannot answer for a message that its session begins inside, which other routes then send whole.
	if !w.cleanStops && w.shape != inRing && (w.shape != twoTiers || !w.idsDiffer) && w.oneIn(3) {
		w.nameApart()
	}
	w.notef("%d edges, %d regions (%s), %d hubs, heavy: %v, a stage at %s for: %q, splits: %q", len(w.edges), len(w.regions), w.shape, len(w.hubs), w.heavy, w.ruling[0].name, w.staged, w.split)
	for _, edge := range w.edges {
		edge.confirms = pick(w.rng, []string{""}, []string{""}, []string{"", "core"}, []string{"core"}, []string{"hub"}, []string{"", "hub"})
		if w.takeovers || w.cleanStops {
			edge.confirms = []string{""}
		}
		w.record(fmt.Sprintf("%s confirms by any of %q", edge.name, edge.confirms), func() {
			w.freesEarly[edge.name] = slices.Contains(edge.confirms, "hub")
		})
	}
	early := len(w.regions) > 0 && !w.takeovers && w.oneIn(6)
	for _, region := range w.regions {
		region.confirms = []string{"", "", "core"}
		if early {
			region.confirms = []string{"", "hub"}
		}
		w.record(fmt.Sprintf("%s confirms by any of %q", region.name, region.confirms), func() {
			w.regionNames = append(w.regionNames, region.name)
			for _, edge := range w.edges {
				w.freesEarly[edge.name] = w.freesEarly[edge.name] || early
			}
		})
	}
	for _, s := range w.sites() {
		s.settings.reloadable = s.drawReloadable(w.rng)
		w.running.Go(s.supervise)
	}
	w.startSubscribers()

	w.calmAt = time.Now().Add(stormLength)
	w.startPublishers()
	w.storm()
	w.drain()

	end()
	return w.history, append(w.check(), w.checkRules()...)
}

// isTakeover reports whether a seed is given over to hubs that compete for a site.
func isTakeover(seed uint64) bool { return seed%takeoverEvery == 0 }

const takeoverEvery = 5

// isChain reports whether a seed has regions between its edges and its hubs.
func isChain(seed uint64) bool { return seed%chainEvery == 3 }

const chainEvery = 2 * takeoverEvery

func (w *world) sites() []*site { return slices.Concat(w.edges, w.regions, w.hubs) }

func (w *world) fork() *rand.Rand { return rand.New(rand.NewPCG(w.rng.Uint64(), 0)) }

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// drain waits, with no more faults, until nothing is left anywhere.
func (w *world) drain() {
	sent := make(chan struct{})
	w.running.Go(func() {
		w.sending.Wait()
		close(sent)
	})
	var waiting []string
	began := time.Now()
	for time.Since(began) < drainLimit {
		time.Sleep(time.Second + time.Since(began)/8)
		waiting = nil
		select {
		case <-sent:
		default:
			waiting = append(waiting, "a publisher has not had all its acks")
		}
		for _, s := range w.sites() {
			s.retryDeadLetters()
			waiting = append(waiting, s.waiting()...)
		}
		// No status shows what is on a line, so the checker says when all has come.
		if len(waiting) == 0 && (len(w.check())+len(w.checkRules()) == 0 || w.core.swapped[0] != w.core.swapped[1]) {
			time.Sleep(2 * time.Second) // for any repeat
			return
		}
	}
	for _, what := range waiting {
		w.violatef("not drained %v after the last fault: %s", drainLimit, what)
	}
}
