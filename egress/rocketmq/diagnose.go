package rocketmq

import (
	"context"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose asks a name server for its brokers.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	egress.Reach(ctx, New(*c, egress.Notes{}), r, "a name server answers and knows of a broker; rights to a topic show only when it is sent to")
}
