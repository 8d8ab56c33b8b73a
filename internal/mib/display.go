package mib

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"sluice/internal/wire/snmp"
)

// A base is what a type comes down to.
type base uint8

const (
	unknown base = iota
	integer
	octets
	bitSet
	identifier
	address
)

var baseNames = [...]string{integer: "a number", octets: "a string", bitSet: "BITS", identifier: "an OID", address: "an IpAddress"}

type syntax struct {
	base       base
	convention string // the name of a standard one that it derives from
	hint       string
	labels     map[int64]string
	size       int
}

// A Value is a variable's, as it is shown.
type Value struct {
	// Value is a number, a string or a list of the names of bits. It is nil for bytes that have no
	// readable form, and for a variable that has no value.
	Value any
	// Text is the name of a number or of an OID, or a number as its display hint writes it.
	Text string
	// Exact says that Value gives all the variable's bytes, and is sure to be what they mean.
	Exact bool
	// Mismatch says that the variable's type is not its object's, so the MIB was not applied.
	Mismatch error
}

// Show reads a variable as its object, which may be nil, says. An error is the varbind's own.
func (t *Tree) Show(o *Object, v snmp.Varbind) (Value, error) {
	raw, err := v.Value()
	if err != nil {
		return Value{}, err
	}
	var s syntax
	if o != nil {
		s = o.syntax
	}
	mismatch := o.Check(raw, v.Type)
	if mismatch != nil {
		s = syntax{}
	}
	shown := Value{Value: raw, Exact: true, Mismatch: mismatch}
	switch raw := raw.(type) {
	case int64:
		shown.Text = s.showNumber(raw)
	case uint64:
		if int64(raw) >= 0 {
			shown.Text = s.showNumber(int64(raw))
		}
	case netip.Addr:
		shown.Value = raw.String()
	case snmp.OID:
		shown.Value = raw.String()
		if name := t.Name(raw); name != shown.Value {
			shown.Text = name
		}
	case []byte:
		shown.Value, shown.Exact = s.showOctets(raw)
	}
	return shown, nil
}

// Check returns an error if a varbind's value is not of the object's type. A nil object takes any.
func (o *Object) Check(value any, t snmp.Type) error {
	if o == nil || o.syntax.fits(value, t) {
		return nil
	}
	return fmt.Errorf("the MIB makes it %s, and the agent gives a value of type %v", baseNames[o.syntax.base], t)
}

// Scaled reports whether the object's numbers have an implied decimal point, which their Text has in place.
func (o *Object) Scaled() bool {
	return o != nil && strings.HasPrefix(o.syntax.hint, "d-") && o.syntax.labels == nil
}

func (s syntax) fits(raw any, t snmp.Type) bool {
	if s.base == unknown || raw == nil || t == snmp.Opaque {
		return true
	}
	switch raw.(type) {
	case []byte:
		return s.base == octets || s.base == bitSet
	case snmp.OID:
		return s.base == identifier
	case netip.Addr:
		return s.base == address || s.convention == "InetAddress"
	}
	return s.base == integer
}

func (s syntax) showNumber(n int64) string {
	if label, ok := s.labels[n]; ok {
		return label
	}
	if radix, ok := radixes[s.hint]; ok && radix != 10 {
		return strconv.FormatInt(n, radix)
	}
	digits, scaled := strings.CutPrefix(s.hint, "d-")
	if !scaled {
		return ""
	}
	places, err := strconv.Atoi(digits)
	if err != nil || places < 1 || places > 20 {
		return ""
	}
	return new(big.Rat).SetFrac(big.NewInt(n), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(places)), nil)).FloatString(places)
}

var radixes = map[string]int{"b": 2, "o": 8, "d": 10, "x": 16}

func (s syntax) showOctets(data []byte) (value any, exact bool) {
	text := strings.TrimRight(string(data), "\x00") // firmware in C often sends its strings' ends
	readable := isText(text) && (text != "" || len(data) == 0)
	switch {
	case s.base == bitSet:
		return s.showBits(data), false
	case s.convention == "DateAndTime":
		return showDate(data), false
	case s.convention == "InetAddress" && (len(data) == 4 || len(data) == 16 && !readable):
		ip, _ := netip.AddrFromSlice(data)
		return ip.String(), false
	case s.hint == "" && readable:
		return text, false
	case s.hint == "":
		return nil, false
	case isTextHint(s.hint) && isText(text):
		return text, len(text) == len(data)
	case isTextHint(s.hint) && !strings.ContainsFunc(text, isBinary): // text in another encoding
		return strings.ToValidUTF8(text, "\ufffd"), false
	case isTextHint(s.hint):
		return nil, false
	}
	if shown, ok := applyHint(s.hint, data); ok && isText(shown) {
		return shown, false
	}
	return nil, false
}

func isBinary(r rune) bool { return !unicode.IsGraphic(r) && !strings.ContainsRune("\t\r\n", r) }

func isText(text string) bool { return utf8.ValidString(text) && !strings.ContainsFunc(text, isBinary) }

func isTextHint(hint string) bool {
	format := strings.TrimLeft(hint, "0123456789")
	return format == "a" || format == "t"
}

func (s syntax) showBits(data []byte) []string {
	names := []string{}
	for bit := range 8 * len(data) {
		if data[bit/8]&(0x80>>(bit%8)) == 0 {
			continue
		}
		name, ok := s.labels[int64(bit)]
		if !ok {
			name = strconv.Itoa(bit)
		}
		names = append(names, name)
	}
	return names
}

// showDate writes a DateAndTime as RFC 3339 does, with no offset if it has none. It returns nil
// for one that is no date, such as the zeros that stand for "never".
func showDate(data []byte) any {
	layout, zone := "2006-01-02T15:04:05.9", time.UTC
	switch {
	case len(data) == 11 && (data[8] == '+' || data[8] == '-') && data[9] <= 14 && data[10] <= 59:
		east := int(data[9])*3600 + int(data[10])*60
		if data[8] == '-' {
			east = -east
		}
		layout, zone = layout+"Z07:00", time.FixedZone("", east)
	case len(data) != 8:
		return nil
	}
	year, month, day := int(binary.BigEndian.Uint16(data)), time.Month(data[2]), int(data[3])
	t := time.Date(year, month, day, int(data[4]), int(data[5]), min(int(data[6]), 59), int(data[7])*1e8, zone)
	if year == 0 || year > 9999 || t.Month() != month || t.Day() != day || data[5] > 59 || data[6] > 60 || data[7] > 9 {
		return nil
	}
	return t.Format(layout)
}

// A hintField is one part of a display hint for strings, which RFC 2579 section 3.1 defines.
type hintField struct {
	counted               bool // the next byte says how often it applies
	size                  int
	format                string
	separator, terminator string
}

func cutHintField(hint string) (f hintField, rest string, ok bool) {
	hint, f.counted = strings.CutPrefix(hint, "*")
	rest = strings.TrimLeft(hint, "0123456789")
	size, err := strconv.Atoi(hint[:len(hint)-len(rest)])
	if err != nil || rest == "" || !strings.Contains("xdoat", rest[:1]) {
		return f, "", false
	}
	f.size, f.format, rest = size, rest[:1], rest[1:]
	punctuation := func() (mark string) {
		if rest != "" && rest[0] != '*' && !isDigit(rest[0]) {
			mark, rest = rest[:1], rest[1:]
		}
		return mark
	}
	f.separator = punctuation()
	if f.counted {
		f.terminator = punctuation()
	}
	return f, rest, true
}

// applyHint uses the hint's last field for all the bytes that are left.
func applyHint(hint string, data []byte) (shown string, ok bool) {
	var out []byte
	var f hintField
	for len(data) > 0 {
		if hint != "" {
			f, hint, ok = cutHintField(hint)
		} else {
			ok = f.size > 0
		}
		if !ok {
			return "", false
		}
		count := 1
		if f.counted {
			count, data = int(data[0]), data[1:]
		}
		for ; count > 0 && len(data) > 0; count-- {
			size := min(f.size, len(data))
			out, data = f.append(out, data[:size]), data[size:]
			if len(data) > 0 && (count > 1 || f.terminator == "") {
				out = append(out, f.separator...)
			}
		}
		if len(data) > 0 {
			out = append(out, f.terminator...)
		}
	}
	return string(out), true
}

func (f hintField) append(to, data []byte) []byte {
	switch {
	case f.format == "x":
		return fmt.Appendf(to, "%x", data)
	case f.format == "a" || f.format == "t" || len(data) == 0:
		return append(to, data...)
	}
	return new(big.Int).SetBytes(data).Append(to, radixes[f.format])
}
