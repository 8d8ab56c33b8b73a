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

// Beyond asks the hub in use.
func (u *Uplink) Beyond(ctx context.Context, q egress.Search) (sites []string) {
	if l := u.live(); l != nil && !slices.Contains(q.Passed, l.conn.Hub) {
		sites, _ = link.Call[[]string](ctx, l.conn, shared.RequestBeyond, q) // Whoever still waits asks again.
	}
	return sites
}

func (u *Uplink) answerLoosen(ctx context.Context, _ *link.Conn, _ struct{}) (struct{}, error) {
	return struct{}{}, egress.Loosen(ctx, u.opts.Buffer)
}
