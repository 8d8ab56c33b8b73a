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

// Every hub queues every command, so a standby's queue empties only when the edge visits it:
// soon after commands have come, and now and then in any case for those that only the standby
// has. A visit also tells the standby that the site is not offline.
const (
	busyVisit  = time.Minute
	visitQuiet = 3 * time.Second
	visitAfter = 10_000 // commands, however soon
)

// visitStandbys visits the hubs that come after the one in use. Those before it are tried by goBack.
func (u *Uplink) visitStandbys(l *line) {
	standbys := u.cfg.Address[slices.Index(u.cfg.Address, l.conn.Address)+1:]
	u.recall(l)
	var missed []string
	var pause time.Duration
	var retry time.Time
	for len(standbys) > 0 && shared.Sleep(l.ctx, firstRetry) {
		switch {
		case u.visitDue():
			u.commands.Store(0)
			u.lastVisit.Store(u.opts.Now())
			missed = slices.Clone(standbys)
		case len(missed) == 0 || time.Now().Before(retry):
			continue
		}
		missed = slices.DeleteFunc(missed, func(address string) bool { return u.visit(l.ctx, address) })
		pause = min(max(2*pause, firstRetry), slowestRetry)
		if len(missed) == 0 {
			pause = 0
		}
		retry = time.Now().Add(pause)
	}
	if len(missed) > 0 {
		u.lastVisit.Store(0)
	}
}

// recall asks a hub, once, which commands this site took from it before its disk was replaced.
func (u *Uplink) recall(l *line) {
	if _, asked := u.recalled.Load(l.conn.Address); asked || !u.inbox.Blank() {
		return
	}
	fingerprints, err := link.Call[[]byte](l.ctx, l.conn, shared.RequestTaken, struct{}{})
	if err == nil { // A hub of version 1 cannot say.
		u.inbox.Recall(fingerprints)
		u.recalled.Store(l.conn.Address, nil)
	}
}

func (u *Uplink) visitDue() bool {
	last, commands := u.lastVisit.Load(), u.commands.Load()
	since := time.Duration(u.opts.Now() - last)
	return last == 0 || since >= shared.VisitEvery || commands > 0 && since >= busyVisit || commands >= visitAfter
}

// visit takes what a standby hub has queued for this site, and reports whether it was there.
func (u *Uplink) visit(ctx context.Context, address string) bool {
	visitor := u.dialer
	visitor.Hello.Visit, visitor.Hello.Delivered, visitor.Hello.Keeps = true, false, false
	visitor.Receiver = u.inbox
	conn, err := visitor.Dial(ctx, address)
	if err != nil {
		u.opts.Log.Debug("cannot visit a standby hub", "cause", err)
		return false
	}
	if l := u.live(); l != nil {
		u.tellElsewhere(conn, l.conn.Hub)
	}
	ctx, cancel := context.WithTimeout(ctx, busyVisit)
	defer cancel()
	for heard := int64(0); shared.Sleep(ctx, visitQuiet) && conn.Stats().BytesIn > heard; {
		heard = conn.Stats().BytesIn
	}
	conn.Close(errors.New("the visit is over"))
	<-conn.Ended()
	return true
}

// A counter passes commands on, and counts them towards the next visit.
type counter struct{ uplink *Uplink }

func (c counter) Receive(ctx context.Context, lane message.Lane, b *link.Batch) (func(context.Context) error, error) {
	c.uplink.commands.Add(int64(len(b.Items)))
	return c.uplink.inbox.Receive(ctx, lane, b)
}
