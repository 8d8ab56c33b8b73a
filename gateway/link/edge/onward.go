package edge

import (
	"context"
	"slices"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

var _ egress.Onward = (*Uplink)(nil)

// Addresses returns those of the config.
func (u *Uplink) Addresses() []string { return u.cfg.Address }

// Up reports whether the line takes batches.
func (u *Uplink) Up() bool { return u.live() != nil }

// OnlyHub names the hub of an uplink that has one, once that has answered.
func (u *Uplink) OnlyHub() string {
	if l := u.line.Load(); l != nil && len(u.cfg.Address) == 1 {
		return l.conn.Hub
	}
	return ""
}

// Beyond asks the hub in use.
func (u *Uplink) Beyond(ctx context.Context, q egress.Search) (found egress.Survey) {
	switch l := u.live(); {
	case l == nil:
		if hub := u.OnlyHub(); hub != "" && !q.Full { // A ring that is cut is a ring still.
			found.Sites = []string{hub}
		}
	case slices.Contains(q.Passed, l.conn.Hub):
		found.Ring = l.conn.Hub == q.Passed[0] && len(q.Passed) > 2
	default:
		found, _ = link.Call[egress.Survey](ctx, l.conn, shared.RequestBeyond, q) // Whoever still waits asks again.
	}
	return found
}

func (s relaySession) Hub() string { return s.line.conn.Hub }

func (s relaySession) Flush(ctx context.Context, q egress.Flush) (message.Cursor, error) {
	if !s.line.conn.Keeps {
		return nil, egress.ErrNoFlush
	}
	q.Passed = shared.Union(q.Passed, []string{s.uplink.opts.Site})
	aside, err := link.Call[[]byte](ctx, s.line.conn, shared.RequestFlush, q)
	if err != nil {
		return nil, err
	}
	return message.ParseCursor(aside)
}

func (s relaySession) Stay(bind func(address string) error) error {
	end, err := s.uplink.beginChange(s.line.ctx)
	if err != nil {
		return context.Cause(s.line.ctx)
	}
	defer end()
	if s.line.ctx.Err() != nil {
		return context.Cause(s.line.ctx)
	}
	return bind(s.line.conn.Address)
}

// boundTo returns the address of the one hub that the site may use, or "". One that the config no longer lists does not bind it.
func (u *Uplink) boundTo() (string, error) {
	bound, err := egress.BoundTo(u.opts.Buffer, u.opts.Name)
	for _, address := range bound {
		if len(u.cfg.Address) > 1 && slices.Contains(u.cfg.Address, address) {
			return address, nil
		}
	}
	return "", err
}

func (u *Uplink) answerLoosen(ctx context.Context, _ *link.Conn, _ struct{}) (struct{}, error) {
	return struct{}{}, egress.Loosen(ctx, u.opts.Buffer)
}
