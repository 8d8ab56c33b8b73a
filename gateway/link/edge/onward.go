package edge

import (
	"context"
	"slices"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
)

var _ egress.Onward = (*Uplink)(nil)

// OnlyHub names the hub of an uplink that has one, once that has answered.
func (u *Uplink) OnlyHub() string {
	if l := u.line.Load(); l != nil && len(u.cfg.Address) == 1 {
		return l.conn.Hub
	}
	return ""
}

// Beyond names the hub in use, and the sites that its links lead to.
func (u *Uplink) Beyond(ctx context.Context, passed []string) []string {
	l := u.live()
	if l == nil {
		return nil
	}
	var sites []string
	if !slices.Contains(passed, l.conn.Hub) {
		sites, _ = link.Call[[]string](ctx, l.conn, shared.RequestBeyond, passed) // Whoever still waits asks again.
	}
	return append(sites, l.conn.Hub)
}

// HubIsFull asks the hub in use.
func (u *Uplink) HubIsFull(ctx context.Context) bool {
	l := u.live()
	if l == nil {
		return false
	}
	h, err := link.Call[shared.Health](ctx, l.conn, shared.RequestHealth, shared.HealthQuery{})
	return err == nil && h.Full
}

func (u *Uplink) answerLoosen(ctx context.Context, _ *link.Conn, _ struct{}) (struct{}, error) {
	return struct{}{}, egress.Loosen(ctx, u.opts.Buffer)
}
