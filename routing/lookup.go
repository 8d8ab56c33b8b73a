package routing

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/codec"
)

// A table in a file belongs to the route's version, so looking in it is an edit. Retained messages
// change by themselves, so looking in those is a step, whose result is stored once.
var lookupRule = eitherKind("lookup", "lookup adds a row of a table to the payload.", compileLookup)

// Lookup adds a row of a table to the payload.
type Lookup struct {
	// Table is a CSV or JSON file, which is read again when it changes.
	Table config.Path `yaml:"table"`
	// Key is a template for the key of the table's row.
	Key string `yaml:"key"`
	// Column is the table's column of keys. The default is the first.
	Column string `yaml:"column"`
	// Text lists the columns that stay text even if they look like numbers.
	Text []string `yaml:"text"`
	// Retained is a template for the topic whose retained message is the row, in place of a table.
	Retained string `yaml:"retained"`
	// Into is the field that gets the row. By default the row's fields are added to the payload.
	Into string `yaml:"into"`
	// Missing is what becomes of a message whose key has no row: pass, the default, drop or dead.
	Missing string `yaml:"missing"`
}

// A missingRow is the outcome for a key with no row. It is counted where it is caught, which knows
// whether this is the message's first egress.
type missingRow struct{ then error } // nil if the message passes

func (m *missingRow) Error() string { return fmt.Sprint(m.then) }
func (m *missingRow) Unwrap() error { return m.then }

type looking struct {
	forgetful
	key     *Template
	into    []string
	missing string
	column  string // of a table's keys
}

func compileLookup(settings *Lookup, c *compilation) (edit, *Step) {
	l := &looking{missing: cmp.Or(settings.Missing, "pass")}
	c.faults.At("missing").OneOf(l.missing, "pass", "drop", "dead")
	if settings.Into != "" {
		l.into = parsePath(settings.Into, c.faults.At("into"))
	}
	if settings.Retained != "" {
		if settings.Table != "" || settings.Key != "" || settings.Column != "" || settings.Text != nil {
			c.faults.At("retained").Addf("this names the row's topic, so table, key, column and text have no use; remove them, or this")
		}
		l.key = parseTemplate(settings.Retained, c.levels, c.faults.At("retained"))
		return nil, &Step{stateless: true, Logic: l}
	}
	l.key = parseTemplate(settings.Key, c.levels, c.faults.At("key"))
	if settings.Table == "" || settings.Key == "" {
		c.faults.Addf(`give a table and a key, as in {table: assets.csv, key: "{payload.id}"}, or retained: "assets/{payload.id}"`)
		return func(*message.Message) error { return nil }, nil
	}
	table := c.table(settings)
	l.column = table.Column
	return func(m *message.Message) error {
		return l.apply(m, func(key string) (string, error) { return table.Rows[strings.TrimSpace(key)], nil })
	}, nil
}

func (c *compilation) table(settings *Lookup) *codec.Table {
	f := c.faults.At("table")
	c.watched = string(settings.Table)
	data, err := c.readFile(c.watched)
	if err != nil {
		f.Addf("%v", err)
		return new(codec.Table)
	}
	table, err := codec.ReadTable(data, settings.Column, settings.Text)
	if err != nil {
		f.Addf("%s: %v", settings.Table, err)
		return new(codec.Table)
	}
	if table.Legacy {
		f.Warnf("%s is not UTF-8, and is read as Windows-1252; if its language has other letters, save it as CSV UTF-8", settings.Table)
	}
	return table
}

// apply takes a message that lacks the key's field for one whose key has no row.
func (l *looking) apply(m *message.Message, find func(key string) (row string, err error)) error {
	object, err := parseObject(m)
	if err != nil {
		return err
	}
	row := ""
	key, absence := l.key.Render(m)
	switch {
	case absence == nil:
		row, err = find(key)
	case !errors.Is(absence, errMissing):
		err = fmt.Errorf("key %q: %w", l.key.text, absence)
	}
	switch {
	case err != nil:
		return err
	case row != "":
	case l.missing == "drop":
		return &missingRow{ErrDropped}
	case l.missing == "dead":
		return &missingRow{cmp.Or(absence, fmt.Errorf("there is no row for %.100q", key))}
	default:
		return new(missingRow)
	}
	own := object.get([]string{l.column})
	if err := object.put(l.into, row); err != nil {
		return err
	}
	if own != nil && l.into == nil && l.column != "" { // the payload's key keeps its own type
		_ = object.set([]string{l.column}, own)
	}
	m.Payload = object.append(make([]byte, 0, len(m.Payload)+len(row)+32))
	return nil
}

func (*looking) Decode(*message.Fields) State { return nil }

func (l *looking) Take(t Turn, m *message.Message) error {
	err := l.apply(m, func(topic string) (string, error) {
		// A tenant's message finds only that tenant's rows.
		if tenant := message.Tenant(m.Topic); tenant != "" && message.Tenant(topic) != tenant {
			topic = string(message.AppendMounted(nil, tenant, topic))
		}
		_, env := t.Codecs()
		payload, err := env.Lookup(topic)
		if len(payload) == 0 {
			return "", err
		}
		return retainedRow(topic, payload)
	})
	if missing, ok := errors.AsType[*missingRow](err); ok {
		t.CountMissingRow()
		err = missing.then
	}
	switch {
	case errors.Is(err, ErrDropped):
		t.Drop()
	case err != nil:
		return err
	default:
		t.Pass(m)
	}
	return nil
}

// retainedRow returns a payload as JSON. Bare words are text.
func retainedRow(topic string, payload []byte) (string, error) {
	text, isText := payloadText(payload)
	_, err := parseJSON(text)
	switch {
	case isText && err == nil:
		return text, nil
	case isText && strings.IndexAny(text, "{[") != 0:
		return string(appendString(nil, text)), nil
	}
	return "", fmt.Errorf("the message retained under %.100q is neither JSON nor plain text: %s", topic, excerpt(text))
}

// Tables returns the files that the routes look up in, each with the content that they have of it.
func (t *Table) Tables() map[string][]byte {
	tables := map[string][]byte{}
	for _, r := range t.routes {
		for _, f := range r.files {
			if f.watched {
				tables[f.path] = f.data
			}
		}
	}
	return tables
}

// WithTables compiles the routes again with new content for some Tables, and their other files as they
// were. The result has no stored versions yet.
func (t *Table) WithTables(tables map[string][]byte) (*Table, error) {
	var routes []*Route
	versions, faults := map[string][]*Route{}, config.NewFaults()
	for _, was := range t.routes {
		files := was.Saved()
		for _, f := range was.files {
			if data, changed := tables[f.path]; changed && f.watched {
				files.Files[f.path] = data
			}
		}
		r := compileRoute(was.settings, files, was.settings.From, was.Egresses, faults)
		r.Index = was.Index
		routes, versions[r.Name] = append(routes, r), []*Route{r}
	}
	for _, fault := range faults.All() {
		if !fault.Warning {
			return nil, errors.New(fault.Text)
		}
	}
	return newTable(routes, versions), nil
}
