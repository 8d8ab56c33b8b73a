package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"sluice/internal/message"
)

const defaultColumns = `id text NOT NULL, site text NOT NULL, topic text NOT NULL, key text, "time" timestamptz NOT NULL, payload jsonb`

var naming = message.Naming{
	Allowed:  func(r rune) bool { return r == '_' || r == '-' || unicode.IsLetter(r) || unicode.IsDigit(r) },
	Reserved: func(name string) bool { return strings.ToLower(name) == cursorTable },
	MaxBytes: 63,
}

func tableName(topic string) string { return naming.Map(topic) }

// foldCase does to a name what SQL does when it has no quotes.
func foldCase(name string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, name)
}

// unusable is why a table can take no row until somebody changes it or the config.
type unusable string

func (u unusable) Error() string { return string(u) }

func unusablef(format string, args ...any) error { return unusable(fmt.Sprintf(format, args...)) }

// A description is what the catalog says of a table.
type description struct {
	Name      string // with its schema, as SQL
	MayInsert bool
	MayUpdate bool
	Policed   bool // row-level security applies to this user
	Triggers  bool
	Unlogged  bool
	Columns   []*column
	Unique    [][]string // the columns of each index that an upsert can use
}

// describeSQL looks in the schema $3, or else along the search path, but never among the system's
// tables. It prefers the name $1 to $2.
const describeSQL = `SELECT json_build_object(
	'Name', format('%I.%I', n.nspname, c.relname),
	'MayInsert', has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'INSERT'),
	'MayUpdate', has_any_column_privilege(c.oid, 'UPDATE') AND has_any_column_privilege(c.oid, 'SELECT'),
	'Policed', row_security_active(c.oid), 'Triggers', c.relhastriggers, 'Unlogged', c.relpersistence = 'u',
	'Columns', (SELECT json_agg(json_build_object('Name', a.attname, 'Type', coalesce(b.typname, t.typname),
			'Required', a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL,
			'Filled', a.atthasdef OR a.attidentity <> '') ORDER BY a.attnum)
		FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type b ON b.oid = t.typbasetype
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''),
	'Unique', (SELECT json_agg((SELECT json_agg(a.attname) FROM pg_attribute a
			WHERE a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])))
		FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname IN ($1, $2) AND c.relkind IN ('r', 'p') AND n.nspname NOT IN ('pg_catalog', 'information_schema')
AND CASE WHEN $3::name = '' THEN n.nspname = ANY (current_schemas(false)) ELSE n.nspname = $3 END
ORDER BY array_position(current_schemas(false), n.nspname), c.relname <> $1 LIMIT 1`

// describe returns nil if there is no such table.
func (db *database) describe(ctx context.Context, name string) (*description, error) {
	text, err := db.query(ctx, describeSQL, name, foldCase(name), db.cfg.Schema)
	if text == nil {
		return nil, err
	}
	found := new(description)
	return found, json.Unmarshal(text, found)
}

// A table is a description that has been matched with the config. It never changes.
type table struct {
	name    string    // as SQL
	columns []*column // that messages fill
	keys    []*column // those of an upsert
}

// openTable creates the table if the config allows.
func (db *database) openTable(ctx context.Context, name string) (*table, error) {
	found, err := db.describe(ctx, name)
	if err == nil && found == nil && db.cfg.CreateTables {
		columns := defaultColumns
		if len(db.cfg.Upsert) > 0 { // Check has allowed only the names of default columns
			columns += `, PRIMARY KEY ("` + strings.Join(db.cfg.Upsert, `", "`) + `")`
		}
		err = db.create(ctx, foldCase(name), columns)
		if sqlState(err) != "" && !db.conn.IsClosed() {
			return nil, unusablef("the table %s does not exist, and cannot be created (%v); create it, or grant CREATE on the schema", name, err)
		}
		if err == nil {
			found, err = db.describe(ctx, name)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		return nil, unusablef("the table %s does not exist; create it, or set create_tables: true", name)
	}
	return found.match(db.cfg)
}

// match finds the faults that would otherwise make a dead letter of every row, or stop the lane.
func (d *description) match(cfg *Config) (*table, error) {
	upsert := len(cfg.Upsert) > 0
	switch {
	case !d.MayInsert:
		return nil, unusablef("this user may not write to %s; grant INSERT on it, and USAGE on its schema", d.Name)
	case upsert && !d.MayUpdate:
		return nil, unusablef("this user may not upsert into %s; grant SELECT, UPDATE and DELETE on it", d.Name)
	case !upsert && d.Policed:
		return nil, unusablef("%s has row-level security, under which postgres allows no COPY; give this user BYPASSRLS", d.Name)
	}
	if err := d.assignSources(cfg.Columns); err != nil {
		return nil, err
	}
	t := &table{name: d.Name}
	for _, c := range d.Columns {
		if c.source.part != "" {
			t.columns = append(t.columns, c)
		} else if c.Required && !d.Triggers {
			return nil, unusablef("nothing fills the column %s of %s, which may not be null; add it under columns, or give it a default", c.Name, d.Name)
		}
	}
	var keys []string
	for _, name := range cfg.Upsert {
		c := find(t.columns, name)
		if c == nil {
			return nil, unusablef("%s has no column %s to upsert by; add it, or change upsert", d.Name, name)
		}
		t.keys, keys = append(t.keys, c), append(keys, c.Name)
	}
	slices.Sort(keys)
	fits := func(index []string) bool { return slices.Equal(slices.Sorted(slices.Values(index)), keys) }
	if upsert && !slices.ContainsFunc(d.Unique, fits) {
		return nil, unusablef("an upsert needs a unique index; run: CREATE UNIQUE INDEX ON %s (%s)", d.Name, list(t.keys))
	}
	return t, nil
}

func (d *description) assignSources(mapped map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(mapped)) {
		c := find(d.Columns, name)
		if c == nil {
			return unusablef("%s has no column %s that can be written; add it, or change columns", d.Name, name)
		}
		c.source, _ = parseSource(mapped[name])
	}
	if len(mapped) > 0 {
		return nil
	}
	if find(d.Columns, "payload") == nil {
		return unusablef("%s has no column named payload; add one, or say under columns what each column gets", d.Name)
	}
	for _, name := range wholeSources {
		// An id that the table gives out itself is not the message's.
		if c := find(d.Columns, name); c != nil && (name != "id" || !c.Filled) {
			c.source = source{part: name}
		}
	}
	return nil
}

// find takes a name as it is written, or else as SQL would without quotes.
func find(columns []*column, name string) *column {
	for _, spelling := range []string{name, foldCase(name)} {
		if i := slices.IndexFunc(columns, func(c *column) bool { return c.Name == spelling }); i >= 0 {
			return columns[i]
		}
	}
	return nil
}

func list(columns []*column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = quote(c.Name)
	}
	return strings.Join(names, ", ")
}
