package syslog

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// A timestamp is zero if the line has one that names no certain moment, such as 30 February
// or a time in a zone that is not known.
type timestamp struct {
	time.Time
	unsynchronised bool // its sender says so of its clock
}

// maxAhead is how far in the future a time with no year may be put. A wrong zone explains up to 26 hours.
const maxAhead = 48 * time.Hour

var (
	months   = []string{"january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december"}
	weekdays = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}

	// zones gives minutes east of UTC, for the abbreviations that have one meaning in practice.
	zones = map[string]int{
		"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "WET": 0, "WEST": 60, "BST": 60, "CET": 60, "MET": 60, "MEZ": 60, "WAT": 60,
		"CEST": 120, "CEDT": 120, "MEST": 120, "MESZ": 120, "EET": 120, "SAST": 120, "CAT": 120, "EEST": 180, "MSK": 180, "EAT": 180, "TRT": 180,
		"PKT": 300, "ICT": 420, "WIB": 420, "HKT": 480, "SGT": 480, "MYT": 480, "PHT": 480, "AWST": 480, "JST": 540, "KST": 540,
		"ACST": 570, "AEST": 600, "ACDT": 630, "AEDT": 660, "NZST": 720, "NZDT": 780,
		"NDT": -150, "NST": -210, "ADT": -180, "BRT": -180, "ART": -180, "EDT": -240, "EST": -300, "CDT": -300, "MDT": -360,
		"MST": -420, "PDT": -420, "PST": -480, "AKDT": -480, "AKST": -540, "HST": -600,
	}
	// ambiguousZones have several meanings, so they are understood only as names of time_zone.
	ambiguousZones = []string{"CST", "IST", "AST", "GST", "SST", "DST", "ET", "CT", "MT", "PT"}
)

// A timeReader consumes the parts of a timestamp from the front of its text.
type timeReader struct {
	text                        string
	year, month, day            int // year is -1 if there is none
	hour, minute, second, nanos int
	zone                        *time.Location
	uncertain                   bool
}

// cutTimestamp reads a date and a time of day in any usual spelling. What they leave out is
// taken from now: its zone, and the latest year that puts them no more than maxAhead past it.
func cutTimestamp(text string, now time.Time) (t timestamp, rest string, ok bool) {
	r := timeReader{text: text, year: -1}
	marked := r.skip("*.") // Cisco's marks for a clock that is not synchronised
	if !r.date() || !r.clock() {
		return t, text, false
	}
	r.yearAfterClock()
	r.zoneOf(now)
	r.yearAfterClock()
	return timestamp{r.resolve(now), marked}, r.text, true
}

// cutEpoch reads seconds since 1970 with a fraction.
func cutEpoch(text string) (t timestamp, rest string, ok bool) {
	word, rest := cutWord(text)
	whole, fraction, _ := strings.Cut(word, ".")
	if len(whole) != 10 || !only(whole, isDigit) || !only(fraction, isDigit) {
		return t, text, false
	}
	seconds, _ := strconv.ParseInt(whole, 10, 64)
	return timestamp{Time: time.Unix(seconds, int64(nanoseconds(fraction))).UTC()}, rest, true
}

func nanoseconds(fraction string) (n int) {
	for i := range 9 {
		n *= 10
		if i < len(fraction) {
			n += int(fraction[i] - '0')
		}
	}
	return n
}

// skip consumes one byte if it is among those given.
func (r *timeReader) skip(among string) bool {
	if r.text == "" || strings.IndexByte(among, r.text[0]) < 0 {
		return false
	}
	r.text = r.text[1:]
	return true
}

func (r *timeReader) separator() bool {
	found := r.skip(" -/.,")
	r.text = skipBlanks(r.text)
	return found
}

// number consumes a run of digits if its length is within the bounds.
func (r *timeReader) number(into *int, least, most int) bool {
	digits := span(r.text, isDigit)
	if digits < least || digits > most {
		return false
	}
	*into, _ = strconv.Atoi(r.text[:digits])
	r.text = r.text[digits:]
	return true
}

// name consumes one of the names, whole or shortened, and returns its number from 1, or 0.
func (r *timeReader) name(names []string) int {
	word := r.text[:span(r.text, isLetter)]
	for i, name := range names {
		if len(word) >= 3 && len(word) <= len(name) && strings.EqualFold(word, name[:len(word)]) {
			r.text = r.text[len(word):]
			return i + 1
		}
	}
	return 0
}

func (r *timeReader) monthName() bool {
	r.month = r.name(months)
	return r.month > 0
}

func (r *timeReader) date() bool {
	if r.name(weekdays) > 0 {
		r.separator()
	}
	switch {
	case r.number(&r.year, 4, 4): // 2026-12-29, or 2026 Dec 29
		return r.separator() && (r.monthName() || r.number(&r.month, 1, 2)) && r.separator() && r.number(&r.day, 1, 2)
	case r.monthName(): // Dec 29, or Dec 29 2026
		if !r.separator() || !r.number(&r.day, 1, 2) {
			return false
		}
		withYear := *r
		if withYear.separator() && withYear.number(&withYear.year, 4, 4) {
			*r = withYear
		}
		return true
	case !r.number(&r.day, 1, 2):
		return false
	}
	dotted := strings.HasPrefix(r.text, ".") // in which the day always comes first
	if !r.separator() {
		return false
	}
	if !r.monthName() {
		if !r.number(&r.month, 1, 2) {
			return false
		}
		r.uncertain = !dotted && r.day <= 12 && r.month <= 12 && r.day != r.month
		if r.month > 12 {
			r.day, r.month = r.month, r.day
		}
	}
	return r.separator() && r.number(&r.year, 4, 4)
}

func (r *timeReader) clock() bool {
	if !r.skip(" Tt:-_,") {
		return false
	}
	r.text = skipBlanks(r.text)
	if !r.number(&r.hour, 1, 2) || !r.skip(":") || !r.number(&r.minute, 1, 2) {
		return false
	}
	withSeconds := *r
	if withSeconds.skip(":") && withSeconds.number(&withSeconds.second, 1, 2) {
		*r = withSeconds
	}
	r.fraction()
	if len(r.text) >= 3 && (r.text[:3] == " AM" || r.text[:3] == " PM") && (len(r.text) == 3 || strings.IndexByte(" .:", r.text[3]) >= 0) {
		r.hour %= 12
		if r.text[1] == 'P' {
			r.hour += 12
		}
		r.text = r.text[3:]
		r.fraction()
	}
	return true
}

func (r *timeReader) fraction() {
	if len(r.text) < 2 || strings.IndexByte(".,:", r.text[0]) < 0 || !isDigit(r.text[1]) {
		return
	}
	end := 1 + span(r.text[1:], isDigit)
	r.nanos, r.text = nanoseconds(r.text[1:end]), r.text[end:]
}

// endsWord reports whether a field may end before text. A colon that an IPv6 address goes on from does not end one.
func endsWord(text string) bool {
	word, _ := cutWord(text)
	if strings.Count(word, ":") > 1 && isAddress("0"+word) {
		return false
	}
	return text == "" || isBlank(text[0]) || text[0] == ':' || text[0] == ']'
}

func (r *timeReader) yearAfterClock() {
	next := *r
	if r.year >= 0 || !next.skip(" ") || !next.number(&next.year, 4, 4) || !endsWord(next.text) || next.year < 1970 || next.year > 2099 {
		return
	}
	// Before another time, the number is the sequence number of a relayed line.
	relayed := timeReader{text: strings.TrimLeft(next.text, ": *.")}
	if !strings.HasPrefix(next.text, ":") || !relayed.date() || !relayed.clock() {
		*r = next
	}
}

// offset consumes one such as +01:00, -0530 or +8.
func (r *timeReader) offset() bool {
	next, hours, minutes := *r, 0, 0
	switch {
	case !next.skip("+-"):
		return false
	case next.number(&hours, 4, 4):
		hours, minutes = hours/100, hours%100
	case !next.number(&hours, 1, 2):
		return false
	case len(next.text) > 1 && next.text[0] == ':' && isDigit(next.text[1]):
		next.skip(":")
		next.number(&minutes, 2, 2)
	}
	if !endsWord(next.text) {
		return false
	}
	east := hours*3600 + minutes*60
	if r.text[0] == '-' {
		east = -east
	}
	*r = next
	r.zone, r.uncertain = time.FixedZone("", east), r.uncertain || hours > 23 || minutes > 59
	return true
}

func (r *timeReader) zoneOf(now time.Time) {
	if r.skip("Zz") {
		r.zone = time.UTC
		return
	}
	if r.offset() {
		if after, summer := strings.CutPrefix(r.text, " DST "); summer { // Huawei's remark
			r.text = " " + after
		}
		return
	}
	next := *r
	if !next.skip(" ") {
		return
	}
	if len(next.text) >= len("+0100") && only(next.text[1:3], isDigit) && (next.text[3] == ':' || only(next.text[3:5], isDigit)) && next.offset() {
		*r = next
		return
	}
	name := next.text[:span(next.text, isUpper)]
	next.text = next.text[len(name):]
	if (name == "UTC" || name == "GMT") && next.offset() {
		*r = next
		return
	}
	if name == "" || !endsWord(next.text) {
		return
	}
	east, known := zones[name]
	own, isOwn := ownZone(name, now)
	switch {
	case isOwn:
		next.zone = time.FixedZone("", own)
	case known:
		next.zone = time.FixedZone("", east*60)
	case slices.Contains(ambiguousZones, name), len(name) <= 5 && strings.HasSuffix(name, "T") && strings.HasPrefix(next.text, ": %"):
		next.uncertain = true
	default:
		return
	}
	*r = next
}

// ownZone returns the offset of a name that now's zone has in winter or in summer.
func ownZone(name string, now time.Time) (east int, ok bool) {
	for _, month := range []time.Month{time.January, time.July} {
		own, east := time.Date(now.Year(), month, 1, 0, 0, 0, 0, now.Location()).Zone()
		if own == name {
			return east, true
		}
	}
	return 0, false
}

func (r *timeReader) resolve(now time.Time) (best time.Time) {
	if r.uncertain || r.month < 1 || r.month > 12 || r.hour > 23 || r.minute > 59 || r.second > 60 {
		return best
	}
	if r.zone == nil {
		r.zone = now.Location()
	}
	first, last := r.year, r.year
	if r.year < 0 {
		first, last = now.Year()-1, now.Year()+1
	}
	for year := first; year <= last; year++ {
		// Go's times have no leap second, so that one is given as the second before it.
		t := time.Date(year, time.Month(r.month), r.day, r.hour, r.minute, min(r.second, 59), r.nanos, r.zone)
		if t.Day() == r.day && (r.year >= 0 || t.Sub(now) <= maxAhead) {
			best = t
		}
	}
	return best
}
