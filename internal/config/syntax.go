package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// The YAML parser's time grows with the square of depth, of the entries in one
// block and of a key's length, so these are enforced on the tokens, before it runs.
const (
	maxFileSize = 1 << 20
	maxDepth    = 32
	maxEntries  = 4096
	maxKeySize  = 256
	maxValues   = 100_000 // with every alias expanded
)

type position struct{ line, column int }

func positionOf(t *token.Token) position {
	return position{max(1, t.Position.Line), max(1, t.Position.Column)}
}

// A syntaxFault ends reading: what follows it has no certain meaning.
type syntaxFault struct {
	position
	text string
}

func faultAt(at position, format string, args ...any) *syntaxFault {
	return &syntaxFault{at, fmt.Sprintf(format, args...)}
}

const noBreakSpace = "this is a no-break space, as pasted from a page; use a plain space"

// spaceAfterKey matches a no-break space that makes a key part of a value, so that YAML stops elsewhere.
var spaceAfterKey = regexp.MustCompile(`^[ -]*[a-z_]+:\x{a0}`)

var fileStart = position{1, 1}

// parseYAML turns the bytes of a file into its one document.
func parseYAML(data []byte) (*node, *syntaxFault) {
	if len(data) > maxFileSize {
		return nil, faultAt(fileStart, "the file is larger than %v, the most that a config may be", Size(maxFileSize))
	}
	lines := strings.Split(Text(data), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, faultAt(position{i + 1, 1}, "this line is not UTF-8 text; save the file as UTF-8")
		}
		if m := spaceAfterKey.FindStringIndex(line); m != nil {
			return nil, faultAt(position{i + 1, utf8.RuneCountInString(line[:m[1]])}, noBreakSpace)
		}
		// The lexer counts a plain value's trailing blanks into its column.
		lines[i] = strings.TrimRight(line, " \t")
	}
	tokens := tokenize(strings.Join(lines, "\n"))
	if bad := checkShape(tokens); bad != nil {
		return nil, bad
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if bad := unclosedQuote(tokens, lines, err == nil); bad != nil {
		return nil, bad
	}
	if err != nil {
		return nil, explain(err, tokens, lines)
	}

	var body ast.Node
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, faultAt(position{positionOf(doc.Body.GetToken()).line, 1},
				"a second YAML document starts here; remove the --- above it")
		}
		body = doc.Body
	}
	if body == nil {
		return nil, faultAt(fileStart, "the file has no settings in it")
	}
	b := builder{anchors: map[string]*node{}, comments: map[int]position{}}
	for _, t := range tokens {
		if t.Type == token.CommentType {
			b.comments[t.Position.Line] = positionOf(t)
		}
	}
	root := b.build(body)
	return root, b.fault
}

// tokenize keeps host:port whole in {brokers: [host:port]}. In YAML a colon ends a
// plain key only before a space or a bracket, but inside braces the lexer splits at
// any. So the others go through it as a character that YAML does not allow.
func tokenize(text string) token.Tokens {
	const standIn = "\uffff"
	var masked strings.Builder
	for i := range len(text) {
		if text[i] == ':' && i > 0 && i+1 < len(text) && !strings.ContainsAny(text[i-1:i], `"'`) &&
			!strings.ContainsAny(text[i+1:i+2], " \t\n,[]{}\"'") {
			masked.WriteString(standIn)
		} else {
			masked.WriteByte(text[i])
		}
	}
	tokens := lexer.Tokenize(masked.String())
	for _, t := range tokens {
		t.Value = strings.ReplaceAll(t.Value, standIn, ":")
	}
	return tokens
}

// checkShape enforces the limits on depth, entries and keys.
func checkShape(tokens token.Tokens) *syntaxFault {
	type block struct{ column, entries int }
	var blocks []block // the open indented blocks
	brackets := 0
	if len(tokens) > 2*maxValues {
		return faultAt(positionOf(tokens[2*maxValues]), "the file has more than %d values", maxValues)
	}
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(0, brackets-1)
		case token.MappingValueType, token.SequenceEntryType, token.MappingKeyType:
			if t.Type == token.MappingValueType && t.Prev != nil {
				t = t.Prev
				if len(t.Value) > maxKeySize {
					return faultAt(positionOf(t), "this key is longer than %d bytes", maxKeySize)
				}
			}
			if brackets > 0 {
				continue
			}
			for len(blocks) > 0 && blocks[len(blocks)-1].column > t.Position.Column {
				blocks = blocks[:len(blocks)-1]
			}
			if len(blocks) == 0 || blocks[len(blocks)-1].column < t.Position.Column {
				blocks = append(blocks, block{column: t.Position.Column})
			}
			open := &blocks[len(blocks)-1]
			open.entries++
			if open.entries > maxEntries {
				return faultAt(positionOf(t), "this section or list has more than %d entries", maxEntries)
			}
		default:
		}
		if len(blocks)+brackets > maxDepth {
			return faultAt(positionOf(t), "settings are nested more than %d deep", maxDepth)
		}
	}
	return nil
}

var (
	quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'`)

	// hints match a line that YAML refused, once its quoted parts are blanked. The
	// first group is the culprit, which the text quotes if it has a verb.
	hints = []struct {
		line *regexp.Regexp
		text string
	}{
		{regexp.MustCompile(`^ *(\t)`), "YAML does not allow tabs for indentation; use spaces"},
		{regexp.MustCompile("^(```)"), "this is the fence of a code block, as pasted from a page; remove it"},
		{regexp.MustCompile(`(\x{a0})`), noBreakSpace},
		{regexp.MustCompile(`(?:[\[,]|: ) *([^\s,\[\]{}]*\$\{[^}]*\}[^\s,\]}]*)`),
			"inside [ ] or { }, YAML reads the braces of a variable as a section; put the value in quotes: %q"},
		{regexp.MustCompile(`(?:[\[,]|[:-] ) *((?:[^\s,\[\]{}]*\{[\w.-]+\})+[^\s,\]}]*)`),
			"YAML reads an unquoted { as the start of a section; put the value in quotes: %q"},
		{regexp.MustCompile(`[\[{](?:[^#]*[,:] +| *)(#)\s*[,\]}]`),
			"YAML reads an unquoted # as the start of a comment; put it in quotes: %q"},
		{regexp.MustCompile(`: +(\[[0-9a-fA-F:]+\]:\d+)`), "YAML reads an unquoted [ as the start of a list; put the address in quotes: %q"},
		{regexp.MustCompile(`^[ -]*(\w+:)[^\s:]\S*$`), "a space must follow %q"},
	}
)

// explain says why YAML refused the text, in the user's terms if the line shows
// one of the usual slips.
func explain(err error, tokens token.Tokens, lines []string) *syntaxFault {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return faultAt(fileStart, "this is not valid YAML: %v", err)
	}
	at := positionOf(syntax.GetToken())
	open := unclosedBracket(tokens)
	if open != nil && positionOf(open).line <= at.line {
		at = positionOf(open)
	} else {
		open = nil
	}
	if bad := misaligned(lines, at.line); bad != nil && open == nil && !strings.ContainsAny(lines[min(at.line, len(lines))-1], "\t\u00a0") {
		return bad
	}
	line := lines[min(at.line, len(lines))-1]
	bare := quotedText.ReplaceAllFunc([]byte(line), func(q []byte) []byte { return bytes.Repeat([]byte{'"'}, len(q)) })
	for _, hint := range hints {
		if m := hint.line.FindSubmatchIndex(bare); m != nil {
			at.column = 1 + utf8.RuneCountInString(line[:m[2]])
			if strings.Contains(hint.text, "%q") {
				return faultAt(at, hint.text, line[m[2]:m[3]])
			}
			return &syntaxFault{at, hint.text}
		}
	}
	if open != nil {
		return faultAt(at, "this %s is not closed; close it, or put the value that it is part of in quotes", open.Value)
	}
	return faultAt(at, "this is not valid YAML (%s); check the indentation and the brackets, "+
		`and put quotes around a value that has ": " in it or starts with punctuation`, syntax.GetMessage())
}
