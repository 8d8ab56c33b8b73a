package mib

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/wire/snmp"
)

// A module is one MIB as its file has it, before names are resolved.
type module struct {
	name, file  string
	rank        int               // which definition of an OID is used, where there are several
	imports     map[string]string // the module that each name comes from
	definitions []*definition
	byName      map[string]*definition
	types       map[string]*typeRef
	fault       *Fault // the first
}

// A definition gives a name to an OID.
type definition struct {
	module      *module
	name, macro string
	line        int
	parent      string // empty if the arcs start at the root
	arcs        snmp.OID
	syntax      *typeRef
	units       string
	index       []string
	implied     bool
	augments    string

	resolving, resolved bool
	object              *Object // nil if it cannot be resolved
}

// A typeRef is a type as it is written: the name of another, and what it adds to that.
type typeRef struct {
	name   string
	line   int
	hint   string
	labels map[int64]string
	size   int // of a string whose size is fixed
}

// A parser reads SMIv1 and SMIv2. It takes the slips that do not change a meaning, such as a
// spare comma or an underscore in a name, since vendors' MIBs are full of them. After a fault
// it sees only the end of the text.
type parser struct {
	lexer
	token, last token
	file        string
	fault       *Fault
}

// parse returns the modules in a file, each with the definitions that come before any fault.
func parse(file, text string) (modules []*module) {
	p := &parser{lexer: lexer{text, 1}, file: file}
	p.advance()
	for len(modules) == 0 || p.token.text != "" {
		m := &module{file: file, rank: rankSMIv1, imports: map[string]string{}, byName: map[string]*definition{}, types: map[string]*typeRef{}}
		p.module(m)
		m.fault, modules = p.fault, append(modules, m)
	}
	return modules
}

func (p *parser) advance() token {
	p.last = p.token
	if p.fault == nil {
		p.token = p.next()
	}
	return p.last
}

func (p *parser) fail(wanted string) {
	if p.fault != nil {
		return
	}
	line, text := p.token.line, fmt.Sprintf("expected %s, and found %.40q", wanted, p.token.text)
	if p.token.text == "" {
		line, text = max(p.last.line, 1), fmt.Sprintf("expected %s, and the file ends", wanted)
	}
	// A string that is not closed runs on to the next one's opening quote, and what follows that is prose.
	if p.last.isString() && strings.Contains(p.last.text, "\n") && (p.token.text == "" || strings.Contains(p.last.text, "::=")) {
		line, text = p.last.line, "the quote that opens here is not closed"
	}
	p.fault, p.token = &Fault{p.file, line, text}, token{}
}

func (p *parser) accept(text string) bool {
	if p.token.text != text {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.fail(text)
	}
}

// word returns a copy, so that the file's text need not be kept.
func (p *parser) word() string {
	if !p.token.isWord() {
		p.fail("a name")
	}
	return strings.Clone(p.advance().text)
}

func (p *parser) quoted() string {
	if !p.token.isString() {
		p.fail("text in quotes")
	}
	return strings.Trim(p.advance().text, `"`)
}

func (p *parser) number() int64 {
	n, err := strconv.ParseInt(p.token.text, 10, 64)
	if err != nil {
		p.fail("a number")
	}
	p.advance()
	return n
}

func (p *parser) arc() uint32 {
	n, err := strconv.ParseUint(p.token.text, 10, 32)
	if err != nil {
		p.fail("a number from 0 to 4294967295")
	}
	p.advance()
	return uint32(n)
}

// until reports whether there is more before the closing token, which it consumes.
func (p *parser) until(closing string) bool {
	if p.token.text == "" {
		p.fail(closing)
	}
	return p.fault == nil && !p.accept(closing)
}

func (p *parser) skipTo(closing string) {
	for p.until(closing) {
		p.advance()
	}
}

// bracketed consumes what is in brackets, if they come next, and returns its first few tokens.
func (p *parser) bracketed(opening, closing string) (first []string) {
	if !p.accept(opening) {
		return nil
	}
	for depth := 1; depth > 0 && p.fault == nil; {
		switch p.token.text {
		case opening:
			depth++
		case closing:
			depth--
		case "", "::=":
			p.fail(closing)
		}
		if t := p.advance(); len(first) < 8 {
			first = append(first, t.text)
		}
	}
	return first
}

func (p *parser) module(m *module) {
	const opening = "a MIB's first line, NAME DEFINITIONS ::= BEGIN"
	if !p.token.isWord() {
		p.fail(opening)
	}
	m.name = p.word()
	p.bracketed("{", "}")
	if !p.accept("DEFINITIONS") {
		p.fail(opening)
	}
	p.skipTo("::=")
	p.expect("BEGIN")
	if p.accept("EXPORTS") {
		p.skipTo(";")
	}
	if p.accept("IMPORTS") {
		p.imports(m)
	}
	for p.until("END") {
		p.assignment(m)
	}
}

func (p *parser) imports(m *module) {
	var names []string
	for p.until(";") {
		switch {
		case p.accept(","):
		case p.accept("FROM"):
			from := p.word()
			for _, name := range names {
				m.imports[name] = from
			}
			if from == "SNMPv2-SMI" {
				m.rank = rankSMIv2
			}
			names = nil
		case p.token.isWord():
			names = append(names, p.word())
		default:
			p.fail("a name, or the ; that ends IMPORTS")
		}
	}
}

// The macros whose clauses are read, and those whose clauses are of no use here.
var (
	readMacros    = []string{"OBJECT-TYPE", "NOTIFICATION-TYPE", "TRAP-TYPE", "OBJECT-IDENTITY", "MODULE-IDENTITY", "OBJECT-GROUP", "NOTIFICATION-GROUP"}
	skippedMacros = []string{"MODULE-COMPLIANCE", "AGENT-CAPABILITIES"}
)

func (p *parser) assignment(m *module) {
	d := &definition{module: m, line: p.token.line}
	d.name = p.word()
	switch {
	case p.accept("MACRO"):
		p.skipTo("END")
		return
	case p.accept("::="):
		if t := p.typeAssignment(); p.fault == nil {
			m.types[d.name] = t
		}
		return
	case p.accept("OBJECT"):
		p.expect("IDENTIFIER")
		p.expect("::=")
	case slices.Contains(skippedMacros, p.token.text):
		p.skipTo("::=")
	case slices.Contains(readMacros, p.token.text):
		d.macro = p.word()
		for p.until("::=") {
			p.clause(d)
		}
	default:
		p.token.line = d.line
		p.fail(fmt.Sprintf("OBJECT-TYPE, OBJECT IDENTIFIER or the like after %.40q", d.name))
	}
	if d.macro == "TRAP-TYPE" {
		d.arcs = append(d.arcs, 0, p.arc()) // as RFC 3584 numbers it
	} else {
		p.oid(d)
	}
	if p.fault == nil {
		m.definitions, m.byName[d.name] = append(m.definitions, d), d
	}
}

func (p *parser) clause(d *definition) {
	switch {
	case p.accept("SYNTAX"):
		d.syntax = p.syntax()
	case p.accept("UNITS"):
		d.units = strings.Clone(p.quoted())
	case p.accept("AUGMENTS"):
		p.expect("{")
		d.augments = p.word()
		p.expect("}")
	case p.accept("INDEX"):
		p.expect("{")
		for p.until("}") {
			d.implied = p.accept("IMPLIED")
			d.index = append(d.index, p.word())
			p.accept(",")
		}
	case p.accept("ENTERPRISE"):
		if p.token.text == "{" {
			p.oid(d)
		} else {
			d.parent = p.word()
		}
	default:
		p.skipClause()
	}
}

func (p *parser) skipClause() {
	switch p.token.text {
	case "STATUS", "ACCESS", "MAX-ACCESS":
		p.advance()
		p.word()
	case "DESCRIPTION", "REFERENCE", "LAST-UPDATED", "ORGANIZATION", "CONTACT-INFO", "REVISION":
		p.advance()
		p.quoted()
	case "OBJECTS", "VARIABLES", "NOTIFICATIONS", "DEFVAL":
		p.advance()
		if p.bracketed("{", "}") == nil {
			p.fail("{")
		}
	default:
		p.fail("a clause such as SYNTAX or DESCRIPTION, or ::=")
	}
}

// oid reads one like { parent 1 }, { iso org(3) 6 } or { 0 0 }.
func (p *parser) oid(d *definition) {
	p.expect("{")
	for first := true; p.until("}"); first = false {
		if !p.token.isWord() {
			d.arcs = append(d.arcs, p.arc())
			continue
		}
		at := p.token
		name := p.word()
		switch {
		case p.accept("("):
			d.arcs = append(d.arcs, p.arc())
			p.expect(")")
		case first:
			d.parent = name
		default:
			p.token = at
			p.fail("a number or }")
		}
	}
}

func (p *parser) typeAssignment() *typeRef {
	if !p.accept("TEXTUAL-CONVENTION") {
		return p.syntax()
	}
	hint := ""
	for p.until("SYNTAX") {
		if p.accept("DISPLAY-HINT") {
			hint = strings.Clone(p.quoted())
		} else {
			p.skipClause()
		}
	}
	t := p.syntax()
	t.hint = hint
	return t
}

func (p *parser) syntax() *typeRef {
	p.bracketed("[", "]")
	p.accept("IMPLICIT")
	t := &typeRef{line: p.token.line}
	t.name = p.word()
	switch {
	case t.name == "OCTET", t.name == "BIT":
		p.expect("STRING")
	case t.name == "OBJECT":
		p.expect("IDENTIFIER")
	case t.name == "SEQUENCE" && p.accept("OF"):
		t.name = sequenceOf
		p.word()
	case t.name == "SEQUENCE", t.name == "CHOICE":
		p.bracketed("{", "}")
	}
	if p.accept("{") {
		t.labels = map[int64]string{}
		for p.until("}") {
			p.label(t)
		}
	}
	if limits := p.bracketed("(", ")"); len(limits) == 5 && limits[0] == "SIZE" {
		t.size, _ = strconv.Atoi(limits[2])
	}
	return t
}

func (p *parser) label(t *typeRef) {
	if !p.token.isWord() && !isDigit(p.token.text[0]) { // some begin with a digit, as in 10Mbps(1)
		p.fail("a name or }")
	}
	name := strings.Clone(p.advance().text)
	p.expect("(")
	t.labels[p.number()] = name
	p.expect(")")
	p.accept(",")
}
