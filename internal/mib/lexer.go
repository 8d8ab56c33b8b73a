package mib

import "strings"

// A token is a word, a number, a quoted string with its quotes, or punctuation. At the end of
// the text it is empty.
type token struct {
	text string
	line int
}

func (t token) isString() bool { return strings.HasPrefix(t.text, `"`) }
func (t token) isWord() bool   { return t.text != "" && isLetter(t.text[0]) }

type lexer struct {
	text string
	line int
}

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

func (l *lexer) take(size int) token {
	t := token{l.text[:size], l.line}
	l.text, l.line = l.text[size:], l.line+strings.Count(t.text, "\n")
	return t
}

// through returns the length of the text up to and with the next such byte, or else all of it.
func (l *lexer) through(c byte) int {
	if i := strings.IndexByte(l.text[1:], c); i >= 0 {
		return i + 2
	}
	return len(l.text)
}

func (l *lexer) next() token {
	for l.text != "" {
		switch c := l.text[0]; {
		case c <= ' ':
			l.take(1)
		case strings.HasPrefix(l.text, "\u00a0"): // as in a MIB that was pasted from a page
			l.take(len("\u00a0"))
		case strings.HasPrefix(l.text, "--"):
			// ASN.1 also ends a comment at the next two hyphens, but MIBs are full of rules drawn with them.
			l.take(l.through('\n'))
		case c == '"':
			end := l.through(c)
			for end < len(l.text) && l.text[end] == '"' { // a doubled quote stands for one
				end += (&lexer{text: l.text[end:]}).through(c)
			}
			return l.take(end)
		case strings.HasPrefix(l.text, "::="):
			return l.take(3)
		case strings.HasPrefix(l.text, ".."):
			return l.take(2)
		case isLetter(c) || isDigit(c) || c == '-':
			return l.take(l.wordSize())
		default:
			return l.take(1)
		}
	}
	return token{line: l.line}
}

func (l *lexer) wordSize() int {
	for i := 1; i < len(l.text); i++ {
		c := l.text[i]
		if !isLetter(c) && !isDigit(c) && c != '_' && c != '-' || strings.HasPrefix(l.text[i:], "--") {
			return i
		}
	}
	return len(l.text)
}
