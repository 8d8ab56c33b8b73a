// Handshakes are much of a seed's cost.
//go:debug tlsmlkem=0

package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/egress/txlog"
	"sluice/tls"
	"sluice/tls/tlstest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 300, "how many seeds to run")
	chains    = flag.Bool("chains", false, "run only those of the seeds that have regions")
	keepGoing = flag.Bool("keep-going", false, "print one line for each seed that fails, and go on")
)

func issue(t *testing.T) map[string]*tls.Config {
	certificates := map[string]*tls.Config{}
	synctest.Test(t, func(*testing.T) { // they must be valid on the bubbles' clock
		ca := tlstest.New(t)
		for _, name := range siteNames {
			certificates[name] = ca.IssueFor(name, []string{name}, time.Now().Add(day))
		}
	})
	return certificates
}

// The same seeds pass with the steps in order, as part of the test below.
func TestSwappingAnyTwoStepsOfATakeoverBreaksThePromise(t *testing.T) {
	if testing.Short() {
		t.Skip("it checks the checker, which the race detector cannot help with")
	}
	certificates := issue(t)
	broken := func(found string) bool {
		return strings.HasPrefix(found, "core: ") && (strings.Contains(found, "repeated") || strings.Contains(found, "is lost"))
	}
	for i, first := range txlog.StepNames {
		for j := i + 1; j < len(txlog.StepNames); j++ {
			t.Run(first+" and "+txlog.StepNames[j], func(t *testing.T) {
				t.Parallel()
				for seed := uint64(takeoverEvery); seed <= 300*takeoverEvery; seed += takeoverEvery {
					var found []string
					synctest.Test(t, func(*testing.T) { _, found = simulate(seed, certificates, [2]int{i, j}) })
					if at := slices.IndexFunc(found, broken); at >= 0 {
						t.Logf("seed %d: %s", seed, found[at])
						return
					}
				}
				t.Error("no seed lost or repeated a message")
			})
		}
	}
}

func TestWhatIsAcknowledgedArrives(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	if testing.Short() {
		*seeds = min(*seeds, 20)
	}
	certificates := issue(t)
	var mu sync.Mutex
	var next atomic.Uint64
	next.Store(*firstSeed)
	tally, workers := map[string]int{}, uint64(runtime.GOMAXPROCS(0))
	t.Run("seeds", func(all *testing.T) {
		for worker := range workers {
			all.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
				t.Parallel()
				for seed := next.Add(1) - 1; seed < *firstSeed+*seeds && (*keepGoing || !all.Failed()); seed = next.Add(1) - 1 {
					if *chains && !isChain(seed) {
						continue
					}
					h := runSeed(t, seed, certificates)
					mu.Lock()
					for fault, n := range h.tally {
						tally[fault] += n
					}
					tally["(messages)"] += len(h.sent)
					mu.Unlock()
				}
			})
		}
	})
	for _, fault := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%9d %s", tally[fault], fault)
	}
	if *seeds >= 300 && !*chains && !t.Failed() {
		for _, fault := range []string{
			"power cut", "power cut during recovery", "kill", "failed write or sync", "full disk", "flipped bit", "clock step",
			"changed config", "reload", "reopened buffer", "blank disk", "restored snapshot", "blank disk at a hub", "restored snapshot at a hub",
			string(lineCut), string(lineSilent), string(lineOneWay), string(lineSlow), string(coreDown), string(coreFlaky), string(coreMissing),
			frozenHub, cutOffHub, chased, fencing, leftRegion,
		} {
			if tally[fault] == 0 {
				t.Errorf("no seed had the fault %q", fault)
			}
		}
	}
}

func runSeed(t *testing.T, seed uint64, certificates map[string]*tls.Config) (h *history) {
	h = newHistory()
	var found []string
	// A bubble's clock stops while a goroutine waits for a mutex, so a lock that is held
	// across a wait hangs the run.
	defer time.AfterFunc(3*time.Minute, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs; look below for goroutines that are not durably blocked", seed))
	}).Stop()
	defer func() {
		if leak := recover(); leak != nil {
			stacks := make([]byte, 1<<20)
			found = append(found, fmt.Sprint(leak), string(stacks[:runtime.Stack(stacks, true)]))
		}
		switch {
		case len(found) == 0:
		case *keepGoing:
			t.Errorf("seed %d: %s", seed, found[0])
		default:
			t.Errorf("the history of seed %d:\n%s\n\nseed %d broke the promise:\n%s\n\nTo run it again:\n"+
				"go test ./tests/sim -run Acknowledged -seed %d -seeds 1 -count 100 -failfast",
				seed, strings.Join(h.lines, "\n"), seed, strings.Join(found[:min(len(found), 20)], "\n"), seed)
		}
	}()
	synctest.Test(t, func(*testing.T) { h, found = simulate(seed, certificates, [2]int{}) })
	return h
}
