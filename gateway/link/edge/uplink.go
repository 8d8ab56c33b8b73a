// Package edge is the dialling end of a site link. Its Uplink delivers to a hub, and
// takes the commands that come back.
package edge

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// Options are what an Uplink needs of its site.
type Options struct {
	Name, Site, Release string
	Run                 uint64         // the buffer's
	Now                 func() int64   // the buffer's steady clock
	Backlog             func() uint64  // this egress's, to tell the hub
	Input               *ingress.Input // takes what comes down the link
	Handlers            link.Handlers  // answer the hub's requests
	Log                 *slog.Logger

	// Stream, if set, replaces the network.
	Stream func(ctx context.Context, address string) (net.Conn, error)
}

// An Uplink is an edge's Destination. Its lanes share one link, to the first hub
// that answers.
type Uplink struct {
	cfg    Config
	opts   Options
	dialer link.Dialer
	inbox  *shared.Inbox

	life    context.Context
	end     context.CancelFunc
	tending sync.WaitGroup

	dialing chan struct{} // held to replace conn
	conn    atomic.Pointer[link.Conn]

	oldest    [message.Lanes]atomic.Int64 // when the first message in flight came in, or zero
	commands  atomic.Int64                // received since the other hubs were last visited
	lastVisit atomic.Int64                // by the steady clock, or zero
}

// New returns an uplink. It dials when it is first opened.
func New(cfg Config, opts Options) (*Uplink, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	inbox, err := shared.NewInbox(opts.Input)
	if err != nil {
		return nil, err
	}
	u := &Uplink{cfg: cfg, opts: opts, inbox: inbox, dialing: make(chan struct{}, 1)}
	u.life, u.end = context.WithCancel(context.Background())
	u.dialer = link.Dialer{
		Hello: link.Hello{
			Site: opts.Site, Egress: opts.Name, Run: opts.Run, Release: opts.Release,
			TimeoutMS: cmp.Or(cfg.Timeout, defaultTimeout).Milliseconds(),
			Bandwidth: int64(cfg.Bandwidth), Delivered: cfg.Confirm == ConfirmCore,
		},
		TLS: secure, Renew: cfg.TLS.Renew, Transport: cfg.Transport, Stream: opts.Stream, Receiver: counter{u}, Report: u.report,
		Handlers: opts.Handlers,
	}
	return u, nil
}

func (u *Uplink) report() link.Report {
	r := link.Report{Backlog: int64(u.opts.Backlog())}
	for lane := range u.oldest {
		if at := u.oldest[lane].Load(); at != 0 {
			r.Lag = max(r.Lag, time.Duration(u.opts.Now()-at).Truncate(time.Second))
		}
	}
	return r
}

// Open returns a session on the link, which it first dials if it is down.
func (u *Uplink) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	conn, err := u.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{uplink: u, conn: conn, lane: lane}
	if u.cfg.Confirm == ConfirmCore {
		return relaySession{s}, nil
	}
	return s, nil
}

// live returns the link, or nil if it is down.
func (u *Uplink) live() *link.Conn {
	if conn := u.conn.Load(); conn != nil && conn.Err() == nil {
		return conn
	}
	return nil
}

func (u *Uplink) connect(ctx context.Context) (conn *link.Conn, err error) {
	if conn = u.live(); conn != nil {
		return conn, nil
	}
	select {
	case u.dialing <- struct{}{}:
		defer func() { <-u.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if conn = u.live(); conn == nil {
		if conn, err = dial(ctx, u.dialer, u.cfg.Address); err == nil {
			u.adopt(conn)
		}
	}
	return conn, err
}

// dial returns a link to the first of the hubs that admits it.
func dial(ctx context.Context, dialer link.Dialer, addresses []string) (*link.Conn, error) {
	var failures []string
	for _, address := range addresses {
		attempt, cancel := context.WithTimeout(ctx, 55*time.Second/time.Duration(len(addresses)))
		conn, err := dialer.Dial(attempt, address)
		cancel()
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err.Error())
	}
	return nil, errors.New(strings.Join(failures, "; and "))
}

// adopt makes conn the link that lanes use. The caller holds dialing.
func (u *Uplink) adopt(conn *link.Conn) {
	u.opts.Log.Info("linked", "hub", conn.Hub, "address", conn.Address, "transport", conn.Transport)
	if old := u.conn.Swap(conn); old != nil {
		old.Close(errors.New("the edge is returning to a hub that it prefers"))
		if old.Address != conn.Address {
			u.lastVisit.Store(0)
		}
	}
	u.tending.Go(func() { u.tend(conn) })
	if u.cfg.Transport == link.Auto && conn.Transport == link.QUIC {
		u.tending.Go(func() { u.escapeLoss(conn) })
	}
}

// Close tells the hub that this site is stopping.
func (u *Uplink) Close() error {
	u.end()
	u.tending.Wait()
	return nil
}

// Status describes an uplink's latest link.
type Status struct {
	Hub       string         `json:"hub"`
	Address   string         `json:"address"`
	Transport link.Transport `json:"transport"`
	Protocol  int            `json:"protocol"`
	BytesIn   int64          `json:"bytes_in"`
	BytesOut  int64          `json:"bytes_out"`
}

// Status returns a snapshot, which is empty while the link is down.
func (u *Uplink) Status() Status {
	c := u.live()
	if c == nil {
		return Status{}
	}
	stats := c.Stats()
	return Status{c.Hub, c.Address, c.Transport, c.Version, stats.BytesIn, stats.BytesOut}
}

// A session is one lane's use of a link. Closing it leaves the link up: whatever
// the next session sends again, the hub knows by its place.
type session struct {
	uplink *Uplink
	conn   *link.Conn
	lane   message.Lane
}

func (s *session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.conn.Stored(s.lane), Messages: link.MaxMessages, Bytes: 256 << 10, InFlight: 32}
}

func (s *session) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	last := batch.Items[len(batch.Items)-1].Mark
	out := link.Batch{Run: last.Run, End: last.Place, Items: make([]link.Item, 0, len(batch.Items))}
	for i := range batch.Items {
		it := &batch.Items[i]
		m := it.Message
		if echo := m.Ingress == s.uplink.opts.Name || m.Site == s.conn.Hub || slices.Contains(m.Via, s.conn.Hub); !echo {
			out.Items = append(out.Items, link.Item{Place: it.Mark.Place, Message: shared.Addressed(it)})
		}
	}
	wait, err := s.conn.Send(ctx, s.lane, &out)
	if errors.Is(err, link.ErrTooLarge) {
		return nil, &egress.Refusal{Reason: err}
	} else if err != nil {
		return nil, err
	}
	oldest, received := &s.uplink.oldest[s.lane], batch.Items[0].Message.Received
	return func(ctx context.Context) error {
		oldest.Store(received)
		defer oldest.Store(0)
		return wait(ctx)
	}, nil
}

func (s *session) Alive(context.Context) error { return s.conn.Err() }

func (s *session) Close() {}

type relaySession struct{ *session }

func (s relaySession) Delivered() (message.Cursor, <-chan struct{}) {
	progress, more := s.conn.Progress(s.lane)
	return progress.Delivered, more
}
