package edge

import (
	"context"
	"errors"
	"slices"
	"time"

	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

const (
	// A preferred hub is tried again ever more rarely, since each try costs bytes.
	firstReturn, slowestReturn = 5 * time.Second, 5 * time.Minute

	// Every hub queues every command, so a standby's queue empties only when the
	// edge visits it: soon after commands have come, and now and then in any case
	// for those that only the standby has.
	busyVisit, idleVisit = time.Minute, time.Hour
	visitQuiet           = 3 * time.Second
	visitAfter           = 10_000 // commands, however soon
)

// tend looks after the other hubs for as long as conn is up.
func (u *Uplink) tend(conn *link.Conn) {
	defer func() { <-conn.Ended() }()
	defer context.AfterFunc(u.life, func() { conn.Close(errors.New("the edge is stopping")) })()
	ctx, at := conn.Context(), slices.Index(u.cfg.Address, conn.Address)
	preferred, standbys := u.cfg.Address[:at], u.cfg.Address[at+1:]
	if len(u.cfg.Address) == 1 {
		<-ctx.Done()
		return
	}
	for pause, due := firstReturn, time.Now(); shared.Sleep(ctx, firstReturn); {
		if len(preferred) > 0 && !time.Now().Before(due) {
			u.goBack(ctx, preferred)
			due, pause = time.Now().Add(pause), min(2*pause, slowestReturn)
		}
		if len(standbys) > 0 && u.visitDue() {
			u.commands.Store(0)
			u.lastVisit.Store(u.opts.Now())
			for _, address := range standbys {
				u.visit(ctx, address)
			}
		}
	}
}

// escapeLoss moves a link from QUIC to TCP if that would be faster. It tries once.
// The hub is the same, so nothing is repeated or reordered.
func (u *Uplink) escapeLoss(conn *link.Conn) {
	for !conn.FasterOnTCP() {
		if !shared.Sleep(conn.Context(), time.Second/2) {
			return
		}
	}
	select {
	case u.dialing <- struct{}{}: // the hub ends conn before it admits the next, and no lane must dial then
		defer func() { <-u.dialing }()
	case <-conn.Context().Done():
		return
	}
	if u.live() != conn {
		return
	}
	u.opts.Log.Info("the line loses packets, which slows QUIC; trying TCP", "address", conn.Address)
	overTCP := u.dialer
	overTCP.Transport = link.TCP
	if next, err := overTCP.Dial(u.life, conn.Address); err == nil {
		u.adopt(next)
	} else {
		u.opts.Log.Info("staying on QUIC", "cause", err)
	}
}

func (u *Uplink) goBack(ctx context.Context, preferred []string) {
	conn, err := dial(ctx, u.dialer, preferred)
	if err != nil {
		u.opts.Log.Debug("staying on a standby hub", "cause", err)
		return
	}
	select {
	case u.dialing <- struct{}{}:
		if ctx.Err() == nil {
			u.adopt(conn)
			conn = nil
		}
		<-u.dialing
	case <-ctx.Done():
	}
	if conn != nil {
		conn.Close(errors.New("the edge is dialing anew"))
		<-conn.Ended()
	}
}

func (u *Uplink) visitDue() bool {
	last, commands := u.lastVisit.Load(), u.commands.Load()
	since := time.Duration(u.opts.Now() - last)
	return last == 0 || since >= idleVisit || commands > 0 && since >= busyVisit || commands >= visitAfter
}

// visit takes what a standby hub has queued for this site.
func (u *Uplink) visit(ctx context.Context, address string) {
	visitor := u.dialer
	visitor.Hello.Visit, visitor.Hello.Delivered, visitor.Receiver = true, false, u.inbox
	conn, err := visitor.Dial(ctx, address)
	if err != nil {
		u.opts.Log.Debug("cannot visit a standby hub", "cause", err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, busyVisit)
	defer cancel()
	for heard := int64(0); shared.Sleep(ctx, visitQuiet) && conn.Stats().BytesIn > heard; {
		heard = conn.Stats().BytesIn
	}
	conn.Close(errors.New("the visit is over"))
	<-conn.Ended()
}

// A counter passes commands on, and counts them towards the next visit.
type counter struct{ *Uplink }

func (c counter) Receive(ctx context.Context, lane message.Lane, b *link.Batch) (func(context.Context) error, error) {
	c.commands.Add(int64(len(b.Items)))
	return c.inbox.Receive(ctx, lane, b)
}
