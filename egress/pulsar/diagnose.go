package pulsar

import (
	"context"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose makes a lookup, and no producer.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	egress.Reach(ctx, New(*c, "sluice.doctor"), r, "a broker takes the login; rights to a topic show only when it is sent to")
}
