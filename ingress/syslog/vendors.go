package syslog

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxLabels is how many fields may come before a mnemonic.
const maxLabels = 10

// readCisco reads a header in the manner of Cisco's systems, and reports whether text has one.
// That is a row of fields, most with a colon after them, of which each can be switched off:
//
//	124: rtr1: 000124: *Dec 29 17:00:01.123 UTC: %ENVMON-2-FAN_FAILED: text     IOS
//	nx1: 2026 Dec 29 17:00:01 UTC: %PLATFORM-2-PS_FAIL: text                    NX-OS
//	124: xr1 RP/0/RP0/CPU0:Dec 29 17:00:01.123 : ifmgr[2]: %PKT-LINK-3-UP : text   IOS XR
//
// The row must end in a mnemonic, or else have both a sequence number and a time. A line that
// starts with its time is left to readTraditional, which comes back here after the host.
func (e *event) readCisco(text string, now time.Time) bool {
	h, timed, numbered := *e, false, false
	for i := range maxLabels {
		text = skipBlanks(text)
		if id, level, rest, ok := cutMnemonic(text); ok {
			if h.Level == nil {
				h.setLevel(level)
			}
			h.MsgID, h.Message = id, rest
			*e = h
			return true
		}
		if t, rest, ok := cutTimestamp(text, now); ok && !timed {
			if i == 0 && e.Time.IsZero() && e.Host == "" {
				return false
			}
			h.setTime(timestamp{cmp.Or(t.Time, h.Time), t.unsynchronised})
			h.lossy = h.lossy || t.IsZero()
			timed, text = true, strings.TrimPrefix(skipBlanks(rest), ":")
			if numbered {
				h.Message = skipBlanks(text)
				*e = h // which stands even if no mnemonic follows, as in the output of `debug`
			}
			continue
		}
		rest, ok := h.readLabel(text, timed || e.Host != "")
		if !ok {
			break
		}
		numbered, text = numbered || !timed && h.Sequence != nil, rest
	}
	return timed && numbered
}

// readLabel reads one field of a Cisco header. After a time or a host, a name is a program's.
func (e *event) readLabel(text string, late bool) (rest string, ok bool) {
	word, rest := cutWord(text)
	label, colon := strings.CutSuffix(word, ":")
	node, afterNode, isNode := cutNode(text)
	_, _, beforeNode := cutNode(rest)
	app, process, afterTag, tagged := cutTag(text)
	switch {
	case strings.HasPrefix(text, ":") && !isAddress(label):
		return text[1:], true
	case strings.HasPrefix(text, "%$ "): // a virtual device of NX-OS
		e.Node, rest, ok = strings.Cut(text[3:], " %$")
		return rest, ok
	case isNode:
		e.Node = node
		return afterNode, true
	case colon && only(label, isDigit):
		n, err := strconv.ParseUint(label, 10, 64)
		if e.Sequence == nil {
			e.Sequence = &n
		}
		return rest, err == nil
	case colon && isUptime(label), strings.HasPrefix(word, "(") && strings.HasSuffix(word, ")"):
		e.lossy = true
	case tagged && (process != "" || app[0] == '*'):
		e.App, e.Process = strings.TrimPrefix(app, "*"), process
		return afterTag, true
	case !isHost(label) || !colon && !beforeNode && (e.Host != "" || !late && !strings.HasPrefix(rest, ": ")):
		return "", false
	case e.Host == "" && (!colon || !late && e.Time.IsZero() || !isUpper(label[0]) || !only(label, isLetter)), beforeNode,
		e.Sequence != nil && e.App == "" && startsWithClock(rest):
		e.Host = label
	case e.App == "":
		e.App = label
	default:
		return "", false
	}
	return rest, true
}

// startsWithClock reports whether text opens with a time, or with the counter that IOS puts before one.
func startsWithClock(text string) bool {
	r := timeReader{text: strings.TrimLeft(text[span(text, isDigit):], ": *.")}
	return r.date() && r.clock()
}

// cutNode reads the card that IOS XR names, such as "RP/0/RSP0/CPU0:".
func cutNode(text string) (node, rest string, ok bool) {
	end := span(text, func(c byte) bool { return isUpper(c) || isDigit(c) || c == '/' })
	node = text[:end]
	rest, colon := strings.CutPrefix(text[end:], ":")
	return node, rest, colon && strings.Count(node, "/") >= 2 && (strings.Contains(node, "/CPU") || strings.Contains(node, "/ADMIN"))
}

// isUptime reports whether a label is like 00:01:41, 3d04h or 12w5d.
func isUptime(label string) bool {
	if label == "" || !isDigit(label[0]) {
		return false
	}
	if strings.Count(label, ":") == 2 {
		return only(label, func(c byte) bool { return isDigit(c) || c == ':' || c == '.' })
	}
	return !isDigit(label[len(label)-1]) && only(label, func(c byte) bool { return isDigit(c) || strings.IndexByte("ywdh", c) >= 0 })
}

// cutMnemonic reads the name that a network device gives a kind of message, with the severity in
// it: %LINK-3-UPDOWN as Cisco, Arista and Junos write it, or %%01IFNET/3/UPDOWN(l)[7] as Huawei
// and H3C do.
func cutMnemonic(text string) (id string, level int, rest string, ok bool) {
	separator, marked := byte('/'), strings.HasPrefix(text, "%")
	switch {
	case strings.HasPrefix(text, "%%"):
		text = text[2:]
		text = text[min(2, span(text, isDigit)):] // the version of the format
	case marked:
		text, separator = text[1:], '-'
	}
	end := span(text, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '_' || c == '-' || c == separator })
	id, rest, level = text[:end], text[end:], -1
	for i := 1; i+3 < len(id) && level < 0; i++ {
		if id[i] == separator && id[i+2] == separator && '0' <= id[i+1] && id[i+1] <= '7' {
			level = int(id[i+1] - '0')
		}
	}
	if separator == '/' {
		rest = skipBracketed(skipBracketed(rest, '(', ')'), '[', ']')
	}
	rest, colon := strings.CutPrefix(skipBlanks(rest), ":")
	// Huawei's traps have no mark, so they must not be mistaken for an interface such as Gi1/0/1.
	name := id[strings.LastIndexByte(id, '/')+1:]
	ok = level >= 0 && (marked || colon && strings.Count(id, "/") == 2 && isUpper(id[0]) && span(name, isLetter) > 0)
	return id, level, skipBlanks(rest), ok
}

func skipBracketed(text string, opening, closing byte) string {
	end := strings.IndexByte(text[:min(len(text), 16)], closing)
	if end < 0 || text[0] != opening {
		return text
	}
	return text[end+1:]
}

// snareTag opens the tab-separated records of Snare, and of agents for Windows that imitate it.
const snareTag = "MSWinEventLog"

// recordType returns the log type of a line of PAN-OS, or the event id of a record of Snare.
func recordType(text string) (id string, ok bool) {
	if strings.HasPrefix(text, snareTag+"\t") {
		fields := strings.SplitN(text, "\t", 7)
		if len(fields) == 7 && only(fields[5], isDigit) {
			return fields[5], true
		}
		return "", true
	}
	// PAN-OS opens with a spare number, a time, the serial number and the type.
	spare := span(text, isDigit)
	if len(text) < spare+len(",2006/01/02") || text[spare] != ',' || text[spare+5] != '/' {
		return "", false
	}
	fields := strings.SplitN(text, ",", 5)
	if len(fields) < 5 || !only(fields[3], func(c byte) bool { return isUpper(c) || c == '-' }) {
		return "", false
	}
	return fields[3], true
}

// readRecord fills in, from a message of a known form, what the header has left out. The
// message stays whole.
func (e *event) readRecord(now time.Time) {
	if id, ok := recordType(e.Message); ok {
		e.MsgID = id
		if strings.HasPrefix(e.Message, snareTag) {
			e.App = cmp.Or(e.App, snareTag)
		} else if e.Time.IsZero() {
			_, received, _ := strings.Cut(e.Message, ",")
			t, _, _ := cutTimestamp(received, now)
			e.Time = t.Time
		}
		return
	}
	end := span(e.Message, func(c byte) bool { return isUpper(c) || isDigit(c) || c == '_' })
	tag := e.Message[:end]
	if e.App != "" && strings.HasPrefix(e.Message[end:], ": ") && strings.Contains(tag, "_") && isUpper(tag[0]) {
		e.MsgID = tag // as Junos writes it
		return
	}
	if e.App == "" {
		e.readPairs(now)
	}
}

// readPairs reads a message of key=value pairs, as Fortinet's and other firewalls write them.
func (e *event) readPairs(now time.Time) {
	var date, clock, zone, host, level string
	for text := e.Message; ; {
		end := span(text, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '_' || c == '-' })
		if end == 0 || !strings.HasPrefix(text[end:], "=") {
			break
		}
		key, value := text[:end], text[end+1:]
		if quoted, ok := strings.CutPrefix(value, `"`); ok {
			value, text, _ = cutQuoted(quoted)
		} else {
			end := span(value, func(c byte) bool { return !isBlank(c) && c != ',' })
			value, text = value[:end], value[end:]
		}
		text = strings.TrimLeft(text, " ,")
		switch key {
		case "date":
			date = value
		case "time":
			clock = value
		case "tz":
			zone = value
		case "devname":
			host = value
		case "logid", "log_id":
			e.MsgID = cmp.Or(e.MsgID, value)
		case "level":
			level = value
		}
	}
	if e.Host == "" && len(host) <= maxHost {
		e.Host = host
	}
	if t, _, ok := cutTimestamp(skipBlanks(date+" "+clock+" "+zone), now); ok && (e.Time.IsZero() || zone != "" && !t.IsZero()) {
		e.Time = t.Time
	}
	if named := slices.Index(fortinetLevels, level); named >= 0 && e.Level == nil && host != "" {
		e.setLevel(named)
	}
}

var fortinetLevels = []string{"emergency", "alert", "critical", "error", "warning", "notice", "information", "debug"}
