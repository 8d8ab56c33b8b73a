package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"sluice/egress"
)

// upsertSQL leaves the types of its parameters to the server. It then reads them as COPY
// would, where a cast would cut a text that is too long for its column.
func (t *table) upsertSQL() string {
	var values, updates []string
	for i, c := range t.columns {
		values = append(values, fmt.Sprint("$", i+1))
		if !slices.Contains(t.keys, c) {
			updates = append(updates, quote(c.Name)+" = excluded."+quote(c.Name))
		}
	}
	action := "NOTHING"
	if len(updates) > 0 {
		action = "UPDATE SET " + strings.Join(updates, ", ")
	}
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s) ON CONFLICT (%s) DO %s", t.name, list(t.columns), strings.Join(values, ", "), list(t.keys), action)
}

func (t *table) deleteSQL() string {
	var conditions []string
	for i, c := range t.keys {
		conditions = append(conditions, fmt.Sprint(quote(c.Name), " = $", i+1))
	}
	return "DELETE FROM " + t.name + " WHERE " + strings.Join(conditions, " AND ")
}

// parameters returns an item's values for these columns, as text. Nil is NULL.
func parameters(columns []*column, item *egress.Item) [][]byte {
	values := make([][]byte, len(columns))
	for i, c := range columns {
		values[i] = c.text(item)
	}
	return values
}

// lastOfEachKey spares the server the versions of a row that nobody could see. Each would
// lengthen a chain that the next must walk.
func (t *table) lastOfEachKey(items []*egress.Item) (last []*egress.Item) {
	seen := make(map[string]bool, len(items))
	for _, item := range slices.Backward(items) {
		key := fmt.Sprintf("%q", parameters(t.keys, item))
		if !seen[key] {
			seen[key], last = true, append(last, item)
		}
	}
	slices.Reverse(last)
	return last
}

// queueUpserts adds a statement to the batch for each key of a part, and returns their items.
func (db *database) queueUpserts(ctx context.Context, p *part, batch *pgconn.Batch) ([]*egress.Item, error) {
	t := p.table
	upsert, err := db.prepare(ctx, t.upsertSQL())
	if err != nil {
		return nil, err
	}
	items := t.lastOfEachKey(p.items)
	for _, item := range items {
		if item.Message.Tombstone {
			batch.ExecParams(t.deleteSQL(), parameters(t.keys, item), nil, nil, nil)
		} else {
			batch.ExecPrepared(upsert, parameters(t.columns, item), nil, nil)
		}
	}
	return items, nil
}

// prepare returns the name of a statement, which it prepares the first time.
func (db *database) prepare(ctx context.Context, sql string) (name string, err error) {
	name = fmt.Sprintf("sluice_%.16x", sha256.Sum256([]byte(sql)))
	if !db.prepared[name] {
		_, err = db.conn.Prepare(ctx, name, sql, nil)
		db.prepared[name] = err == nil
	}
	return name, err
}
