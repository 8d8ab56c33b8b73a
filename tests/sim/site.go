package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/egress/subscribers"
	linkedge "sluice/gateway/link/edge"
	linkhub "sluice/gateway/link/hub"
	"sluice/ingress"
	"sluice/ingress/mqtt"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/stage"
)

const bufferDir = "/data"

// A site is a machine whose supervisor starts Sluice again whenever it ends.
type site struct {
	world    *world
	name     string
	hub      bool
	rng      *rand.Rand // the supervisor's
	syncTime time.Duration
	skew     atomic.Int64 // of its wall clock
	serving  atomic.Pointer[process]
	ledger   ledger        // of an edge
	snapshot *simdisk.Disk // the director's
	takenAt  time.Duration

	mu       sync.Mutex // guards the rest; taken under the disk's lock
	disk     *simdisk.Disk
	disks    int // how many it has lost
	settings settings
	latest   *process // it may still be starting, or have ended
	traps    []trap
	full     []spell // of its disk
}

func newSite(w *world, name string, hub bool) *site {
	s := &site{world: w, name: name, hub: hub, rng: w.fork(), disk: simdisk.New(w.rng.Uint64())}
	s.syncTime = pick(w.rng, time.Millisecond, 10*time.Millisecond, 60*time.Millisecond)
	s.settings = s.drawSettings(w.rng)
	return s
}

func (s *site) address() string { return s.name + ":1" }

func (s *site) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *site) supervise() {
	w := s.world
	for w.ctx.Err() == nil {
		p := &process{site: s, began: w.now()}
		p.alive, p.die = context.WithCancel(context.Background())
		p.wanted, p.terminate = context.WithCancel(w.ctx)
		var settings settings
		s.set(func() { s.latest, p.storage, p.disk, settings = p, s.disk, s.disks, s.settings })
		p.storage.Inject(p.spring)
		if err := p.start(settings); err != nil {
			w.notef("%s cannot start: %v", s.name, err)
			p.kill()
		} else {
			w.notef("%s has started", s.name)
			s.serving.Store(p)
		}
		w.running.Go(p.stop)
		<-p.alive.Done()
		s.serving.Store(nil)
		p.noteUnstored()

		// A machine with no power resets no connection until it is back.
		if !p.unpowered.Load() {
			w.network.hangUp(p)
		}
		sleep(w.ctx, 10*time.Millisecond+upTo(s.rng, pick(s.rng, 100*time.Millisecond, 3*time.Second)))
		w.network.hangUp(p)
	}
}

// A process is one run of Sluice, wired as package gateway wires it. Once dead, it
// cannot reach its disk, the network or the core, while its goroutines wind down.
type process struct {
	site    *site
	storage *simdisk.Disk
	disk    int // which of the site's that is
	began   time.Duration

	alive, wanted  context.Context
	die, terminate context.CancelFunc
	unpowered      atomic.Bool

	buffer  *buffer.Buffer
	broker  *broker.Broker
	devices *ingress.Input
	loops   map[string]*egress.Loop
	stages  map[string]*stage.Stage
	servers []func(context.Context)
	link    interface{ Close() error }
}

func (p *process) dead() bool { return p != nil && p.alive.Err() != nil }

func (p *process) kill() {
	if !p.dead() {
		p.storage.Kill()
		p.die()
	}
}

func (p *process) cutPower() {
	p.unpowered.Store(true)
	p.storage.PowerCut()
	p.die()
}

// Write takes the process's log.
func (p *process) Write(line []byte) (int, error) {
	h, name := p.site.world.history, p.site.name
	if _, text, _ := bytes.Cut(line, []byte(" ")); !p.dead() { // without its time
		h.record(name+" "+string(bytes.TrimSpace(text)), func() {
			h.reported[name] = h.reported[name] || bytes.Contains(line, []byte("could not be read"))
		})
	}
	return len(line), nil
}

func (p *process) start(c settings) (err error) {
	s, log := p.site, slog.New(slog.NewTextHandler(p, nil))
	faults := config.NewFaults()
	routes := routing.Compile(c.routes, []string{"devices", "central", "sites", "orders"}, []string{"central", "sites", "core", meterEgress, subscribers.Name}, faults)
	if len(faults.All()) > 0 {
		return fmt.Errorf("%v", faults.All())
	}
	p.buffer, err = buffer.Open(buffer.Options{
		Dir: bufferDir, Config: c.buffer, FS: slowFS{p.storage.Mount(), s.syncTime}, Log: log,
		Wall: func() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) },
	})
	if err != nil {
		return err
	}
	if p.broker, err = broker.Open(broker.Options{Buffer: p.buffer, Log: log}); err != nil {
		return err
	}
	p.broker.Start(func(context.Context, *message.Message, func(*buffer.Batch)) error {
		return errors.New("no client has a will")
	})
	if p.stages, err = stage.Open(stage.Options{Buffer: p.buffer, Routes: routes, Log: log}); err != nil {
		return err
	}
	gate := ingress.NewGate(ingress.Options{Site: s.name, Buffer: p.buffer, Routes: routes, Subscribers: p.broker, Log: log})
	wire := p.wireEdge
	if s.hub {
		wire = p.wireHub
	}
	destinations, err := wire(c, gate, log)
	p.loops = map[string]*egress.Loop{}
	for name, d := range destinations {
		p.loops[name] = egress.New(egress.Options{Name: name, Destination: d, Buffer: p.buffer, Routes: routes, Log: log})
	}
	return err
}

func (p *process) wireEdge(c settings, gate *ingress.Gate, log *slog.Logger) (map[string]egress.Destination, error) {
	s, network := p.site, p.site.world.network
	uplink, err := linkedge.New(c.uplink, linkedge.Options{
		Name: "central", Site: s.name, Run: p.buffer.Run(), Now: p.buffer.Now, Input: gate.CoreInput("central"), Log: log,
		Backlog: func() uint64 { return p.loops["central"].Status().Backlog },
		Stream: func(ctx context.Context, address string) (net.Conn, error) {
			return network.dial(ctx, p, route{s.name, address})
		},
	})
	if err != nil {
		return nil, err
	}
	p.link, p.devices = uplink, gate.Input("devices")
	server, listener := mqtt.New(mqtt.Config{}, p.devices, p.broker), network.listen(p, s.address())
	p.servers = append(p.servers, func(ctx context.Context) { ingress.Accept(ctx, listener, server.ServeConn) })
	return map[string]egress.Destination{
		"central":        uplink,
		meterEgress:      ledgerSession{ledger: &s.ledger, edge: p},
		subscribers.Name: subscribers.New(p.buffer, p.broker, func(ingress string) bool { return ingress == "devices" }),
	}, nil
}

func (p *process) wireHub(_ settings, gate *ingress.Gate, log *slog.Logger) (map[string]egress.Destination, error) {
	s, w := p.site, p.site.world
	server, err := linkhub.Open(linkhub.Config{TLS: w.certificates[s.name]}, linkhub.Options{
		Input: gate.CoreInput("sites"), Buffer: p.buffer, Streams: w.network.listen(p, s.address()),
	})
	if err != nil {
		return nil, err
	}
	outbox := server.Outbox()
	p.link = outbox
	orders := gate.CoreInput("orders")
	p.servers = append(p.servers,
		func(ctx context.Context) { _ = server.Serve(ctx) }, // it has no error but for a port's
		func(ctx context.Context) { w.core.feed(ctx, orders) })
	return map[string]egress.Destination{"sites": outbox, "core": coreEgress{w.core, p}}, nil
}

// stop serves until the process is told to end or dies, and then stops its parts in
// the gateway's order, and with its patience.
func (p *process) stop() {
	defer p.kill()
	defer context.AfterFunc(p.alive, p.terminate)()
	var servers, loops sync.WaitGroup
	delivering, stopDelivering := context.WithCancel(p.alive)
	for _, loop := range p.loops {
		loops.Go(func() { loop.Run(delivering) })
	}
	for _, s := range p.stages {
		loops.Go(func() { s.Run(delivering) })
	}
	for _, serve := range p.servers {
		servers.Go(func() { serve(p.wanted) })
	}
	<-p.wanted.Done()
	await(&servers, 10*time.Second)
	stopDelivering()
	await(&loops, 8*time.Second)
	if p.broker != nil {
		p.broker.Close()
	}
	if p.link != nil {
		_ = p.link.Close()
	}
	if p.buffer != nil {
		_ = p.buffer.Close() // a failed disk has been logged
	}
}

func await(all *sync.WaitGroup, limit time.Duration) {
	done, finish := context.WithCancel(context.Background())
	go func() {
		all.Wait()
		finish()
	}()
	sleep(done, limit)
}

// noteUnstored tells the history if subscribers' messages ended with the process. One
// that lasts to the end of the run has no such excuse.
func (p *process) noteUnstored() {
	s, w := p.site, p.site.world
	if w.ctx.Err() != nil || p.broker == nil || p.broker.Stats().Dropped["not_stored"] == 0 {
		return
	}
	s.set(func() {
		w.record(s.name+" had messages in memory only", func() {
			for _, full := range s.full {
				if full.to >= p.began {
					w.unstored = append(w.unstored, spell{s.name, max(full.from, p.began), min(full.to, w.now())})
				}
			}
		})
	})
}

// waiting says what the site has yet to pass on.
func (s *site) waiting() (what []string) {
	p := s.serving.Load()
	if p == nil {
		return []string{s.name + " is down"}
	}
	for name, loop := range p.loops {
		if status := loop.Status(); status.Backlog > 0 || status.Dead > 0 {
			what = append(what, fmt.Sprintf("%s, egress %s: %+v", s.name, name, status))
		}
	}
	for name, stage := range p.stages {
		if status := stage.Status(); status.Backlog+status.Held > 0 {
			what = append(what, fmt.Sprintf("%s, route %s: %+v", s.name, name, status))
		}
	}
	if stats := p.broker.Stats(); stats.Queued+stats.InFlight > 0 {
		what = append(what, fmt.Sprintf("%s, subscribers: %+v", s.name, stats))
	}
	if stats := p.buffer.Stats(); stats.DiskFull || stats.Failure != nil {
		what = append(what, fmt.Sprintf("%s, buffer: %+v", s.name, stats))
	}
	files, _ := p.storage.Mount().List(bufferDir) // a new mount cannot fail
	segments := map[string]int{}
	for file := range files {
		log, _, _ := strings.Cut(file, "-")
		if segments[log]++; segments[log] == 2 && log != "store" {
			what = append(what, fmt.Sprintf("%s has not freed its %s lane: %v", s.name, log, files))
		}
	}
	return what
}

// retryDeadLetters does what an operator would.
func (s *site) retryDeadLetters() {
	p, h := s.serving.Load(), s.world.history
	if p == nil || p.buffer.Stats().DiskFull {
		return
	}
	if meter := p.loops[meterEgress]; meter != nil {
		_, _ = meter.Retry(s.world.ctx, 0)
	}
	for _, name := range []string{"core", "sites", "central", subscribers.Name} {
		if p.loops[name] == nil {
			continue
		}
		letters, _ := p.loops[name].Dead(0, 1000) // an error means that the process has died
		var numbers []uint64
		for _, letter := range letters {
			n, _ := parseName(letter.Message.Payload)
			h.record(fmt.Sprintf("%s retries %v, dead of: %s", s.name, n, letter.Reason), func() { h.retried[n] = true })
			numbers = append(numbers, letter.Number)
			if m := h.lookUp(letter.Message.Payload); m == nil || !m.poison && !strings.Contains(letter.Reason, "no room for more queued commands") {
				h.violatef("%s made a dead letter of %v: %s", s.name, n, letter.Reason)
			}
		}
		if len(numbers) > 0 {
			_, _ = p.loops[name].Retry(s.world.ctx, 0, numbers...)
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
