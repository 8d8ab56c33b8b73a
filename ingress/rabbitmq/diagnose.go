package rabbitmq

import (
	"context"

	"sluice/internal/diagnosis"
)

// Diagnose logs in, and neither declares nor consumes.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	if conn, err := c.Dial(ctx, r.Site+"/doctor"); r.OK(err) {
		conn.Close()
		r.Passf("the broker takes the login; the right to read shows only when the gateway runs")
	}
}
