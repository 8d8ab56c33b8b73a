package rabbitmq

import (
	"context"
	"log/slog"

	"sluice/egress"
	"sluice/internal/diagnosis"
)

// Diagnose logs in and looks for the exchange. It declares nothing.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	own, proved := *c, "the broker takes the login, and has the exchange"
	own.Queues = nil
	if c.ExchangeType != "" {
		own.Exchange, own.ExchangeType, proved = "", "", "the broker takes the login"
	}
	egress.Reach(ctx, New(own, r.Site+"/doctor", slog.New(slog.DiscardHandler)), r, proved+"; the right to write shows only when it is sent to")
}
