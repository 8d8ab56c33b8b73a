package grpc

import (
	"context"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose makes a health check, and no other call.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	egress.Reach(ctx, New(*c), r, "the service answers; whether it takes the token shows only when it is sent to")
}
