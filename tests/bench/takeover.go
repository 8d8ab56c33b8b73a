package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/internal/link"
	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls"
)

var takeover = scenario{"takeover", "1,000 simulated sites move to another hub. Each sends ten 256 B messages a second until its hub is frozen, " +
	"waits as long as an edge would, and gives the other hub all that is not in Kafka. The time runs from the freeze until every site has heard " +
	"that the other hub has delivered its backlog. The run fails unless Kafka has each message once. " +
	"The rate is that of a hub's backlog from 1,000 sites into Kafka, with a cursor for each site. " +
	"Beside it are the previous release, and this one under confirm: hub, which both keep none.", runTakeover}

// edgePatience is how long an edge with messages waiting bears with a silent hub.
const edgePatience = 5 * time.Second

func runTakeover(b *bench) []row {
	kafka, issue := harness.StartKafka(b, 1), b.newCA()
	f := &fleet{bench: b, kafka: kafka, issue: issue}
	for i := range simulatedSites {
		name := fmt.Sprint("site-", i)
		secure, err := issue(name).Client()
		b.must(err)
		f.dialers = append(f.dialers, link.Dialer{Hello: link.Hello{Site: name, Egress: "central", TimeoutMS: 25_000}, TLS: secure, Transport: link.QUIC})
	}
	drain := func(program string, keeps bool) func() figures {
		return func() figures { return f.drain(program, keeps) }
	}
	ours := harness.Binary(b)
	b.within(func() { f.drain(ours, false) }) // the broker's JVM is slow until it has compiled itself
	rates := b.alternate(drain(ours, true), drain(ours, false), drain(harness.Released(b), false))
	moved := b.alternate(f.move)
	return []row{
		{what: "Seconds until all 1,000 sites are delivering again", ours: moved[0][delay], target: atMost(30)},
		{"A hub's messages a second into Kafka", rates[0][rate], "the previous release", rates[2][rate], atLeastTimes(0.9)},
		{"The same", rates[0][rate], "confirm: hub", rates[1][rate], atLeastTimes(0.9)},
		{"Its µs of CPU a message", rates[0][cpu], "confirm: hub", rates[1][cpu], nil},
		{"Its peak memory, MiB", rates[0][memory], "confirm: hub", rates[1][memory], nil},
	}
}

// A fleet is simulated sites, and the Kafka that their hubs deliver to.
type fleet struct {
	*bench
	kafka   *harness.Kafka
	issue   func(name string, hosts ...string) *tls.Config
	dialers []link.Dialer
}

func (f *fleet) newTopic() string {
	topic := harness.Unique("sites")
	f.kafka.CreateTopic(f, topic, partitions)
	return topic
}

func (f *fleet) startHub(program, topic string) (hub *harness.Sluice, addr string) {
	name, addr := harness.Unique("hub-"), harness.Addr(f)
	hub = harness.NewSluice(f, fmt.Sprintf(`
site: %s
ingress: {sites: {type: link, listen: %q, %s}}
egress: {core: {type: kafka, brokers: [%q]}}
routes: [{name: all, match: "#", to: [{egress: core, topic: %s}]}]`, name, addr, tlsKey(f.issue(name, "127.0.0.1")), f.kafka.Brokers(), topic))
	hub.Program = program
	hub.Start()
	return hub, addr
}

// A roamer is a site with no disk: it makes each message anew from its place.
type roamer struct {
	dialer link.Dialer
	conn   *link.Conn
	made   uint64 // the last place
}

// connect links every site to a hub, in a run of its own.
func (f *fleet) connect(addr string, keeps bool) []*roamer {
	ctx, all := f.context(), make([]*roamer, len(f.dialers))
	var dialing errgroup.Group
	dialing.SetLimit(16)
	for i := range all {
		r := &roamer{dialer: f.dialers[i]}
		r.dialer.Hello.Run, r.dialer.Hello.Keeps, all[i] = rand.Uint64(), keeps, r
		dialing.Go(func() error { return r.dial(ctx, addr) })
	}
	f.must(dialing.Wait())
	return all
}

func (r *roamer) dial(ctx context.Context, addr string) error {
	conn, err := r.dialer.Dial(ctx, addr)
	if err == nil {
		r.conn = conn
		context.AfterFunc(ctx, func() { conn.Close(errors.New("the run is over")) })
	}
	return err
}

// send sends the messages above a place.
func (r *roamer) send(ctx context.Context, above uint64) (wait func(context.Context) error, err error) {
	hello := r.dialer.Hello
	batch := link.Batch{Run: hello.Run, End: r.made}
	for place := above + 1; place <= r.made; place++ {
		batch.Items = append(batch.Items, link.Item{Place: place, Message: message.Message{
			ID: message.ID{Run: hello.Run, Lane: message.Normal, Seq: place}, Site: hello.Site, Time: time.Now().UnixNano(), QoS: 1,
			Client: hello.Site, Topic: "telemetry/device/data", Payload: load.AppendPayload(nil, hello.Site, int(place), payloadSize),
		}})
	}
	return r.conn.Send(ctx, message.Normal, &batch)
}

func (r *roamer) sendMore(ctx context.Context) (wait func(context.Context) error, err error) {
	r.made += siteBatch
	return r.send(ctx, r.made-siteBatch)
}

// delivered returns the last place that the hub has passed on, and a channel that is closed when there is more.
func (r *roamer) delivered() (uint64, <-chan struct{}) {
	progress, more := r.conn.Progress(message.Normal)
	for _, reach := range progress.Delivered {
		if reach.Run == r.dialer.Hello.Run {
			return reach.Place, more
		}
	}
	return 0, more
}

func (r *roamer) awaitDelivered(ctx context.Context, place uint64) error {
	for {
		reached, more := r.delivered()
		if reached >= place {
			return nil
		}
		select {
		case <-more:
		case <-ctx.Done():
			return fmt.Errorf("%s has had only %d of %d messages delivered", r.dialer.Hello.Site, reached, place)
		}
	}
}

// drain times a hub's backlog in which the sites take turns, so that each transaction has them all.
func (f *fleet) drain(program string, keeps bool) figures {
	topic := f.newTopic()
	hub, addr := f.startHub(program, topic)
	hub.Run("pause", "core")
	all, ctx := f.connect(addr, keeps), f.context()
	rounds := max(f.backlogFor(750_000)*devices/len(all)/siteBatch, 3)
	for range rounds {
		var round errgroup.Group
		for _, r := range all {
			wait, err := r.sendMore(ctx)
			f.must(err)
			round.Go(func() error { return wait(ctx) })
		}
		f.must(round.Wait())
	}
	idle := f.cpuTime(hub.PID())
	hub.Run("resume", "core")
	total := rounds * len(all) * siteBatch
	got := figures{rate: f.rateUpTo(total, func() int { return f.committed(topic) })}
	got[cpu] = float64((f.cpuTime(hub.PID()) - idle).Microseconds()) / float64(total)
	got[memory] = f.peakMiB(hub.Process)
	f.requireRecords(f.kafka, topic, total)
	return got
}

// committed counts a topic's records, and a few markers. To ask the hub would take a tenth
// of its CPU, since its status lists every site.
func (f *fleet) committed(topic string) (n int) {
	ends, err := f.kafka.Admin.ListCommittedOffsets(f.context(), topic)
	f.must(err)
	for _, end := range ends[topic] {
		n += int(max(end.Offset, 0))
	}
	return n
}

func (f *fleet) move() figures {
	topic := f.newTopic()
	first, firstAddr := f.startHub(harness.Binary(f), topic)
	second, secondAddr := f.startHub(harness.Binary(f), topic)
	all, ctx := f.connect(firstAddr, true), f.patience()
	onFirst, leave := context.WithCancel(ctx)
	defer leave()
	var moving errgroup.Group
	var flowing, moved sync.WaitGroup
	var total atomic.Int64
	flowing.Add(len(all))
	moved.Add(len(all))
	for _, r := range all {
		moving.Go(func() error {
			if err := r.sendUntil(onFirst, sync.OnceFunc(flowing.Done)); err != nil {
				f.Logf("%s lost its link early: %v", r.dialer.Hello.Site, err)
			}
			err := r.moveTo(ctx, secondAddr)
			moved.Done()
			total.Add(int64(r.made))
			return err
		})
	}
	flowing.Wait()
	first.Signal(syscall.SIGSTOP)
	frozen := time.Now()
	time.AfterFunc(edgePatience, leave)
	moved.Wait()
	took := time.Since(frozen)
	f.must(moving.Wait())

	first.Signal(syscall.SIGCONT)
	for _, hub := range []*harness.Sluice{first, second} {
		hub.WaitStatus("egress.core.backlog", 0)
	}
	records, distinct := f.kafka.Await(f, topic, int(total.Load())), map[string]bool{}
	for _, record := range records {
		distinct[record.Header(message.HeaderID)] = true
	}
	if len(records) != int(total.Load()) || len(distinct) != len(records) {
		f.Fatalf("Kafka has %d records of %d messages, and %d were sent", len(records), len(distinct), total.Load())
	}
	return figures{delay: took.Seconds()}
}

// sendUntil sends a batch a second, and calls flowing once one is delivered, or at the end.
// It returns the error of a link that breaks before then.
func (r *roamer) sendUntil(ctx context.Context, flowing func()) error {
	defer flowing()
	for pause := rand.N(time.Second); ; pause = time.Second {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		_, _ = r.sendMore(ctx) // what is not delivered goes to the next hub
		if err := r.conn.Err(); err != nil {
			return err
		}
		if place, _ := r.delivered(); place > 0 {
			flowing()
		}
	}
}

// moveTo returns once another hub has delivered all that the last had not.
func (r *roamer) moveTo(ctx context.Context, addr string) error {
	freed, _ := r.delivered()
	r.conn.Close(errors.New("the site is moving"))
	for r.dial(ctx, addr) != nil { // A hub turns some away while it has too many handshakes.
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return fmt.Errorf("%s cannot link to the other hub", r.dialer.Hello.Site)
		}
	}
	if _, err := r.send(ctx, freed); err != nil {
		return err
	}
	return r.awaitDelivered(ctx, r.made)
}
