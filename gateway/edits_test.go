package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/message"
)

// A sink is a receiver that keeps a cursor. It takes few items at a time, so that batches
// end inside messages, and may fail before or after it has taken a batch.
type sink struct {
	mu       sync.Mutex
	got      []delivered
	cursors  [message.Lanes]message.Cursor
	session  [message.Lanes]int // the latest, which has fenced the others
	down     bool
	mishap   func() bool
	maxItems int
}

type delivered struct{ topic, payload string }

func (s *sink) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *sink) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return nil, errors.New("connection refused")
	}
	s.session[lane]++
	return sinkSession{s, lane, s.session[lane], egress.Terms{KeepsCursor: true, Cursor: s.cursors[lane], Messages: s.maxItems}}, nil
}

type sinkSession struct {
	sink   *sink
	lane   message.Lane
	number int
	terms  egress.Terms
}

func (s sinkSession) Terms() egress.Terms       { return s.terms }
func (sinkSession) Alive(context.Context) error { return nil }
func (sinkSession) Close()                      {}

func (s sinkSession) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.sink.mu.Lock()
	defer s.sink.mu.Unlock()
	mishap := func() bool { return s.sink.mishap != nil && s.sink.mishap() }
	if s.sink.down || s.number != s.sink.session[s.lane] || mishap() {
		return nil, errors.New("connection reset")
	}
	for _, item := range batch.Items {
		s.sink.got = append(s.sink.got, delivered{strings.Clone(item.Topic), string(item.Message.Payload)})
	}
	s.sink.cursors[s.lane] = batch.Cursor
	if mishap() {
		return nil, errors.New("the answer was lost")
	}
	return func(context.Context) error { time.Sleep(time.Millisecond); return nil }, nil
}

type noSettings struct{}

func (*noSettings) Check(config.Faults) {}

// noNetwork lets the admin listener wait on the bubble's clock.
type noNetwork struct{ adapter.Transport }

func (noNetwork) Listen(string) (net.Listener, error) {
	closed, end := context.WithCancel(context.Background())
	return idleListener{closed, end}, nil
}

type idleListener struct {
	closed context.Context
	end    context.CancelFunc
}

func (l idleListener) Accept() (net.Conn, error) { <-l.closed.Done(); return nil, net.ErrClosed }
func (l idleListener) Close() error              { l.end(); return nil }
func (idleListener) Addr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

// An edited is a gateway on a simulated disk and clock, all of whose egresses are sinks.
type edited struct {
	*Gateway
	t     *testing.T
	disk  *simdisk.Disk
	text  string
	sinks map[string]*sink
	typ   *adapter.Type
}

func whileEditing(t *testing.T, seed uint64, text string, test func(*edited)) {
	synctest.Test(t, func(t *testing.T) {
		e := &edited{t: t, disk: simdisk.New(seed), text: text, sinks: map[string]*sink{"one": {}, "two": {}}}
		e.typ = adapter.Define(adapter.Spec[noSettings]{Name: "sink", Open: func(_ *noSettings, env adapter.Env) (adapter.Parts, error) {
			return adapter.Parts{Destination: e.sinks[env.Name]}, nil
		}})
		e.start()
		defer func() { _ = e.Stop() }()
		test(e)
	})
}

func (e *edited) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e *edited) load() (*conf.Config, error) {
	cfg, err := conf.Parse("/site/sluice.yaml", []byte("site: edge\nbuffer: {max_size: 4MiB}\n"+e.text))
	for name, entry := range cfg.Egress {
		entry.Type, entry.Settings = e.typ, e.typ.New()
		cfg.Egress[name] = entry
	}
	return cfg, err
}

func (e *edited) start() {
	e.t.Helper()
	cfg, err := e.load()
	e.must(err)
	e.Gateway, err = Start(Options{Config: cfg, Load: e.load, FS: e.disk.Mount(), Transport: noNetwork{}, Wall: time.Now})
	e.must(err)
}

func (e *edited) reloadTo(text string) {
	e.t.Helper()
	e.text = text
	_, err := e.Reload()
	e.must(err)
}

func (e *edited) crashInto(text string) {
	e.t.Helper()
	e.disk.PowerCut()
	_ = e.Stop() // which finds its disk gone
	e.text = text
	e.start()
}

func (e *edited) add(p *ingress.Publisher, payloads ...string) {
	e.t.Helper()
	for _, payload := range payloads {
		e.must(p.Add(&message.Message{Topic: "m/1", Payload: []byte(payload), QoS: 1}))
	}
}

func (e *edited) submit(p *ingress.Publisher) {
	e.t.Helper()
	receipt, err := p.Submit(e.t.Context())
	e.must(err)
	e.must(receipt.Wait(e.t.Context()))
}

func (e *edited) publisher() *ingress.Publisher { return e.gate.CoreInput("test").Publisher("") }

func (e *edited) publish(payloads ...string) {
	e.t.Helper()
	p := e.publisher()
	e.add(p, payloads...)
	e.submit(p)
}

// expect lets a minute pass, and checks the payloads that a sink has had.
func (e *edited) expect(name string, want ...string) {
	e.t.Helper()
	time.Sleep(time.Minute)
	var got []string
	e.sinks[name].set(func() {
		for _, d := range e.sinks[name].got {
			got = append(got, d.payload)
		}
	})
	if !slices.Equal(got, want) {
		e.t.Fatalf("%s has had %d: %.80q, want %d: %.80q", name, len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}

func (e *edited) storedVersions() (n int) {
	e.must(e.buffer.Scan("routes/1/version/", func(string, []byte) error { n++; return nil }))
	return n
}

// A design is one config of the property test: the route that takes the messages, others that
// take none but may have before, and the egresses that there are.
type design struct {
	name     string
	rules    []string // keys of ruleTexts
	to       []copyTo
	egresses []string
	others   []string // their names
}

type copyTo struct{ egress, topic string }

// Each of A, B and C leaves its letter in the payload. No step leaves out a message.
var ruleTexts = map[string]string{
	"A":      `{set: {trace: "payload.trace + 'A'"}}`,
	"B":      `{set: {trace: "payload.trace + 'B'"}}`,
	"C":      `{set: {trace: "payload.trace + 'C'"}}`,
	"remove": `{remove: secret}`,
	"drop":   `{drop: "payload.n % 5 == 0"}`,
	"dedupe": `{dedupe: {within: 1h}}`,
	"limit":  `{limit: {messages: 100000, per: 1s}}`,
	"change": `{change: {fields: n}}`,
	"delay":  `{delay: {for: 2s}}`,
}

func (d design) String() string {
	var rules, to, egresses []string
	for _, rule := range d.rules {
		rules = append(rules, ruleTexts[rule])
	}
	for _, c := range d.to {
		to = append(to, fmt.Sprintf("{egress: %s, topic: %s}", c.egress, c.topic))
	}
	for _, name := range d.egresses {
		egresses = append(egresses, name+": {type: log}")
	}
	var routes []string
	for _, name := range append([]string{d.name}, d.others...) {
		match := "m/#"
		if name != d.name {
			match = name
		}
		routes = append(routes, fmt.Sprintf("{name: %s, match: '%s', rules: [%s], to: [%s]}", name, match, strings.Join(rules, ", "), strings.Join(to, ", ")))
	}
	return fmt.Sprintf("egress: {%s}\nroutes: [%s]", strings.Join(egresses, ", "), strings.Join(routes, ", "))
}

// edit returns the design with a few random changes.
func (d design) edit(random *rand.Rand, pool []string) design {
	d.rules, d.to = slices.Clone(d.rules), slices.Clone(d.to)
	for range 1 + random.IntN(2) {
		switch choice := random.IntN(12); {
		case choice < 3 && len(d.rules) < 5:
			d.rules = slices.Insert(d.rules, random.IntN(len(d.rules)+1), pool[random.IntN(len(pool))])
		case choice < 5 && len(d.rules) > 0:
			i := random.IntN(len(d.rules))
			d.rules = slices.Delete(d.rules, i, i+1)
		case choice < 6:
			random.Shuffle(len(d.rules), func(i, j int) { d.rules[i], d.rules[j] = d.rules[j], d.rules[i] })
		case choice < 9:
			names := []string{"first", "second", "third"}
			random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			d.name, d.others = names[0], names[1:1+random.IntN(3)]
		default:
			all := []copyTo{{"one", "x"}, {"one", "y"}, {"one", "z"}, {"two", "x"}, {"two", "y"}}
			random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
			d.to = all[:1+random.IntN(len(all))]
		}
	}
	d.egresses = slices.DeleteFunc([]string{"one", "two"}, func(name string) bool { return !d.sendsTo(name) && random.IntN(2) == 0 })
	return d
}

func (d design) sendsTo(egress string) bool {
	return slices.ContainsFunc(d.to, func(c copyTo) bool { return c.egress == egress })
}

type reading struct {
	N      int    `json:"n"`
	From   int    `json:"from"`
	Trace  string `json:"trace"`
	Secret int    `json:"secret,omitempty"`
}

// result is what an egress gets of a reading under this design alone, in the topics' order.
func (d design) result(r reading, egress string) (copies []string) {
	for _, rule := range d.rules {
		switch {
		case rule == "drop" && r.N%5 == 0:
			return nil
		case rule == "remove":
			r.Secret = 0
		case len(rule) == 1:
			r.Trace += rule
		}
	}
	for _, c := range d.to {
		if c.egress == egress {
			copies = append(copies, fmt.Sprint(c.topic, r))
		}
	}
	slices.Sort(copies)
	return copies
}

// explains reports whether one of the designs can have sent a reading to its egresses, and
// each of those has had what that design or a later one gives it.
func explains(designs []design, r reading, got map[string][]string) bool {
	for i, first := range designs {
		explained := func(egress string) bool {
			if !first.sendsTo(egress) {
				return len(got[egress]) == 0
			}
			return slices.ContainsFunc(designs[i:], func(d design) bool { return d.sendsTo(egress) && slices.Equal(got[egress], d.result(r, egress)) })
		}
		if explained("one") && explained("two") {
			return true
		}
	}
	return false
}

func TestEachMessageGetsOneConfigWholeThroughEditsOutagesAndCrashes(t *testing.T) {
	for seed := range uint64(*editSeeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			pool, ordered := []string{"A", "B", "C", "remove", "drop", "dedupe", "limit", "change"}, seed%3 != 0
			if !ordered {
				pool = append(pool, "delay", "delay")
			}
			first := design{name: "first", to: []copyTo{{"one", "x"}}}.edit(random, pool).edit(random, pool)
			whileEditing(t, seed, first.String(), func(e *edited) {
				run := &editRun{edited: e, random: random, pool: pool, designs: []design{first}, acked: map[reading]int{}}
				run.play()
				run.check(ordered)
			})
		})
	}
}

var editSeeds = flag.Int("edit-seeds", 60, "how many random histories of edits to try")

// An editRun is one random history.
type editRun struct {
	*edited
	random  *rand.Rand
	pool    []string
	designs []design
	count   int
	acked   map[reading]int // the design that each came in under

	slow       *ingress.Publisher // keeps its batch open across other events
	slowStaged map[reading]int
}

func (r *editRun) stage(p *ingress.Publisher, from, n int, into map[reading]int) {
	for range n {
		r.count++
		next := reading{N: r.count, From: from, Secret: 1}
		payload, _ := json.Marshal(next)
		r.add(p, string(payload))
		into[next] = len(r.designs) - 1
	}
}

func (r *editRun) nextDesign() string {
	r.designs = append(r.designs, r.designs[len(r.designs)-1].edit(r.random, r.pool))
	return r.designs[len(r.designs)-1].String()
}

func (r *editRun) play() {
	for i, name := range []string{"one", "two"} {
		luck, s := rand.New(rand.NewPCG(r.random.Uint64(), uint64(i))), r.sinks[name]
		s.set(func() { s.maxItems, s.mishap = 1+luck.IntN(7), func() bool { return luck.IntN(12) == 0 } })
	}
	for range 40 {
		switch choice := r.random.IntN(22); {
		case choice < 7:
			p := r.publisher()
			r.stage(p, 0, 1+r.random.IntN(20), r.acked)
			r.submit(p)
		case choice < 9 && r.slow == nil:
			r.slow, r.slowStaged = r.publisher(), map[reading]int{}
			r.stage(r.slow, 1, 3, r.slowStaged)
		case choice < 9:
			r.stage(r.slow, 1, 3, r.slowStaged)
			r.submit(r.slow)
			maps.Copy(r.acked, r.slowStaged)
			r.slow = nil
		case choice < 13:
			r.reloadTo(r.nextDesign())
		case choice < 15:
			r.crashInto(r.nextDesign())
			r.slow = nil
		case choice < 17:
			s := r.sinks[[]string{"one", "two"}[r.random.IntN(2)]]
			s.set(func() { s.down = !s.down })
		case choice < 19:
			r.pauseStages()
		default:
			time.Sleep(time.Duration(r.random.Int64N(int64(time.Millisecond) << r.random.IntN(14))))
		}
	}
	if r.slow != nil {
		r.slow.Discard()
	}
	last := r.designs[len(r.designs)-1]
	last.egresses = []string{"one", "two"}
	r.reloadTo(last.String())
	for _, s := range r.sinks {
		s.set(func() { s.down, s.mishap = false, nil })
	}
	time.Sleep(2 * time.Minute)
	for i := 0; i < 10 && r.storedVersions() > 1+len(last.others); i++ {
		time.Sleep(time.Minute) // a look for unneeded versions that waited for a reload puts off the next
	}
}

func (r *editRun) check(ordered bool) {
	got, latest := map[int]map[string][]string{}, map[string]int{}
	for name, s := range r.sinks {
		s.mu.Lock()
		for _, d := range s.got {
			var one reading
			r.must(json.Unmarshal([]byte(d.payload), &one))
			if got[one.N] == nil {
				got[one.N] = map[string][]string{}
			}
			got[one.N][name] = slices.Sorted(slices.Values(append(got[one.N][name], fmt.Sprint(d.topic, one))))
			stream := fmt.Sprint(name, " ", d.topic, " ", one.From)
			if ordered && one.N < latest[stream] {
				r.t.Errorf("%s had %d after %d", stream, one.N, latest[stream])
			}
			latest[stream] = one.N
		}
		s.mu.Unlock()
	}
	for one, since := range r.acked {
		if !explains(r.designs[since:], one, got[one.N]) {
			r.t.Errorf("%v came in under design %d, and became %q", one, since, got[one.N])
		}
		delete(got, one.N)
	}
	waiting, err := r.Waiting()
	if len(got) > 0 || len(waiting) > 0 || err != nil || r.storedVersions() != 1+len(r.designs[len(r.designs)-1].others) {
		r.t.Errorf("never submitted: %v; waiting: %v, %v; versions stored: %d", got, waiting, err, r.storedVersions())
	}
	for i := 0; r.t.Failed() && i < len(r.designs); i++ {
		r.t.Logf("design %d: %s %v to %v, beside %v", i, r.designs[i].name, r.designs[i].rules, r.designs[i].to, r.designs[i].others)
	}
}
