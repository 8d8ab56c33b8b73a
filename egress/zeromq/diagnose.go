package zeromq

import (
	"context"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose greets the peer that the egress dials, if it dials one.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	if c.Address == "" {
		return
	}
	if r.Live {
		r.Skipf("a running gateway may have this peer, so it is not dialed again")
	} else if d, err := New(*c); r.OK(err) {
		defer d.Close()
		egress.Reach(ctx, d, r, "the peer completes the handshake")
	}
}
