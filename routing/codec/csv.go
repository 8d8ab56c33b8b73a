package codec

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"sluice/internal/config"
	"sluice/internal/reading"
)

var csvFormat = &format{name: "csv", decodeKeys: []string{"columns", "separator", "text"}, decoder: func(s *Decoding, setup Setup) *Decoder {
	comma := separator(s.Separator, setup.Faults.At("separator"))
	if err := checkHeader(s.Columns); err != nil {
		setup.Faults.At("columns").Addf("%v", err)
	}
	return &Decoder{Many: true, decode: func(_ call, data []byte) ([][]byte, error) {
		text, _, err := lineOf(data)
		if err != nil {
			return nil, err
		}
		sheet, err := readSheet(text, comma, s.Columns)
		if err != nil {
			return nil, err
		}
		if len(sheet.rows) == 0 && len(s.Columns) == 0 {
			return nil, errors.New("at line 1: there is a header and no row; if this line is a row, name its columns with columns")
		}
		var all batch
		for _, r := range sheet.rows {
			if r.width < len(sheet.header) {
				return nil, fmt.Errorf("at line %d: the row has %d of %d cells", r.line, r.width, len(sheet.header))
			}
			err := all.add(sheet.object(r, func(column int) bool { return slices.Contains(s.Text, sheet.header[column]) }))
			if err != nil {
				return nil, err
			}
		}
		return all.values, nil
	}}
}}

// separator reads the setting of that name. It returns zero for none.
func separator(text string, f config.Faults) rune {
	if text == "" {
		return 0
	}
	if strings.EqualFold(text, "tab") || text == `\t` {
		return '\t'
	}
	r, size := utf8.DecodeRuneInString(text)
	if size != len(text) || strings.ContainsRune("\"=\r\n\x00\ufffd", r) {
		f.Addf(`a separator is one character, such as ";", or tab`)
	}
	return r
}

// A sheet is CSV that has been read.
type sheet struct {
	comma  rune
	header []string // a column with no name has no values
	rows   []row

	decimalComma bool // some cell has one, so a point can only part thousands
}

type row struct {
	line  int
	width int // with the empty cells at its end
	cells []string
}

// maxCells bounds the memory that a sheet takes.
const maxCells = 2_000_000

// readSheet takes CSV as spreadsheets save it: with any common separator or a line that names it,
// with titles above the header, and with empty rows and columns.
func readSheet(text string, comma rune, header []string) (*sheet, error) {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	first, rest, _ := strings.Cut(text, "\n")
	named, ok := strings.CutPrefix(strings.TrimSuffix(first, "\r"), "sep=")
	if ok && len(named) == 1 {
		comma, text = rune(named[0]), "\n"+rest
	}
	s := &sheet{comma: cmp.Or(comma, findSeparator(text)), header: header}
	if strings.Count(text, string(s.comma))+strings.Count(text, "\n") > maxCells {
		return nil, fmt.Errorf("there are more than %d cells", maxCells)
	}
	r := newCSVReader(text, s.comma)
	for {
		cells, err := r.Read()
		if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("at line %d, column %d: %w", fault.StartLine, fault.Column, fault.Err)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		width := len(cells)
		cells = trimCells(cells)
		if len(cells) > 0 {
			line, _ := r.FieldPos(0)
			s.rows = append(s.rows, row{line, width, cells})
			s.decimalComma = s.decimalComma || s.comma == ';' && slices.ContainsFunc(cells, withDecimalComma.MatchString)
		}
	}
	return s, s.findHeader()
}

func newCSVReader(text string, comma rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = comma, -1, comma != '\t' && comma != ' '
	return r
}

// trimCells takes the spaces off each cell, and the empty cells off the end.
func trimCells(cells []string) []string {
	end := 0
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
		if cells[i] != "" {
			end = i + 1
		}
	}
	return cells[:end]
}

// findSeparator returns the one that parts most of the first rows into the same number of cells.
// Of equals the comma is the last, since it is also in numbers and in prose.
func findSeparator(text string) rune {
	best, bestRows := ',', 0
	for _, comma := range "\t;|," {
		r, rows := newCSVReader(text[:min(len(text), 64<<10)], comma), map[int]int{}
		for range 20 {
			cells, err := r.Read()
			if err != nil || len(cells) < 2 {
				continue
			}
			rows[len(cells)]++
			if rows[len(cells)] > bestRows {
				best, bestRows = comma, rows[len(cells)]
			}
		}
	}
	return best
}

func (s *sheet) findHeader() error {
	if len(s.header) == 0 {
		if len(s.rows) == 0 {
			return errors.New("there is no header")
		}
		// A title fills one cell, and a header of several columns more.
		i := max(0, slices.IndexFunc(s.rows, func(r row) bool {
			return slices.ContainsFunc(r.cells[:len(r.cells)-1], func(cell string) bool { return cell != "" })
		}))
		header := s.rows[i]
		s.header, s.rows = header.cells, s.rows[i+1:]
		if err := checkHeader(s.header); err != nil {
			return fmt.Errorf("at line %d: %w", header.line, err)
		}
	}
	for _, r := range s.rows {
		for i, cell := range r.cells {
			if cell != "" && (i >= len(s.header) || s.header[i] == "") {
				return fmt.Errorf("at line %d: column %d has %.40q and no name; name it, or put quotes around a value with %q in it",
					r.line, i+1, cell, s.comma)
			}
		}
	}
	return nil
}

func checkHeader(names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] && name != "" {
			return fmt.Errorf("two columns are named %.40q; rename one", name)
		}
		seen[name] = true
	}
	return nil
}

func (r row) cell(column int) string {
	if column < len(r.cells) {
		return r.cells[column]
	}
	return ""
}

var (
	withDecimalComma = regexp.MustCompile(`^-?[0-9.]+,[0-9]+$`)
	withThousands    = regexp.MustCompile(`^-?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?$`)
)

// literal also reads a decimal comma where semicolons part the cells, since that is why they do.
func (s *sheet) literal(cell string) (json string, ok bool) {
	if !s.decimalComma {
		return literal(cell)
	}
	if withThousands.MatchString(cell) {
		cell = strings.ReplaceAll(cell, ".", "")
	}
	return literal(strings.Replace(cell, ",", ".", 1))
}

// checkPoints refuses a number like 1.450 between semicolons, if no other shows what a point means there.
func (s *sheet) checkPoints(isText []bool) (err error) {
	if s.comma != ';' || s.decimalComma {
		return nil
	}
	for _, r := range s.rows {
		for i, cell := range r.cells {
			switch {
			case isText[i] || !strings.Contains(cell, "."):
			case !withThousands.MatchString(cell):
				return nil
			case err == nil:
				err = fmt.Errorf("at line %d: the point in %s may part thousands or decimals; save the numbers with no thousands "+
					"separator and with a decimal comma, or list the column in text", r.line, cell)
			}
		}
	}
	return err
}

// object returns a row as JSON, with null for an empty cell.
func (s *sheet) object(r row, isText func(column int) bool) []byte {
	b := []byte{'{'}
	for i, name := range s.header {
		if name == "" {
			continue
		}
		b = appendKey(b, name)
		cell := r.cell(i)
		json, ok := s.literal(cell)
		switch {
		case cell == "":
			b = append(b, "null"...)
		case ok && !isText(i):
			b = append(b, json...)
		default:
			b = reading.AppendString(b, cell)
		}
		b = append(b, ',')
	}
	return closed(b, '}')
}
