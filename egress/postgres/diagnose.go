package postgres

import (
	"context"

	"sluice/internal/diagnosis"
)

// Diagnose checks the login, the tables and the rights. It only reads the catalog.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	db, err := connect(ctx, c)
	if !r.OK(err) {
		return
	}
	defer db.close()
	r.Passf("PostgreSQL %s answers, takes the login, and can be written to", db.conn.ParameterStatus("server_version"))
	fsync, err := db.query(ctx, "SHOW fsync")
	if r.OK(err) && string(fsync) != "on" {
		r.Warnf("the server has fsync off, so a power cut there loses rows that it has confirmed; set fsync = on")
	}

	cursors, err := db.describe(ctx, cursorTable)
	switch {
	case !r.OK(err):
		return
	case cursors == nil:
		db.diagnoseCreating(ctx, r, cursorTable)
	case !cursors.MayInsert || !cursors.MayUpdate:
		r.Failf("this user cannot keep its cursors; grant SELECT, INSERT and UPDATE on %s", cursors.Name)
	}
	if len(r.Topics) == 0 {
		r.Skipf("its tables depend on each message, so the rights to them show only when it is sent to")
	}
	for _, topic := range r.Topics {
		db.diagnoseTable(ctx, r, tableName(topic))
	}
}

func (db *database) diagnoseTable(ctx context.Context, r *diagnosis.Report, name string) {
	found, err := db.describe(ctx, name)
	switch {
	case !r.OK(err):
	case found == nil && db.cfg.CreateTables:
		db.diagnoseCreating(ctx, r, name)
	case found == nil:
		r.Warnf("the table %s does not exist, so its messages wait; create it, or set create_tables: true", name)
	default:
		t, err := found.match(db.cfg)
		if r.OK(err) {
			r.Passf("%s can take rows, in the columns %s", t.name, list(t.columns))
		}
		if found.Unlogged {
			r.Warnf("%s is unlogged, so a crash of the server empties it; run: ALTER TABLE %[1]s SET LOGGED", found.Name)
		}
	}
}

func (db *database) diagnoseCreating(ctx context.Context, r *diagnosis.Report, name string) {
	const sql = `SELECT 1 FROM pg_namespace WHERE nspname = coalesce(nullif($1, ''), current_schema()) AND has_schema_privilege(oid, 'CREATE')`
	allowed, err := db.query(ctx, sql, db.cfg.Schema)
	switch {
	case !r.OK(err):
	case allowed == nil:
		r.Failf("the table %s does not exist, and this user cannot create it; check that the schema exists, and grant CREATE on it", name)
	default:
		r.Passf("the table %s will be created", name)
	}
}
