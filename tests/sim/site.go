package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress/subscribers"
)

const (
	dataDir   = "/data"
	bufferDir = dataDir + "/buffer"
)

// A site is a machine whose supervisor starts Sluice again whenever it ends.
type site struct {
	world      *world
	name       string
	hub        bool
	dials      []*site    // the hubs of an edge or a region
	ring       *site      // the next region, where those are a ring
	link, core string     // the names of its egresses to a hub and to the core
	rng        *rand.Rand // the supervisor's
	syncTime   time.Duration
	confirms   []string     // what an edge's config may say; empty for the default
	thawsAt    atomic.Int64 // by the history's clock
	skew       atomic.Int64 // of its wall clock
	serving    atomic.Pointer[process]
	ledger     ledger        // of an edge
	snapshot   *simdisk.Disk // the director's
	takenAt    time.Duration

	mu       sync.Mutex // guards the rest; taken under the disk's lock
	disk     *simdisk.Disk
	disks    int // how many it has lost
	settings settings
	latest   *process // it may still be starting, or have ended
	traps    []trap
}

func newSite(w *world, name string, hub bool) *site {
	s := &site{world: w, name: name, hub: hub, link: "central", core: "core", rng: w.fork(), disk: simdisk.New(w.rng.Uint64())}
	s.syncTime = pick(w.rng, time.Millisecond, 10*time.Millisecond, 60*time.Millisecond)
	s.settings = settings{fixed: s.drawFixed(w.rng)}
	return s
}

func (s *site) address() string       { return s.name + ":1" }
func (s *site) tenantAddress() string { return s.name + ":2" }

func (s *site) isRegion() bool { return slices.Contains(s.world.regions, s) }

func (s *site) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// awaitThaw holds a frozen hub's requests to the core.
func (s *site) awaitThaw() { time.Sleep(time.Duration(s.thawsAt.Load()) - s.world.now()) }

func (s *site) supervise() {
	w := s.world
	for w.ctx.Err() == nil {
		p := &process{site: s}
		p.alive, p.die = context.WithCancel(context.Background())
		p.wanted, p.terminate = context.WithCancel(w.ctx)
		s.set(func() { s.latest, p.storage, p.disk, p.fixed = p, s.disk, s.disks, s.settings.fixed })
		p.storage.Inject(p.spring)
		w.running.Go(p.run)
		<-p.alive.Done()
		s.serving.Store(nil)

		// A machine with no power resets no connection until it is back.
		if !p.unpowered.Load() {
			w.network.hangUp(p)
		}
		sleep(w.ctx, 10*time.Millisecond+upTo(s.rng, pick(s.rng, 100*time.Millisecond, 3*time.Second)))
		w.network.hangUp(p)
	}
}

// waiting says what the site has yet to pass on.
func (s *site) waiting() (what []string) {
	p := s.serving.Load()
	if p == nil {
		return []string{s.name + " is down"}
	}
	now := p.gateway.Load().Status()
	for name, e := range now.Egress {
		if e.Backlog > 0 || e.Dead > 0 || e.Kept > 0 {
			what = append(what, fmt.Sprintf("%s, egress %s: %+v", s.name, name, e))
		}
	}
	if now.Subscribers.Queued+now.Subscribers.InFlight > 0 {
		what = append(what, fmt.Sprintf("%s, subscribers: %+v", s.name, now.Subscribers))
	}
	if !now.Ready {
		what = append(what, s.name+" is not ready: "+now.NotReady)
	}
	files, _ := p.storage.Mount().List(bufferDir) // a new mount cannot fail
	segments := map[string]int{}
	for file := range files {
		log, _, _ := strings.Cut(file, "-")
		segments[log]++
		if segments[log] == 2 && log != "store" {
			what = append(what, fmt.Sprintf("%s has not freed its %s lane: %v", s.name, log, files))
		}
	}
	return what
}

// retryDeadLetters does what an operator would.
func (s *site) retryDeadLetters() {
	p, h := s.serving.Load(), s.world.history
	if p == nil || p.buffer.Load().Stats().DiskFull {
		return
	}
	g := p.gateway.Load()
	if meter := g.Egress(meterEgress); meter != nil {
		_, _ = meter.Retry(s.world.ctx, 0)
	}
	for _, name := range []string{s.core, "sites", s.link, subscribers.Name} {
		loop := g.Egress(name)
		if loop == nil {
			continue
		}
		letters, _ := loop.Dead(0, 1000) // an error means that the process has died
		var numbers []uint64
		for _, letter := range letters {
			if string(unwrap(letter.Message.Payload)) == "none" && letter.Message.Retry != 0 { // A retry spares what a rule drops.
				h.record(s.name+" drops an item", func() { h.itemDropped = true })
				_, _ = loop.Drop(s.world.ctx, letter.Number)
				continue
			}
			n, _ := parseName(letter.Message.Payload)
			h.record(fmt.Sprintf("%s retries %v, dead of: %s", s.name, n, letter.Reason), func() { h.retried[n] = true })
			numbers = append(numbers, letter.Number)
			if m := h.lookUp(letter.Message.Payload); m == nil || !m.poison {
				h.violatef("%s made a dead letter of %v: %s", s.name, n, letter.Reason)
			}
		}
		if len(numbers) > 0 {
			_, _ = loop.Retry(s.world.ctx, 0, numbers...)
		}
	}
}

// A slowFS takes time over a commit's sync, so that much can happen between the
// write and the sync's end.
type slowFS struct {
	buffer.FS
	syncTime time.Duration
}

type slowFile struct {
	buffer.File
	syncTime time.Duration
}

func (fs slowFS) Open(path string, flag int) (buffer.File, error) {
	f, err := fs.FS.Open(path, flag)
	if err != nil || !strings.HasSuffix(path, ".seg") {
		return f, err
	}
	return slowFile{f, fs.syncTime}, nil
}

func (f slowFile) Sync() error {
	time.Sleep(f.syncTime)
	return f.File.Sync()
}
