package config

import (
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/token"
)

// A quote or a bracket that is left open swallows the lines after it, so the parser fails further
// on, or not at all. These find where it was opened.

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
