// Package edge is the dialling end of a site link. Its Uplink delivers to a hub, and
// takes the commands that come back. failover.go says when it changes hub.
//
// It keeps in the buffer, besides its link.Inbox:
//
//	link/NAME/term   the Term of its hello
//	link/NAME/sent/LANE   what a lane with a quota has sent today, as JSON
package edge

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// Options are what an Uplink needs of its site.
type Options struct {
	Name, Site, Release string
	Run                 uint64           // the buffer's
	Now                 func() int64     // the buffer's steady clock
	Backlog             func() uint64    // this egress's, to tell the hub
	Buffer              *buffer.Buffer   // remembers which commands it has had
	Input               *ingress.Input   // takes what comes down the link
	Handlers            link.Handlers    // answer the hub's requests
	Fleet               *link.Management // nil unless the site is managed by this link's hubs
	Paused              func() bool      // whether this egress is; needed only with Fleet
	Paired              bool             // the site has a link ingress too
	Log                 *slog.Logger

	// Stream, if set, replaces the network.
	Stream func(ctx context.Context, address string) (net.Conn, error)
}

// An Uplink is an edge's Destination. Its lanes share one link, to one of its hubs.
type Uplink struct {
	cfg    Config
	opts   Options
	inbox  *shared.Inbox
	meters [message.Lanes]*meter // nil for a lane with no allowance

	life    context.Context
	end     context.CancelFunc
	tending sync.WaitGroup

	// changing is held to replace line. It guards termSet and stopping.
	changing chan struct{}
	line     atomic.Pointer[line]
	dialer   link.Dialer // does not change once termSet
	termSet  bool
	stopping string // the address of a hub that has said so, which is dialled last

	oldest    [message.Lanes]atomic.Int64 // when the first message in flight came in, or zero
	commands  atomic.Int64                // received since the other hubs were last visited
	lastVisit atomic.Int64                // by the steady clock, or zero
	recalled  sync.Map                    // has as its keys the addresses that have answered recall

	mu        sync.Mutex
	used      []string // the hubs' egresses that this site's messages have gone to
	handbacks [message.Lanes][]shared.Handback
}

// New returns an uplink. It dials when it is first opened.
func New(cfg Config, opts Options) (*Uplink, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	inbox, err := shared.NewInbox(opts.Input, opts.Buffer)
	if err != nil {
		return nil, err
	}
	u := &Uplink{cfg: cfg, opts: opts, inbox: inbox, changing: make(chan struct{}, 1)}
	for lane := range message.Lanes {
		if allowance, metered := cfg.Lanes[lane.String()]; metered {
			u.meters[lane], err = openMeter(allowance, opts.Buffer, "link/"+opts.Name+"/sent/"+lane.String(), opts.Buffer.Date)
		}
		if err != nil {
			return nil, err
		}
	}
	u.life, u.end = context.WithCancel(context.Background())
	handlers := link.Handlers{shared.RequestLeave: link.Answer(u.answerLeave), shared.RequestLoosen: link.Answer(u.answerLoosen)}
	maps.Copy(handlers, opts.Handlers)
	if opts.Fleet != nil {
		maps.Copy(handlers, opts.Fleet.Handlers)
	}
	u.dialer = link.Dialer{
		Hello: link.Hello{
			Site: opts.Site, Egress: opts.Name, Run: opts.Run, Release: opts.Release,
			TimeoutMS: cmp.Or(cfg.Timeout, defaultTimeout).Milliseconds(), Bandwidth: int64(cfg.Bandwidth),
			Delivered: cfg.Confirm == ConfirmCore, Keeps: cfg.Confirm != ConfirmHub, Roams: len(cfg.Address) > 1,
		},
		TLS: secure, Renew: cfg.TLS.Renew, Transport: cfg.Transport, Stream: opts.Stream, Receiver: counter{u}, Report: u.report,
		Handlers: handlers, Memory: link.NewMemory(opts.Input.Budget()),
	}
	if opts.Fleet != nil {
		u.tending.Go(u.linkWhilePaused)
	}
	return u, nil
}

// linkWhilePaused dials in place of the lanes, or a hub that paused this egress could not resume it.
func (u *Uplink) linkWhilePaused() {
	for shared.Sleep(u.life, firstRetry) {
		if u.live() == nil && u.opts.Paused() {
			_, _ = u.connect(u.life) // It is tried again.
		}
	}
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
	l, err := u.connect(ctx)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	s := &session{uplink: u, line: l, lane: lane, handbacks: u.handbacks[lane]}
	u.mu.Unlock()
	// A hub of version 1 cannot say what is delivered for each site by itself, so it is
	// waited for only where the config insists.
	if !l.conn.Keeps && !l.conn.Delivered {
		return s, nil
	}
	l.relays.Add(1)
	return relaySession{s}, nil
}

// live returns the line, or nil if it takes no batches.
func (u *Uplink) live() *line {
	if l := u.line.Load(); l != nil && l.ctx.Err() == nil {
		return l
	}
	return nil
}

// beginChange waits for the right to replace the line.
func (u *Uplink) beginChange(ctx context.Context) (end func(), err error) {
	select {
	case u.changing <- struct{}{}:
		return func() { <-u.changing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (u *Uplink) connect(ctx context.Context) (*line, error) {
	if l := u.live(); l != nil {
		return l, nil
	}
	end, err := u.beginChange(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	if l := u.live(); l != nil {
		return l, nil
	}
	if err := u.setTerm(ctx); err != nil {
		return nil, err
	}
	addresses := u.cfg.Address
	if u.stopping != "" {
		addresses, u.stopping = append(u.others(u.stopping), u.stopping), ""
	}
	conn, err := u.dial(ctx, addresses, func(context.Context, *link.Conn) error { return nil })
	if err != nil {
		return nil, err
	}
	return u.adopt(conn), nil
}

func (u *Uplink) others(address string) []string {
	return slices.DeleteFunc(slices.Clone(u.cfg.Address), func(other string) bool { return other == address })
}

// setTerm reads the term, and under confirm: hub raises it. A site's cursor in the core stands
// for all that the site sent before in the same term. That holds only while the edge keeps every
// message until it is delivered, so what it has once freed early must be of an earlier term.
func (u *Uplink) setTerm(ctx context.Context) error {
	if u.termSet {
		return nil
	}
	key := "link/" + u.opts.Name + "/term"
	value, _, err := u.opts.Input.Get(key)
	if err != nil {
		return err
	}
	term, _ := binary.Uvarint(value)
	if !u.dialer.Hello.Keeps {
		var batch buffer.Batch
		batch.Put(key, binary.AppendUvarint(nil, term+1))
		if err := u.opts.Buffer.Write(ctx, &batch); err != nil {
			return err
		}
	}
	u.dialer.Hello.Term, u.termSet = term, true
	return nil
}

// adopt makes conn the link that lanes use. The caller holds changing.
func (u *Uplink) adopt(conn *link.Conn) *line {
	u.opts.Log.Info("linked", "hub", conn.Hub, "address", conn.Address, "transport", conn.Transport)
	l := newLine(conn)
	if old := u.line.Swap(l); old != nil {
		old.conn.Close(errMoving)
		if old.conn.Address != conn.Address {
			u.lastVisit.Store(0)
		}
	}
	u.tending.Go(func() {
		defer context.AfterFunc(u.life, func() { conn.Close(errors.New("the edge is stopping")) })()
		<-conn.Ended()
	})
	if u.opts.Fleet != nil {
		_ = u.opts.Fleet.Linked(conn) // Only a hub refuses a link.
	}
	if len(u.cfg.Address) > 1 {
		for _, tend := range []func(*line){u.leaveIfSilent, u.leaveIfStalled, u.goBack, u.visitStandbys} {
			u.tending.Go(func() { tend(l) })
		}
	}
	if u.cfg.Transport == link.Auto && conn.Transport == link.QUIC {
		u.tending.Go(func() { u.escapeLoss(l) })
	}
	return l
}

// Close tells the hub that this site is stopping.
func (u *Uplink) Close() error {
	u.end()
	u.tending.Wait()
	for _, m := range u.meters {
		if m != nil {
			m.close()
		}
	}
	return nil
}

// Held says which lanes wait for their allowance.
func (u *Uplink) Held() string {
	var held []string
	for lane := range message.Lanes {
		if m := u.meters[lane]; m != nil && m.status().Held != "" {
			held = append(held, fmt.Sprintf("lane %s %s", lane, m.status().Held))
		}
	}
	return strings.Join(held, ", and ")
}

// Status describes an uplink's latest link.
type Status struct {
	Hub       string         `json:"hub"`
	Address   string         `json:"address"`
	Transport link.Transport `json:"transport"`
	Protocol  int            `json:"protocol"`
	BytesIn   int64          `json:"bytes_in"`
	BytesOut  int64          `json:"bytes_out"`

	Lanes map[string]LaneUsage `json:"lanes,omitempty"` // those with an allowance
}

// Status returns a snapshot, which has only Lanes while the link is down.
func (u *Uplink) Status() Status {
	lanes := map[string]LaneUsage{}
	for lane := range message.Lanes {
		if m := u.meters[lane]; m != nil {
			lanes[lane.String()] = m.status()
		}
	}
	l := u.live()
	if l == nil {
		return Status{Lanes: lanes}
	}
	c, stats := l.conn, l.conn.Stats()
	return Status{c.Hub, c.Address, c.Transport, c.Version, stats.BytesIn, stats.BytesOut, lanes}
}
