package link

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"

	"sluice/internal/message"
	"sluice/tls"
	"sluice/tls/tlstest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A testHub admits every edge, and stores a lane's batches unless the lane is full.
type testHub struct {
	conns    chan *Conn
	refusals chan error
	full     [message.Lanes]chan struct{} // if not nil, storing waits until it is closed
	stored   [message.Lanes]atomic.Uint64 // the End of the last batch
}

func newTestHub() *testHub {
	return &testHub{conns: make(chan *Conn, 9), refusals: make(chan error, 9)}
}

func (h *testHub) Admit(c *Conn) (Receiver, [message.Lanes]message.Cursor, error) {
	h.conns <- c
	return h, [message.Lanes]message.Cursor{message.Bulk: {{Run: 7, Place: 9}}}, nil
}

func (h *testHub) Refused(_ string, reason error) { h.refusals <- reason }

func (h *testHub) Receive(ctx context.Context, lane message.Lane, b *Batch) (func(context.Context) error, error) {
	if h.full[lane] != nil {
		select {
		case <-h.full[lane]:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if h.stored[lane].Swap(b.End) > b.End {
		return nil, errors.New("out of order")
	}
	return func(context.Context) error { return nil }, nil
}

// A lossyPipe is a byte stream whose writes can be made to vanish.
type lossyPipe struct {
	net.Conn
	silent *atomic.Bool
}

func (p lossyPipe) Write(b []byte) (int, error) {
	if p.silent.Load() {
		return len(b), nil
	}
	return p.Conn.Write(b)
}

// A rig is an edge and a hub on pipes, inside a synctest bubble.
type rig struct {
	*testHub
	edge, far *Conn

	mu     sync.Mutex
	silent []*atomic.Bool // for each stream, the urgent lane's first
}

func connect(t *testing.T, bandwidth int64, changes ...func(*Dialer, *Listener)) *rig {
	r, ca := &rig{testHub: newTestHub()}, tlstest.New(t)
	listener := NewListener("hub", must(ca.Issue("hub").Server()), r.testHub)
	dialer := Dialer{
		Hello: Hello{Site: "plant", TimeoutMS: 25_000, Bandwidth: bandwidth}, TLS: must(ca.Issue("plant").Client()), Receiver: newTestHub(),
		Stream: func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			silent := new(atomic.Bool)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.silent = append(r.silent, silent)
			go listener.ServeStream(t.Context(), lossyPipe{far, silent})
			return lossyPipe{near, silent}, nil
		},
	}
	for _, change := range changes {
		change(&dialer, listener)
	}
	r.edge, r.far = must(dialer.Dial(t.Context(), "localhost:1")), <-r.conns
	t.Cleanup(func() {
		<-r.edge.Ended()
		<-r.far.Ended()
	})
	return r
}

func noise(end uint64, size int) *Batch {
	b := readings(1)
	b.End, b.Items[0].Message.Payload = end, make([]byte, size)
	_, _ = rand.Read(b.Items[0].Message.Payload)
	return b
}

// flood sends on a lane until the link ends.
func flood(c *Conn, lane message.Lane, size int) {
	for end := uint64(1); c.Err() == nil; end++ {
		_, _ = c.Send(c.Context(), lane, noise(end, size))
	}
}

func TestAnIdleLinkStaysUpAndASilentOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0)
		if held := r.edge.Stored(message.Bulk); !held.Covers(message.Mark{Run: 7, Place: 9}) || r.edge.Hub != "hub" {
			t.Errorf("the edge learned of %v from %q", held, r.edge.Hub)
		}
		time.Sleep(time.Hour)
		if err := errors.Join(r.edge.Err(), r.far.Err()); err != nil {
			t.Fatal(err)
		}
		for _, silent := range r.silent {
			silent.Store(true)
		}
		time.Sleep(25 * time.Second)
		if r.edge.Err() == nil || r.far.Err() == nil {
			t.Errorf("after the timeout, the edge has %v and the hub %v", r.edge.Err(), r.far.Err())
		}
	})
}

func TestOneSilentLaneEndsTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0)
		r.silent[1].Store(true)
		r.silent[2].Store(true)
		began := time.Now()
		err := must(r.edge.Send(t.Context(), message.Bulk, readings(1)))(t.Context())
		if err == nil || !strings.Contains(err.Error(), "nothing heard") || time.Since(began) > 25*time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestAFullLaneIsNotSilenceAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0)
		r.full[message.Normal] = make(chan struct{})
		go flood(r.edge, message.Normal, 100<<10)
		time.Sleep(time.Hour)
		if err := must(r.edge.Send(t.Context(), message.Urgent, readings(1)))(t.Context()); err != nil {
			t.Fatal(err)
		}
		if in := r.far.Stats().BytesIn; in > flightBytes+200<<10 {
			t.Errorf("a full hub was sent %d bytes", in)
		}
	})
}

func TestLanesShareACappedLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bandwidth = 10_000
		r := connect(t, bandwidth)
		// A batch takes longer than the timeout to cross.
		go flood(r.edge, message.Bulk, 40*bandwidth)
		go flood(r.far, message.Bulk, 2*bandwidth)
		time.Sleep(time.Minute)
		began := time.Now()
		if err := must(r.edge.Send(t.Context(), message.Urgent, readings(1)))(t.Context()); err != nil || time.Since(began) > time.Second/4 {
			t.Errorf("an urgent batch took %v: %v", time.Since(began), err)
		}
		go flood(r.edge, message.Urgent, 1000)
		time.Sleep(2 * time.Minute) // The hub's first window comes behind one of those batches.
		before := r.edge.Stats()
		time.Sleep(7 * time.Minute)
		if got := r.stored[message.Bulk].Load(); got < 6 || r.edge.Err() != nil {
			t.Errorf("beside a flood of urgent ones, %d bulk batches crossed: %v", got, r.edge.Err())
		}
		stats := r.edge.Stats()
		for _, n := range []int64{stats.BytesOut - before.BytesOut, stats.BytesIn - before.BytesIn} {
			if rate := n / (7 * 60); rate > bandwidth*101/100 || rate < bandwidth*95/100 {
				t.Errorf("%d bytes a second crossed", rate)
			}
		}
	})
}

func TestASenderThatIgnoresTheWindowIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0)
		r.full[message.Bulk] = make(chan struct{})
		for range flightBatches + 1 {
			must(r.edge.lanes[message.Bulk].wire.Write(frame(kindBatch, must(readings(1).pack(spoken.Max)))))
		}
		<-r.edge.Ended()
		if err := r.edge.Err(); !strings.Contains(err.Error(), "than the window allows") {
			t.Errorf("the edge was told: %v", err)
		}
	})
}

func TestOnlyRandomLossUnderABacklogCallsForTCP(t *testing.T) {
	lossy := quic.ConnectionStats{MinRTT: 200 * time.Millisecond, SmoothedRTT: 205 * time.Millisecond, CongestionWindow: 20_000, PacketsLost: 5}
	clean, congested := lossy, lossy
	clean.PacketsLost, congested.SmoothedRTT = 0, 400*time.Millisecond
	const backlog = 1 << 20
	if !heldBackByLoss(lossy, backlog, 0) {
		t.Error("random loss went unnoticed")
	}
	if heldBackByLoss(clean, backlog, 0) || heldBackByLoss(congested, backlog, 0) || heldBackByLoss(lossy, 1000, 0) || heldBackByLoss(lossy, backlog, 50_000) {
		t.Error("a clean, full, idle or capped line was taken for a lossy one")
	}
}

func TestOnlyAHubsCertificateMarksAnEdgeAsAHub(t *testing.T) {
	ca, hub := tlstest.New(t), newTestHub()
	address := listen(t, ca.Issue("hub"), hub)
	for site, hosts := range map[string][]string{"plant": nil, "north": {"north.test"}} {
		cert := ca.IssueFor(site, hosts, time.Now().Add(time.Hour))
		dialer := Dialer{Hello: Hello{Site: site, TimeoutMS: 60_000}, TLS: must(cert.Client())}
		must(dialer.Dial(t.Context(), address))
		if got := (<-hub.conns).EdgeIsHub; got != (hosts != nil) {
			t.Errorf("%s is a hub: %v", site, got)
		}
	}
}

func TestVersionAgreement(t *testing.T) {
	for _, pair := range [][2]span{{{1, 3}, {1, 2}}, {{1, 2}, {2, 5}}} {
		if got, err := agree(pair[0], pair[1]); got != 2 {
			t.Errorf("%v agreed on %d, %v", pair, got, err)
		}
	}
}

func TestHandshakeFaultsOnBothTransports(t *testing.T) {
	ca, other := tlstest.New(t), tlstest.New(t)
	good, past := ca.Issue("plant"), time.Now().Add(-time.Hour)
	trusting := func(c *tls.Config) *tls.Config { c.CA = ca.Cert; return c }
	for name, c := range map[string]struct {
		hub, edge     *tls.Config
		versions      span
		atEdge, atHub string
	}{
		"newer edge":     {ca.Issue("hub"), good, span{1, 9}, "", ""},
		"too new":        {ca.Issue("hub"), good, span{8, 9}, "no protocol version in common", "the edge speaks 8 to 9"},
		"unknown edge":   {ca.Issue("hub"), trusting(other.Issue("plant")), spoken, "unknown CA", `edge "plant" is from an unknown CA`},
		"unknown hub":    {trusting(other.Issue("hub")), good, spoken, `hub "hub" is from an unknown CA`, "unknown CA"},
		"expired edge":   {ca.Issue("hub"), ca.IssueFor("old", nil, past), spoken, "expired", `edge "old" has expired`},
		"expired hub":    {ca.IssueFor("stale", []string{"127.0.0.1"}, past), good, spoken, `hub "stale" has expired`, "expired"},
		"wrong hub name": {ca.IssueFor("far", []string{"far.test"}, time.Now().Add(time.Hour)), good, spoken, "--host 127.0.0.1", "wrong name"},
		"wrong site":     {ca.Issue("hub"), ca.Issue("depot"), spoken, "set `site: depot`", `calls itself "plant"`},
	} {
		for _, transport := range []Transport{QUIC, TCP} {
			t.Run(name+"/"+string(transport), func(t *testing.T) {
				hub := newTestHub()
				address := listen(t, c.hub, hub)
				dialer := Dialer{Hello: Hello{Site: "plant", TimeoutMS: 60_000}, TLS: must(c.edge.Client()), Transport: transport, versions: c.versions}
				conn, err := dialer.Dial(t.Context(), address)
				if c.atEdge == "" {
					if err != nil || conn.Version != spoken.Max || conn.Transport != transport {
						t.Fatalf("got %+v, %v", conn, err)
					}
					return
				}
				if err == nil || !strings.Contains(err.Error(), c.atEdge) {
					t.Errorf("the edge says: %v", err)
				}
				select {
				case err := <-hub.refusals:
					if !strings.Contains(err.Error(), c.atHub) {
						t.Errorf("the hub says: %v", err)
					}
				case <-time.After(handshakeTimeout):
					t.Error("the hub says nothing")
				}
			})
		}
	}
}

func listen(t *testing.T, config *tls.Config, hub Hub) (address string) {
	l := NewListener("hub", must(config.Server()), hub)
	streams := must(l.Bind("127.0.0.1:0", true))
	var serving sync.WaitGroup
	serving.Go(func() { l.ServeQUIC(t.Context()) })
	serving.Go(func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			serving.Go(func() { l.ServeStream(t.Context(), conn) })
		}
	})
	t.Cleanup(func() {
		_ = streams.Close()
		serving.Wait()
		l.Close()
	})
	return streams.Addr().String()
}
