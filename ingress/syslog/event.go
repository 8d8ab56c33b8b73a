package syslog

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

var (
	severities = [8]string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}
	facilities = [24]string{
		"kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp", "audit", "alert", "clock",
		"local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
	}
)

// An event is the payload that a line becomes.
type event struct {
	Source   string    `json:"source"`
	Host     string    `json:"host,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Facility string    `json:"facility,omitempty"`
	Severity string    `json:"severity,omitempty"`
	Level    *int      `json:"level,omitempty"`
	Sequence *uint64   `json:"sequence,omitempty"`
	Node     string    `json:"node,omitempty"`
	App      string    `json:"app,omitempty"`
	Process  string    `json:"process,omitempty"`
	MsgID    string    `json:"msgid,omitempty"`
	// A parameter is a string, or a list of them if its name is repeated.
	Data    map[string]map[string]any `json:"data,omitempty"`
	Message string                    `json:"message,omitempty"`

	Unsynchronised bool   `json:"unsynchronised,omitempty"`
	Truncated      bool   `json:"truncated,omitempty"`
	Unparsed       bool   `json:"unparsed,omitempty"`
	Original       string `json:"original,omitempty"`
	OriginalBase64 []byte `json:"original_base64,omitempty"`

	// lossy says that the header has something which no field holds, so the line is kept.
	lossy bool
}

func (e *event) topic() string {
	host := strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf && (isLetter(byte(r)) || isDigit(byte(r)) || strings.ContainsRune("._:-", r)) {
			return r
		}
		return '_'
	}, cmp.Or(e.Host, e.Source))
	return "syslog/" + host + "/" + cmp.Or(e.Severity, "unparsed")
}

func (e *event) setLevel(level int) { e.Level, e.Severity = &level, severities[level] }

func (e *event) setTime(t timestamp) {
	e.Time, e.Unsynchronised, e.lossy = t.Time, t.unsynchronised, e.lossy || t.IsZero()
}

// A parser turns lines into events. It has no state, so goroutines may share one.
type parser struct {
	zone *time.Location
	keep bool
}

// parse returns false for an empty line.
func (p parser) parse(line []byte, source string, now time.Time) (*event, bool) {
	line = bytes.TrimRight(line, "\r\n\x00")
	if len(line) == 0 {
		return nil, false
	}
	e, text := &event{Source: source}, string(line)
	valid := utf8.ValidString(text)
	if !valid {
		text = strings.ToValidUTF8(text, "\ufffd")
	}
	e.read(text, now.In(p.zone))
	e.Unparsed = e.Level == nil
	switch {
	case !valid: // JSON cannot hold these bytes, so they are kept whether or not that was asked
		e.OriginalBase64 = line
	case p.keep || e.Unparsed || e.lossy:
		e.Original = text
	}
	return e, true
}

// read fills in what the line is sure to say. The zone of now is that of times which name none.
func (e *event) read(line string, now time.Time) {
	text := strings.TrimLeft(line, "\ufeff \t\r\n\x00")
	if digits := span(text, isDigit); digits > 0 && strings.HasPrefix(text[digits:], " <") {
		text = text[digits+1:] // some senders count their frames on UDP too
	}
	priority, text, ok := cutPriority(text)
	if !ok {
		e.readTraditional(line, now)
		if e.Level == nil && e.Time.IsZero() {
			*e = event{Source: e.Source, Message: line}
		}
		return
	}
	e.Facility = facilities[priority>>3]
	e.setLevel(priority & 7)
	if rest, versioned := strings.CutPrefix(text, "1 "); versioned {
		if e.readRFC5424(rest, now) {
			return
		}
		if t, after, ok := cutEpoch(rest); ok { // as Meraki writes it
			e.setTime(t)
			e.readAfterTime(after, now)
			return
		}
		if _, _, ok := cutTimestamp(rest, now); ok {
			text = rest
		}
	}
	e.readTraditional(text, now)
}

func cutPriority(text string) (priority int, rest string, ok bool) {
	text, opened := strings.CutPrefix(text, "<")
	digits := span(text, isDigit)
	if !opened || digits == 0 || digits > 3 || !strings.HasPrefix(text[digits:], ">") {
		return 0, "", false
	}
	priority, _ = strconv.Atoi(text[:digits])
	return priority, text[digits+1:], priority < len(facilities)*len(severities)
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool  { return 'a' <= c && c <= 'z' }
func isLetter(c byte) bool { return isUpper(c) || isLower(c) }
func isBlank(c byte) bool  { return c == ' ' || c == '\t' }

// span returns how many of text's first bytes pass the test.
func span(text string, test func(byte) bool) int {
	for i := range len(text) {
		if !test(text[i]) {
			return i
		}
	}
	return len(text)
}

// only reports whether text has bytes, all of which pass the test.
func only(text string, test func(byte) bool) bool { return text != "" && span(text, test) == len(text) }

func skipBlanks(text string) string { return text[span(text, isBlank):] }

// cutWord returns what comes before the first blank, and what follows the blanks.
func cutWord(text string) (word, rest string) {
	end := span(text, func(c byte) bool { return !isBlank(c) })
	return text[:end], skipBlanks(text[end:])
}
