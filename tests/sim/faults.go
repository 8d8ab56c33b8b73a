package sim

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/gateway/link/edge"
)

const day = 24 * time.Hour

// faults are all that the director can do to a site. One that is listed twice is
// twice as likely.
var faults = []func(*world, *site){
	(*world).cutPower, (*world).cutPower, (*world).cutPower, (*world).kill, (*world).failDisk, (*world).restart, (*world).reload,
	(*world).fillDisk, (*world).flipBit, (*world).loseDisk, (*world).stepClock,
	(*world).breakLine, (*world).breakLine, (*world).breakCore, (*world).breakCore,
	(*world).freezeHub, (*world).cutOffHub, (*world).chase,
	func(w *world, s *site) { w.mending.Go(s.retryDeadLetters) },
}

// takeoverFaults leave several hubs with the same messages.
var takeoverFaults = []func(*world, *site){(*world).freezeHub, (*world).cutOffHub, (*world).chase, (*world).chase, (*world).chase}

// chainFaults are added wherever there are regions.
var chainFaults = []func(*world, *site){(*world).leaveRegion, (*world).leaveRegion, (*world).breakCore}

// These are counted with the faults.
const (
	frozenHub  = "frozen hub"
	cutOffHub  = "hub cut off from the core"
	chased     = "edge chased from hub to hub"
	leftRegion = "edge driven from its region"
	fencing    = "hub fenced by another"
)

// storm strikes until the traffic ends, and then mends everything. Each seed draws
// from only some of the faults, so that those meet each other often.
func (w *world) storm() {
	chosen := make([]func(*world, *site), 3+w.rng.IntN(6))
	for i := range chosen {
		chosen[i] = pick(w.rng, faults...)
	}
	if w.takeovers {
		chosen = takeoverFaults
	} else if w.cleanStops {
		chosen = []func(*world, *site){func(w *world, s *site) { w.restart(w.hubOf(s)) }}
	}
	if len(w.regions) > 0 {
		chosen = slices.Concat(chosen, chainFaults)
	}
	if w.heavy {
		w.core.set(func() { w.core.fault = coreDown })
	}
	for time.Now().Before(w.calmAt) {
		time.Sleep(upTo(w.rng, pick(w.rng, 300*time.Millisecond, 4*time.Second, 6*time.Second)))
		synctest.Wait()
		s := pick(w.rng, w.sites()...)
		pick(w.rng, chosen...)(w, s)
		if p := s.process(); s.snapshot == nil && !p.dead() && w.oneIn(2) {
			s.snapshot, s.takenAt = p.storage.Snapshot(), w.now()
		}
	}
	for _, s := range w.sites() {
		s.set(func() { s.traps = nil })
	}
	w.mending.Wait()
	w.core.set(func() { w.core.fault, w.core.lenient = coreUp, true })
	w.notef("the faults have stopped")
}

// mendLater ends a fault within seconds.
func (w *world) mendLater(mend func()) {
	after := upTo(w.rng, 6*time.Second)
	w.mending.Go(func() {
		time.Sleep(after)
		mend()
	})
}

// A trap is a fault that waits for a number of calls to a disk. Traps spring in
// turn, so one that follows a crash closely strikes during recovery.
type trap struct {
	fault simdisk.Fault
	op    string // the only call that counts, if not empty
	calls int
}

func (w *world) lay(s *site, fault simdisk.Fault, op string) {
	traps := []trap{{fault, op, w.rng.IntN(12)}}
	for w.oneIn(3) {
		traps = append(traps, trap{pick(w.rng, simdisk.PowerCut, simdisk.PowerCut, simdisk.Kill), "", w.rng.IntN(20)})
	}
	s.set(func() { s.traps = append(s.traps, traps...) })
}

// spring is asked before each call that changes the process's disk.
func (p *process) spring(op, path string) (fault simdisk.Fault) {
	s, w := p.site, p.site.world
	s.set(func() {
		if len(s.traps) == 0 || s.traps[0].op != "" && s.traps[0].op != op {
			return
		}
		s.traps[0].calls--
		if s.traps[0].calls < 0 {
			fault, s.traps = s.traps[0].fault, s.traps[1:]
		}
	})
	if fault == simdisk.None {
		return fault
	}
	what := map[simdisk.Fault]string{simdisk.PowerCut: "power cut", simdisk.Kill: "kill", simdisk.IOError: "failed write or sync"}[fault]
	if s.serving.Load() != p {
		what += " during recovery"
	}
	w.struck(what, s.name+", at "+op+" of "+path)
	if fault == simdisk.IOError {
		return fault // the gateway opens its buffer again, with the page cache as it is
	}
	p.unpowered.Store(fault == simdisk.PowerCut)
	p.die()
	return fault
}

func (s *site) process() (p *process) {
	s.set(func() { p = s.latest })
	return p
}

func (w *world) cutPower(s *site) {
	if !w.oneIn(4) {
		w.lay(s, simdisk.PowerCut, pick(w.rng, "", "sync"))
		return
	}
	victims := []*site{s}
	if w.oneIn(3) {
		victims = w.sites()
	}
	for _, s := range victims {
		w.struck("power cut", s.name)
		s.process().cutPower()
	}
}

func (w *world) kill(s *site) { w.lay(s, simdisk.Kill, "") }

func (w *world) failDisk(s *site) { w.lay(s, simdisk.IOError, pick(w.rng, "", "sync", "sync")) }

// restart stops a site cleanly, and its supervisor starts it on another config.
func (w *world) restart(s *site) {
	next := settings{s.drawFixed(w.rng), s.drawReloadable(w.rng)}
	s.set(func() { s.settings = next })
	w.struck("changed config", s.name)
	s.process().terminate()
}

func (w *world) reload(s *site) {
	next := s.drawReloadable(w.rng)
	s.set(func() { s.settings.reloadable = next })
	p := s.serving.Load()
	if p == nil {
		return
	}
	w.struck("reload", s.name)
	w.mending.Go(func() {
		g := p.gateway.Load()
		if _, err := g.Reload(); err != nil && p.wanted.Err() == nil && g.NotReady() == "" {
			w.violatef("%s refused a reload: %v", s.name, err)
		}
	})
}

func (w *world) fillDisk(s *site) {
	disk := s.process().storage
	disk.SetCapacity(disk.Used() + w.rng.Int64N(8<<10))
	w.struck("full disk", s.name)
	w.mendLater(func() { disk.SetCapacity(1 << 30) })
}

func (w *world) stepClock(s *site) {
	step := pick(w.rng, time.Hour, 10*day, 3650*day, -time.Hour, -10*day, -3650*day)
	s.skew.Store(int64(step))
	w.struck("clock step", fmt.Sprint(s.name, " is out by ", step))
}

func (w *world) breakLine(s *site) {
	r := route{"devices", s.address()}
	if s.hub {
		r.from = pick(w.rng, w.dialling(s)...).name
	}
	fault := pick(w.rng, lineCut, lineSilent, lineOneWay, lineSlow)
	w.struck(string(fault), r.from+" to "+r.to)
	w.network.set(r, fault)
	w.mendLater(func() { w.network.set(r, lineUp) })
}

func (w *world) breakCore(*site) {
	fault := pick(w.rng, coreDown, coreFlaky, coreMissing, coreMissing)
	w.struck(string(fault), "core")
	w.core.set(func() { w.core.fault = fault })
	w.core.log.Compact()
	w.mendLater(func() { w.core.set(func() { w.core.fault = coreUp }) })
}

// hubOf returns a site if it is the last hub, or else the hub or region that it uses, or else any.
func (w *world) hubOf(s *site) *site {
	if s.hub && !s.isRegion() {
		return s
	}
	hubs := w.dialled(s)
	if p := s.serving.Load(); p != nil {
		link, _ := p.gateway.Load().Status().Egress[s.link].Details.(edge.Status)
		if i := slices.IndexFunc(hubs, func(hub *site) bool { return hub.name == link.Hub }); i >= 0 {
			return hubs[i]
		}
	}
	return pick(w.rng, hubs...)
}

func (w *world) setLines(hub *site, fault lineFault) {
	for _, from := range w.dialling(hub) {
		w.network.set(route{from.name, hub.address()}, fault)
	}
}

// freezeHub stops a hub's requests to the core wherever they are, for long enough that
// its edges may leave it, and the next hub too.
func (w *world) freezeHub(s *site) {
	hub, length := w.hubOf(s), upTo(w.rng, 20*time.Second)
	w.struck(frozenHub, fmt.Sprint(hub.name, " for ", length))
	hub.thawsAt.Store(int64(w.now() + length))
	w.setLines(hub, pick(w.rng, lineSilent, lineCut))
	w.mending.Go(func() {
		time.Sleep(length)
		w.setLines(hub, lineUp)
	})
}

func (w *world) cutOffHub(s *site) {
	hub := w.hubOf(s)
	w.struck(cutOffHub, hub.name)
	w.core.set(func() { w.core.cutOff[hub] = true })
	w.mendLater(func() { w.core.set(func() { w.core.cutOff[hub] = false }) })
}

// chase holds every hub's requests to the core while the edges are driven to each hub or region
// in turn, so that all of them then race with the same backlog.
func (w *world) chase(s *site) {
	const stay = 1500 * time.Millisecond
	w.struck(chased, s.name)
	hubs := w.dialled(s)
	for _, hub := range w.hubs {
		hub.thawsAt.Store(int64(w.now() + stay*time.Duration(len(hubs))))
	}
	for _, only := range hubs {
		for _, hub := range hubs {
			if hub != only {
				w.setLines(hub, lineCut)
			}
		}
		time.Sleep(stay)
		for _, hub := range hubs {
			w.setLines(hub, lineUp)
		}
	}
}

// leaveRegion drives a site from its region while the hub beyond that is frozen, so that the
// other region's messages may reach the core first.
func (w *world) leaveRegion(*site) {
	region, length := w.hubOf(pick(w.rng, w.edges...)), upTo(w.rng, 12*time.Second)
	if next := w.hubOf(region); next.isRegion() && w.oneIn(2) {
		region = next
	}
	last := region
	for last.isRegion() {
		last = w.hubOf(last)
	}
	w.struck(leftRegion, fmt.Sprint(region.name, " for ", length))
	last.thawsAt.Store(int64(w.now() + length))
	time.Sleep(upTo(w.rng, time.Second))
	w.setLines(region, lineCut)
	w.mendLater(func() { w.setLines(region, lineUp) })
}

// loseDisk restores a site's snapshot or, with none, puts in a blank disk.
func (w *world) loseDisk(s *site) {
	p, lost := s.process(), lostDisk{site: s.name, hub: s.hub, at: w.now()}
	next, what := simdisk.New(w.rng.Uint64()), "blank disk"
	if p.dead() {
		return
	} else if s.snapshot != nil {
		next, what, lost.since, lost.snapshot = s.snapshot, "restored snapshot", s.takenAt, true
		next.SetCapacity(1 << 30)
	}
	if s.hub {
		what += " at a hub"
	}
	w.struck(what, s.name)
	s.set(func() { lost.disk, s.disk, s.disks, s.snapshot = s.disks, next, s.disks+1, nil })
	w.record(fmt.Sprint(s.name, " has lost what it stored since ", lost.since), func() {
		w.lostDisks = append(w.lostDisks, lost)
		for _, m := range w.sent {
			if m.will && m.edge == s.name && lost.snapshot && m.at <= lost.since {
				m.copies++ // the snapshot may have it as still to be published
			}
		}
	})
	p.cutPower()
}

// flipBit damages one copy of a segment's header, or one message in a lane, so that
// the checker knows just what may be lost.
func (w *world) flipBit(s *site) {
	p := s.serving.Load()
	if p == nil {
		return
	}
	fs := p.storage.Mount()
	sizes, _ := fs.List(bufferDir)
	segments := slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(name string) bool { return !strings.HasSuffix(name, ".seg") })
	if len(segments) == 0 {
		return
	}
	segment := pick(w.rng, segments...)
	file, err := fs.Open(path.Join(bufferDir, segment), os.O_RDONLY)
	if err != nil {
		return
	}
	data := make([]byte, sizes[segment])
	_, _ = file.ReadAt(data, 0) // a short read leaves zeros, which hold no message
	at, bit := w.rng.IntN(100), byte(1)<<w.rng.IntN(8)
	var victim *sent
	if !strings.HasPrefix(segment, "store") {
		// The last messages are the likeliest to be waiting still.
		for end, skip := len(data), w.rng.IntN(4); end > 0 && skip >= 0; {
			end = bytes.LastIndex(data[:end], []byte("<"))
			if end >= 0 && w.lookUp(data[end:]) != nil {
				victim, at, skip = w.lookUp(data[end:]), end+8-w.rng.IntN(60), skip-1 // a frame has 60 bytes before its payload
			}
		}
	}

	// Damage to the last commit is taken for a tear, so there must be one after it.
	var later buffer.Batch
	later.Put("sim/later", nil)
	ctx, cancel := context.WithTimeout(p.alive, time.Second)
	defer cancel()
	err = p.buffer.Load().Write(ctx, &later)
	synctest.Wait()
	sizes, _ = fs.List(bufferDir)
	if err != nil || sizes[segment] <= int64(at) {
		return
	}
	// A segment in a spare's file ends in stale messages, which later ones replace.
	now := make([]byte, min(at+100, len(data)))
	if _, _ = file.ReadAt(now, 0); victim != nil && !bytes.Equal(now[at:], data[at:len(now)]) {
		return
	}
	w.struck("flipped bit", fmt.Sprint(s.name, ", byte ", at, " of ", segment))
	p.storage.Edit(path.Join(bufferDir, segment), func(data []byte) { data[at] ^= bit })
	if victim != nil {
		w.record(victim.String()+" is damaged", func() { w.flipped[victim.name] = append(w.flipped[victim.name], s.name) })
	}
}
