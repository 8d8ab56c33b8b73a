package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"sluice/internal/config"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// The terminal's own wrapping would add a row for characters that are two columns wide.
const wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"

// A screen is the last rows of a terminal, which each draw replaces.
type screen struct {
	w    io.Writer
	rows int
}

// draw shows whole lines of printable text. It wraps them itself, since it must know
// how many rows to go back over, and leaves out those that would scroll.
func (s *screen) draw(text string) {
	width, height := 80, 24
	if f, ok := s.w.(*os.File); ok {
		if w, h, err := term.GetSize(int(f.Fd())); err == nil && w > 0 && h > 1 {
			width, height = w, h
		}
	}
	var rows []string
	for line := range strings.Lines(text) {
		rest := []rune(strings.TrimSuffix(line, "\n"))
		for ; len(rest) > width; rest = rest[width:] {
			rows = append(rows, string(rest[:width])+"\n")
		}
		rows = append(rows, string(rest)+"\n")
	}
	if len(rows) >= height {
		rows = append(rows[:height-2], fmt.Sprintf("(%d more lines)\n", len(rows)-height+2))
	}
	erase := ""
	if s.rows > 0 {
		erase = fmt.Sprintf("\r\x1b[%dA\x1b[J", s.rows)
	}
	s.rows = len(rows)
	text = strings.Join(rows, "")
	if text != "" {
		text = wrapOff + text + wrapOn
	}
	fmt.Fprint(s.w, erase+text)
}

// printable spells out whatever a terminal would obey rather than show, so that a
// topic or a payload can neither move the cursor nor forge a line.
func printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			b.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// printableLines is printable for text whose line breaks are Sluice's own.
func printableLines(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// A logTerminal takes the gateway's log, a line to a write. JSON allows controls that a
// terminal obeys.
type logTerminal struct{ io.Writer }

func (t logTerminal) Write(line []byte) (int, error) {
	_, err := t.Writer.Write(append(printableJSON(bytes.TrimSuffix(line, []byte("\n"))), '\n'))
	return len(line), err
}

func printProblems(w io.Writer, problems config.Problems) {
	for _, p := range problems {
		fmt.Fprintln(w, printable(p.String()))
	}
}
