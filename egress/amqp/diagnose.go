package amqp

import (
	"context"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose logs in.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	egress.Reach(ctx, New(*c), r, "the broker takes the login; rights to an address show only when it is sent to")
}
