package syslog

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// RFC 3164 describes a habit rather than a format: a time, a host, a tag and the text. Senders
// leave out any of them, and add their own. So each field is known here by its shape and by what
// follows it, and whatever is not known stays in the message.

const (
	maxHost = 255
	maxTag  = 128
)

// openingWords begin many messages and name few machines.
var openingWords = []string{
	"a", "alarm", "alert", "an", "authentication", "battery", "cannot", "config", "configuration", "connected", "connection", "could",
	"crit", "critical", "debug", "device", "disk", "door", "emerg", "err", "error", "failed", "failure", "fan", "fatal", "high", "info",
	"interface", "invalid", "last", "link", "login", "lost", "low", "message", "no", "notice", "port", "power", "received", "starting",
	"supply", "syslogd", "system", "temp", "temperature", "the", "unable", "user", "voltage", "warn", "warning",
}

func (e *event) readTraditional(text string, now time.Time) {
	text = skipBlanks(text)
	if e.readCisco(text, now) {
		return
	}
	t, rest, timed := cutTimestamp(strings.TrimPrefix(text, "["), now)
	if timed && strings.HasPrefix(text, "[") {
		rest, timed = strings.CutPrefix(rest, "]")
	}
	if timed && endsWord(rest) {
		e.setTime(t)
		e.readAfterTime(rest, now)
		return
	}
	// With no time before it, a word is a host only if what follows could not be prose.
	word, rest := cutWord(text)
	t, after, timed := cutTimestamp(rest, now)
	switch {
	case timed && endsWord(after) && isHost(word) && !only(word, isLetter):
		e.Host, text = word, skipBlanks(strings.TrimPrefix(after, ":"))
		e.setTime(t)
	case isHost(word) && followsHost(rest, now):
		e.Host, text = word, rest
	}
	e.readBody(text, now)
}

func (e *event) readAfterTime(text string, now time.Time) {
	text = skipBlanks(text)
	if !strings.HasPrefix(text, "::") {
		text = skipBlanks(strings.TrimPrefix(text, ":"))
	}
	word, rest := cutWord(text)
	if bare := strings.Trim(word, "[]()"); isAddress(bare) {
		word = bare
	}
	_, _, _, tagged := cutTag(rest)
	switch {
	case word == "-" && rest != "":
		text = rest
	case tagged && len(word) <= maxHost && !isSelector(word) && !isHost(word) && span(word, isLetter) > 0 && !strings.ContainsAny(word, `:=["`):
		e.Host, text = word, rest // an odd name, such as Ubiquiti's MODEL,MAC,VERSION
	case !isHost(word) || isSelector(word) || word == snareTag:
	case followsHost(rest, now) || !isProse(word, rest):
		e.Host, text = word, rest
	}
	e.readBody(text, now)
}

// readBody reads what follows the time and the host.
func (e *event) readBody(text string, now time.Time) {
	if word, rest := cutWord(text); isSelector(word) {
		text = rest
	}
	if e.readCisco(text, now) {
		return
	}
	app, process, rest, tagged := cutTag(text)
	// In a line with no header, a word and a colon are as likely to open a sentence.
	bare := e.Time.IsZero() && e.Host == "" && process == ""
	if tagged && (!bare || !isUpper(app[0]) && !slices.Contains(openingWords, app)) {
		e.App, e.Process, text = app, process, rest
		if e.readCisco(text, now) {
			return
		}
	}
	e.Message = strings.TrimPrefix(text, "\ufeff")
	e.readRecord(now)
}

// followsHost reports whether text opens with something that comes only after a header.
func followsHost(text string, now time.Time) bool {
	word, _ := cutWord(text)
	_, process, _, _ := cutTag(text)
	_, _, _, hasMnemonic := cutMnemonic(strings.TrimPrefix(text, ": "))
	_, isRecord := recordType(text)
	return process != "" && strings.Contains(word, "[") || hasMnemonic || isRecord || isSelector(word) ||
		text != "" && isDigit(text[0]) && new(event).readCisco(text, now)
}

// isProse reports whether a word that stands where a host would is the first of the message.
func isProse(word, rest string) bool {
	if !only(word, isLetter) {
		return rest == "" && !isAddress(word)
	}
	if rest == "" || slices.Contains(openingWords, strings.ToLower(word)) {
		return true
	}
	_, _, _, tagged := cutTag(rest)
	next, _ := cutWord(rest)
	next = strings.TrimRight(next, ".,;!")
	return !tagged && isUpper(word[0]) && only(word[1:], isLower) && (only(next, isLetter) || only(next, isDigit))
}

func isAddress(word string) bool {
	if !strings.ContainsAny(word, ".:") || len(word) > maxHost {
		return false
	}
	_, err := netip.ParseAddr(word)
	return err == nil
}

func isHost(word string) bool {
	if word == "" || len(word) > maxHost {
		return false
	}
	if strings.Contains(word, ":") {
		return isAddress(word)
	}
	named := only(word, func(c byte) bool { return isLetter(c) || isDigit(c) || c >= 0x80 || strings.IndexByte("._-/@", c) >= 0 })
	numeric := only(word, func(c byte) bool { return isDigit(c) || strings.IndexByte("./-", c) >= 0 })
	return named && strings.IndexByte("./-@", word[0]) < 0 && (!numeric || isAddress(word))
}

// isSelector reports whether a word is like daemon.err, which BusyBox and OpenWrt put before the tag.
func isSelector(word string) bool {
	facility, severity, dotted := strings.Cut(word, ".")
	return dotted && slices.Contains(facilities[:], facility) && (severity == "warn" || slices.Contains(severities[:], severity))
}

// cutTag reads "app: ", "app[process]: " or "app[process] ". With a number for its process the
// name may have spaces, as the sources of Windows events do.
func cutTag(text string) (app, process, rest string, ok bool) {
	head := text[:min(len(text), maxTag)]
	end := span(head, func(c byte) bool { return c >= ' ' && strings.IndexByte(`:[]="{},|<>%`, c) < 0 })
	if end == 0 || end == len(head) || head[0] == ' ' {
		return "", "", text, false
	}
	app, rest = text[:end], text[end:]
	if rest[0] == '[' {
		closing := strings.IndexByte(head[end:], ']')
		if closing < 0 {
			return "", "", text, false
		}
		process, rest = rest[1:closing], rest[closing+1:]
	}
	rest, colon := strings.CutPrefix(rest, ":")
	spaced := rest == "" || isBlank(rest[0])
	switch {
	case strings.Contains(app, " "):
		ok = colon && only(process, isDigit) && isUpper(app[0]) && !strings.HasSuffix(app, " ")
	case process == "":
		ok = colon && spaced && !only(app, isDigit)
	default:
		ok = colon || spaced && only(process, isDigit)
	}
	if !ok {
		return "", "", text, false
	}
	return app, process, strings.TrimPrefix(rest, " "), true
}
