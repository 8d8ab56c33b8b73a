package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"sluice/egress"
	"sluice/tests/harness"
)

var toPostgres = scenario{"postgres", "A backlog into PostgreSQL.", runPostgres}

func runPostgres(b *bench) []row {
	const perSecond, batch = 80_000, 8 << 10 // as many rows as Sluice puts in a transaction
	p := harness.StartPostgres(b, nil)
	columns := []string{"id", "site", "topic", "key", "time", "payload"}
	b.describe("PostgreSQL", p.SQL(b, "SHOW server_version"), "Default settings, and the default table.", "Committed and synced.")
	b.publishDrain("PostgreSQL", b.compare("PostgreSQL", core{
		client: "pgx COPY", egress: fmt.Sprintf("type: postgres, url: %q", p.URL()), perSecond: perSecond,
		create: func(topic string) {
			p.SQL(b, fmt.Sprintf("CREATE TABLE %q (id text, site text, topic text, key text, time timestamptz, payload jsonb); CHECKPOINT", topic))
		},
		bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
			conn, err := pgx.Connect(ctx, p.URL())
			b.must(err)
			b.Cleanup(func() { _ = conn.Close(context.Background()) })
			return b.batching(batch, perSecond, func(items []*egress.Item) error {
				now := time.Now()
				_, err := conn.CopyFrom(ctx, pgx.Identifier{topic}, columns, pgx.CopyFromSlice(len(items), func(i int) ([]any, error) {
					m := items[i].Message
					return []any{m.ID.String(), m.Site, m.Topic, string(items[i].Key), now, m.Payload}, nil
				}))
				return err
			})
		},
	}))
	return nil
}
