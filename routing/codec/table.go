package codec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sluice/internal/config"
)

// MaxTable bounds the file of a Table.
const MaxTable = 8 << 20

// A Table is rows of JSON, by key.
type Table struct {
	Rows map[string]string
	// Column is the one that has the keys, if the rows have them.
	Column string
	// Legacy says that the file is neither UTF-8 nor UTF-16, and was read as Windows-1252.
	Legacy bool
}

// ReadTable reads CSV, a JSON list of objects, or a JSON object of rows by key. The keys are in the
// named column, or else in the first. The columns in text stay text, whatever they look like.
func ReadTable(data []byte, column string, text []string) (*Table, error) {
	if len(data) > MaxTable {
		return nil, fmt.Errorf("the file is over %v; publish its rows as retained messages, and look up in those", config.Size(MaxTable))
	}
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) {
		return nil, errors.New("the file is a workbook or an archive; save the sheet as CSV")
	}
	t := &Table{Rows: map[string]string{}, Column: column}
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what is malformed is replaced
	t.Legacy = !utf8.Valid(decoded)
	if t.Legacy {
		decoded, _ = charmap.Windows1252.NewDecoder().Bytes(decoded) // every byte has a meaning
	}
	if bytes.IndexByte(decoded, 0) >= 0 {
		return nil, errors.New("the file is not text, or is UTF-16 with no byte order mark; save it as CSV in UTF-8")
	}
	if start := bytes.TrimSpace(decoded); bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		return t, t.readJSON(decoded)
	}
	return t, t.readCSV(string(decoded), text)
}

// add takes a row that is repeated exactly, which leaves no doubt.
func (t *Table) add(key, row string) error {
	if earlier, taken := t.Rows[key]; taken && earlier != row {
		return fmt.Errorf("an earlier row also has the key %.40q; remove one, or name another column", key)
	}
	t.Rows[key] = row
	return nil
}

func (t *Table) readCSV(text string, textColumns []string) error {
	s, err := readSheet(text, 0, nil)
	if err != nil {
		return err
	}
	find := func(name string) (int, error) {
		i := slices.IndexFunc(s.header, func(have string) bool { return have != "" && (name == "" || strings.EqualFold(have, name)) })
		if i < 0 {
			return 0, fmt.Errorf("no column is named %q; the header has %.200s", name, strings.Join(s.header, ", "))
		}
		return i, nil
	}
	keys, err := find(t.Column)
	if err != nil {
		return err
	}
	t.Column = s.header[keys]

	// A column has one type, so that a schema can be written for it.
	isText := make([]bool, len(s.header))
	for _, name := range textColumns {
		i, err := find(name)
		if err != nil {
			return err
		}
		isText[i] = true
	}
	for _, r := range s.rows {
		for i, cell := range r.cells {
			_, typed := s.literal(cell)
			isText[i] = isText[i] || !typed && cell != ""
		}
	}
	if err := s.checkPoints(isText); err != nil {
		return err
	}
	size := 0
	for _, r := range s.rows {
		object := s.object(r, func(column int) bool { return isText[column] })
		size += len(object)
		switch {
		case r.cell(keys) == "":
			err = fmt.Errorf("the row has no %s; fill that in, or remove the row", t.Column)
		case size > 8*MaxTable:
			err = fmt.Errorf("with their columns' names, the rows are over %v", config.Size(8*MaxTable))
		default:
			err = t.add(r.cell(keys), string(object))
		}
		if err != nil {
			return fmt.Errorf("at line %d: %w", r.line, err)
		}
	}
	return nil
}

func (t *Table) readJSON(data []byte) error {
	all, err := parseJSON(data)
	if err != nil {
		return err
	}
	n := 0
	all.ForEach(func(key, row gjson.Result) bool {
		n++
		if all.IsArray() {
			key = t.keyOf(row)
		}
		if key.Type == gjson.String {
			key.Raw = key.Str
		}
		if key.Type == gjson.String || key.Type == gjson.Number {
			err = t.add(key.Raw, string(compact(row.Raw)))
		} else {
			err = fmt.Errorf("it is not an object with text or a number in %q", t.Column)
		}
		return err == nil
	})
	if err != nil {
		return fmt.Errorf("row %d: %w", n, err)
	}
	return nil
}

// keyOf takes the first member of the first row for the column, if none is named.
func (t *Table) keyOf(row gjson.Result) (key gjson.Result) {
	if !row.IsObject() {
		return key
	}
	row.ForEach(func(name, value gjson.Result) bool {
		if t.Column == "" || t.Column == name.Str {
			t.Column, key = name.Str, value
		}
		return !key.Exists()
	})
	return key
}
