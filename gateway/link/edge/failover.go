package edge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

// An edge leaves its hub for another in four cases:
//
//   - The link breaks, and the lanes dial again.
//   - Messages wait, the hub has been silent for some seconds, and another answers meanwhile.
//   - The hub says that it is stopping.
//   - The hub cannot deliver this site's messages and another can, or a preferred hub is back.
//
// In the last two the hub is alive, so the edge has it finish first. None of this is needed
// for exactly once in Kafka, which holds however an edge moves. An edge that a full ring has bound to its hub
// does not move: see egress/spill.go.

const (
	// Another hub is tried again ever more rarely, since each try costs bytes.
	firstRetry, slowestRetry = 5 * time.Second, 5 * time.Minute
	slowestEscape            = 30 * time.Second // while messages wait for a stalled hub

	silenceLimit = link.Heartbeat + 1500*time.Millisecond
	silenceTick  = 500 * time.Millisecond

	finishTimeout = 15 * time.Second // more than a hub takes
	answerTimeout = 2 * time.Second  // for what only spares some repeats, or a finding
)

var (
	errMoving   = errors.New("the edge is moving to another hub")
	errStopping = errors.New("the hub is stopping")
)

// leaveIfSilent tells a dead hub from a slow line by a race: another hub completes a whole
// handshake while this one says nothing, though it owes a heartbeat and an answer to a ping.
func (u *Uplink) leaveIfSilent(l *line) {
	var waitingSince time.Time
	limit, pause := silenceLimit+l.conn.Handshake/2, time.Second
	for shared.Sleep(l.ctx, silenceTick) {
		silence := l.conn.Stats().Silence
		if silence < 2*silenceTick || u.opts.Backlog() == 0 {
			waitingSince = time.Time{}
			continue
		}
		if waitingSince.IsZero() {
			waitingSince = time.Now()
			if silence < link.Heartbeat { // It was heard since messages began to wait.
				waitingSince = waitingSince.Add(-silence)
			}
		}
		waited := time.Since(waitingSince)
		if waited >= link.Heartbeat {
			l.conn.Ping()
		}
		if waited < limit {
			continue
		}
		next, err := u.dial(l.ctx, u.others(l.conn.Address), func(context.Context, *link.Conn) error {
			if l.conn.Stats().Silence < time.Since(waitingSince) {
				return errors.New("the hub in use has answered after all")
			}
			return nil
		})
		if err == nil {
			u.opts.Log.Warn("the hub has stopped answering, and another answers", "hub", l.conn.Hub, "next", next.Hub)
			u.move(l, next, false)
		}
		shared.Sleep(l.ctx, pause)
		pause = min(2*pause, slowestEscape)
	}
}

// health asks a hub about its egresses. Its Used has those of every hub that was asked.
func (u *Uplink) health(ctx context.Context, conn *link.Conn, query shared.HealthQuery) (shared.Health, error) {
	h, err := link.Call[shared.Health](ctx, conn, shared.RequestHealth, query)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.used = shared.Union(u.used, h.Used)
	h.Used = u.used
	return h, err
}

// leaveIfStalled moves to a hub at which fewer of this site's egresses are failing.
func (u *Uplink) leaveIfStalled(l *line) {
	for pause := time.Second; ; pause = min(2*pause, slowestEscape) {
		began := time.Now()
		here, err := u.health(l.ctx, l.conn, shared.HealthQuery{UntilStalled: true})
		if err != nil {
			return
		}
		if time.Since(began) > slowestEscape {
			pause = time.Second
		}
		next, err := u.dial(l.ctx, u.others(l.conn.Address), func(ctx context.Context, conn *link.Conn) error {
			there, err := u.health(ctx, conn, shared.HealthQuery{})
			if err == nil && shared.Overlap(there.Used, slices.Concat(there.Unready, there.Paused)) >= shared.Overlap(there.Used, here.Stalled) {
				err = fmt.Errorf("hub %s cannot deliver either", conn.Address)
			}
			return err
		})
		if err == nil {
			u.opts.Log.Warn("the hub cannot deliver, and another can", "hub", l.conn.Hub, "egress", strings.Join(here.Stalled, ", "), "next", next.Hub)
			u.move(l, next, true)
		} else {
			u.opts.Log.Debug("staying on a hub that cannot deliver", "cause", err)
		}
		shared.Sleep(l.ctx, pause)
	}
}

// goBack moves to a preferred hub, once that can deliver as much as the one in use.
func (u *Uplink) goBack(l *line) {
	preferred := u.cfg.Address[:slices.Index(u.cfg.Address, l.conn.Address)]
	for pause, waits := firstRetry, 0; len(preferred) > 0 && shared.Sleep(l.ctx, pause); waits++ {
		if waits > 1 {
			pause = min(2*pause, slowestRetry)
		}
		next, err := u.dial(l.ctx, preferred, func(ctx context.Context, conn *link.Conn) error {
			// A hub of version 1 says nothing, and is taken to be well.
			here, _ := u.health(ctx, l.conn, shared.HealthQuery{})
			there, _ := u.health(ctx, conn, shared.HealthQuery{})
			failing := shared.Overlap(there.Used, here.Stalled)
			switch {
			case shared.Overlap(there.Used, there.Unready) > failing:
				return fmt.Errorf("hub %s cannot deliver yet", conn.Address)
			case here.Behind && pause < slowestEscape && failing+shared.Overlap(there.Used, here.Paused) == 0:
				// It would all cross the line again. But an egress that lingers is always behind.
				return errors.New("the hub in use is still delivering this site's backlog")
			}
			return conn.Err()
		})
		if err == nil {
			u.move(l, next, true)
		} else {
			u.opts.Log.Debug("staying on a standby hub", "cause", err)
		}
	}
}

// move replaces a line, unless that has ended meanwhile, or the site has become bound to its hub.
func (u *Uplink) move(l *line, next *link.Conn, alive bool) {
	end, err := u.beginChange(l.ctx)
	if err != nil {
		u.dismiss(next)
		return
	}
	if bound, err := u.boundTo(); err != nil || bound != "" && bound != next.Address || u.live() != l {
		end()
		u.dismiss(next)
		return
	}
	defer end()
	if alive {
		u.handOver(l, errMoving)
		u.tellElsewhere(l.conn, next.Hub)
	}
	u.adopt(next)
	l.finish(errMoving)
}

// handOver has a hub finish, and the lanes take in all that it then says. The caller holds changing.
func (u *Uplink) handOver(l *line, cause error) {
	ctx, cancel := context.WithTimeout(l.ctx, finishTimeout)
	defer cancel()
	finished, err := link.Call[shared.Finished](ctx, l.conn, shared.RequestFinish, struct{}{})
	if err == nil {
		l.finished.Store(&finished)
		u.takeBack(finished.Back)
	}
	l.finish(cause)
	ctx, cancel = context.WithTimeout(l.conn.Context(), answerTimeout)
	defer cancel()
	for l.relays.Load() > 0 && shared.Sleep(ctx, 5*time.Millisecond) {
	}
}

// keptHandbacks is how many hubs in a row can hand a lane's messages back with none repeated.
const keptHandbacks = 2 * maxAddresses

// takeBack remembers what a hub's egresses have had, to tell the next hub with each message.
func (u *Uplink) takeBack(lanes [message.Lanes]shared.Handback) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for id, back := range lanes {
		if back.To > 0 {
			all := append(slices.Clip(u.handbacks[id]), back)
			u.handbacks[id] = all[max(len(all)-keptHandbacks, 0):]
		}
	}
}

func (u *Uplink) tellElsewhere(conn *link.Conn, hub string) {
	ctx, cancel := context.WithTimeout(u.life, answerTimeout+conn.Handshake)
	defer cancel()
	_, _ = link.Call[struct{}](ctx, conn, shared.RequestElsewhere, hub) // The next visit tells it again.
}

// answerLeave hands over from a hub that is stopping. The lanes then dial as after a break.
func (u *Uplink) answerLeave(ctx context.Context, conn *link.Conn, _ struct{}) (none struct{}, err error) {
	end, err := u.beginChange(ctx)
	if err != nil {
		return none, err
	}
	defer end()
	if l := u.live(); l != nil && l.conn == conn {
		u.handOver(l, errStopping)
		u.stopping = conn.Address
	}
	conn.Close(errStopping)
	return none, nil
}

// escapeLoss moves a link from QUIC to TCP if that would be faster. It tries once.
// The hub is the same, so nothing is repeated or reordered.
func (u *Uplink) escapeLoss(l *line) {
	for !l.conn.FasterOnTCP() {
		if !shared.Sleep(l.ctx, time.Second/2) {
			return
		}
	}
	// The hub ends this link before it admits the next, and no lane must dial then.
	end, err := u.beginChange(l.ctx)
	if err != nil {
		return
	}
	defer end()
	if u.live() != l {
		return
	}
	u.opts.Log.Info("the line loses packets, which slows QUIC; trying TCP", "address", l.conn.Address)
	overTCP := u.dialer
	overTCP.Transport = link.TCP
	next, err := overTCP.Dial(u.life, l.conn.Address)
	if err != nil {
		u.opts.Log.Info("staying on QUIC", "cause", err)
		return
	}
	u.adopt(next)
}
