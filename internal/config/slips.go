package config

import (
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/token"
)

// A quote or a bracket that is left open swallows the lines after it, and a line that is indented
// too far becomes part of the value above it. So the parser stops on another line, or not at all.
// These find the line of the slip.

var settingLine = regexp.MustCompile(`^\s*(- +)?(\{ *)?[\w.-]+:( |$)`)

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " -")) }

// unclosedQuote returns the fault of the first quoted value that runs on into other settings. If
// the text is valid YAML, only a setting that is not indented further counts as one.
func unclosedQuote(tokens token.Tokens, lines []string, valid bool) *syntaxFault {
	for _, t := range tokens {
		quoted := t.Type == token.DoubleQuoteType || t.Type == token.SingleQuoteType
		at := positionOf(t)
		if !quoted && t.Type != token.InvalidType || at.line > len(lines) {
			continue
		}
		spanned := strings.Count(strings.TrimSpace(t.Origin), "\n")
		swallows := !quoted && strings.Contains(t.Error, "could not find end")
		for _, line := range lines[at.line:min(at.line+spanned, len(lines))] {
			swallows = swallows || settingLine.MatchString(line) && (!valid || indentOf(line) <= indentOf(lines[at.line-1]))
		}
		if swallows {
			return faultAt(at, "a quote on this line is not closed; close it, or put the whole value in the other kind of quotes")
		}
	}
	return nil
}

// unclosedBracket returns the first [ or { that nothing closes, or nil.
func unclosedBracket(tokens token.Tokens) *token.Token {
	var open []*token.Token
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, t)
		case token.SequenceEndType, token.MappingEndType:
			if len(open) == 0 {
				return nil
			}
			last := open[len(open)-1]
			if (last.Type == token.SequenceStartType) != (t.Type == token.SequenceEndType) {
				return last
			}
			open = open[:len(open)-1]
		default:
		}
	}
	if len(open) == 0 {
		return nil
	}
	return open[0]
}

// wholeSetting matches a line that has both a key and the start of a value, so nothing can be under it.
var wholeSetting = regexp.MustCompile(`^[ -]*[\w.-]+: +[^\s#|>&!]`)

// misaligned returns the fault of two settings that should start in one column and do not, if the
// parser has stopped at one of them. It blames the second, unless only the first is at an odd depth.
func misaligned(lines []string, stopped int) *syntaxFault {
	type level struct{ line, depth int }
	var open []level
	for i, line := range lines {
		if !settingLine.MatchString(line) {
			continue
		}
		this := level{i + 1, len(line) - len(strings.TrimLeft(line, " "))}
		var other level
		if len(open) > 0 && this.depth > open[len(open)-1].depth && wholeSetting.MatchString(lines[open[len(open)-1].line-1]) {
			other = open[len(open)-1]
		}
		for len(open) > 0 && open[len(open)-1].depth >= this.depth {
			other, open = open[len(open)-1], open[:len(open)-1]
		}
		if other.line > 0 && other.depth != this.depth && (this.line == stopped || other.line == stopped) {
			if other.depth%2 == 1 && this.depth%2 == 0 {
				this, other = other, this
			}
			return faultAt(position{this.line, this.depth + 1}, "this line's indentation does not fit that of line %d; line up the settings of one section", other.line)
		}
		open = append(open, this)
		if indentOf(line) > this.depth { // the key after a list's dash opens a section too
			open = append(open, level{this.line, indentOf(line)})
		}
	}
	return nil
}
