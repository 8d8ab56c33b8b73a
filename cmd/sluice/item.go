package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"sluice/egress"
	"sluice/internal/message"
)

// An itemPrinter writes messages a line each. A pipe gets their very bytes, and a
// terminal gets nothing that it would obey.
type itemPrinter struct {
	*bufio.Writer
	json, terminal bool
	topics         bool // a payload has its topic before it
}

func newItemPrinter(w io.Writer, format string) (*itemPrinter, error) {
	format = strings.ToLower(format)
	if format != "payload" && format != "json" {
		return nil, fmt.Errorf("there is no format %q; use payload or json", format)
	}
	return &itemPrinter{Writer: bufio.NewWriterSize(w, 64<<10), json: format == "json", terminal: isTerminal(w)}, nil
}

func (p *itemPrinter) print(item *egress.Item) (err error) {
	line := item.Message.Payload
	if p.topics {
		line = append([]byte(item.Topic+" "), line...)
	}
	if p.json {
		line, err = json.Marshal(item.Record())
		if err != nil {
			return err
		}
	}
	switch {
	case p.terminal && p.json:
		line = printableJSON(line)
	case p.terminal:
		line = []byte(printable(message.Borrow(line)))
	}
	_, _ = p.Write(line) // the writer keeps its error
	return p.WriteByte('\n')
}

// printableJSON escapes what JSON allows raw but a terminal may obey, such as the
// one-byte controls above ASCII. The value stays the same.
func printableJSON(line []byte) (safe []byte) {
	for _, r := range string(line) {
		if strconv.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}
