package mib

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"sluice/internal/config"
	"sluice/internal/wire/snmp"
)

func exampleText(t testing.TB) string {
	text, err := os.ReadFile("testdata/EXAMPLE-MIB.txt")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// loadTexts loads a folder whose files are named 0, 1 and so on.
func loadTexts(t *testing.T, texts ...string) (*Tree, string) {
	dir := t.TempDir()
	for i, text := range texts {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tree, faults := Load([]config.Path{config.Path(dir)})
	return tree, strings.ReplaceAll(fmt.Sprint(faults), dir+"/", "")
}

func TestVariablesAreShownAsTheirMIBSays(t *testing.T) {
	tree, faults := Load([]config.Path{"testdata/EXAMPLE-MIB.txt"})
	if len(faults) > 0 {
		t.Fatal(faults)
	}
	const row = ".0.0.94.0.83.1.192.0.2.1.1.103.97.98"
	for _, c := range []struct {
		name       string
		tag        snmp.Type
		data, want string
	}{
		{"exTemperature.0", snmp.Integer, "\xfb", "-5 -0.05 []"},
		{"exTemperature.0", snmp.OctetString, "hot", "hot  [] the MIB makes it a number, and the agent gives a value of type OctetString"},
		{"exSince.0", snmp.OctetString, "\x07\xea\x0c\x1d\x11\x00\x01\x05-\x05\x1e", "2026-12-29T17:00:01.5-05:30  []"},
		{"exSince.0", snmp.OctetString, "\x07\xea\x0c\x1d\x11\x00\x01\x00", "2026-12-29T17:00:01  []"},
		{"exSince.0", snmp.OctetString, "\x00\x00\x00\x00\x00\x00\x00\x00", "<nil>  []"},
		{"exFaults.0", snmp.OctetString, "\xa0\x40", "[fan 2 door_open]  []"},
		{"exPeer.0", snmp.OctetString, "\xc0\x00\x02\x01", "192.0.2.1  []"},
		{"EXAMPLE-MIB::exState" + row, snmp.Integer, "\xff", "-1 failed [{exMac 00:00:5e:00:53:01} {exAddress 192.0.2.1} {exGroup g} {exName ab}]"},
		{"exState.1.2", snmp.Integer, "\x07", "7  []"},
		{"IF-MIB::ifPhysAddress.3", snmp.OctetString, "H[9AB\x00", "48:5b:39:41:42:00  [{ifIndex 3}]"},
		{"ifName.3", snmp.OctetString, "S\xfcd\x00", "S\ufffdd  [{ifIndex 3}]"},
		{"sysObjectID.0", snmp.ObjectIdentifier, "\x2b\x06\x01\x04\x01\x81\xfd\x59", "1.3.6.1.4.1.32473 example []"},
		{"1.3.6.1.4.1.9", snmp.OctetString, "\x00\x01", "<nil>  []"},
	} {
		oid, err := tree.Parse(c.name)
		if err != nil {
			t.Fatal(err)
		}
		o, instance := tree.Variable(oid)
		shown, err := tree.Show(o, snmp.Varbind{OID: oid, Type: c.tag, Data: []byte(c.data)})
		var index []IndexPart
		if o != nil {
			index = o.AppendIndex(nil, instance)
		}
		got := strings.TrimSuffix(fmt.Sprintf("%v %s %v %v", shown.Value, shown.Text, index, shown.Mismatch), " <nil>")
		if err != nil || got != c.want {
			t.Errorf("%s gives %s, %v; want %s", c.name, got, err, c.want)
		}
	}
}

func TestDisplayHints(t *testing.T) {
	for _, c := range [][3]string{
		{"1d.1d.1d.1d/2d", "\xc0\x00\x02\x01\x00\xa1", "192.0.2.1/161"},
		{"*1x:/1x:", "\x02\xaa\xbb\xcc\xdd", "aa:bb/cc:dd"},
		{"0a[2x]0a:2d", "\x20\x01\x00\x50", "[2001]:80"},
		{"0a", "x", ""},
		{"x", "x", ""},
	} {
		if got, _ := applyHint(c[0], []byte(c[1])); got != c[2] {
			t.Errorf("%s gives %q, want %q", c[0], got, c[2])
		}
	}
}

func TestAMIBThatDoesNotLoadIsNamedWithItsLineAndCostsOnlyItself(t *testing.T) {
	const head = "B DEFINITIONS ::= BEGIN IMPORTS far FROM FAR-MIB;\nb OBJECT IDENTIFIER ::= { enterprises 9 }\n"
	const dependent = "C DEFINITIONS ::= BEGIN IMPORTS b FROM B; c OBJECT IDENTIFIER ::= { b 7 } END"
	for body, want := range map[string]string{
		"x OBJECT-TYPE\n SYNTAKS INTEGER ::= { b 1 }\nEND":                                        `4: expected a clause such as SYNTAX or DESCRIPTION, or ::=, and found "SYNTAKS"`,
		"x OBJECT-TYPE DESCRIPTION \"open\n::= { b 1 }\ny OBJECT-TYPE DESCRIPTION \"Shut.\"\nEND": "3: the quote that opens here is not closed",
		"x OBJECT IDENTIFIER ::= { b 1 }\n\n":                                                     "3: expected END, and the file ends",
		"\nx OBJECT IDENTIFIER ::= { far 1 }\nEND":                                                "4: far comes from FAR-MIB, which is not among the MIBs",
		"x OBJECT IDENTIFIER ::= { x 1 }\nEND":                                                    "3: the OID of x never reaches the root",
		"x OBJECT-TYPE SYNTAX Odd ::= { b 1 }\nEND":                                               "3: Odd is not defined",
		"T ::= T\nx OBJECT-TYPE SYNTAX T ::= { b 1 }\nEND":                                        "3: the type T is defined by itself",
	} {
		tree, faults := loadTexts(t, dependent, head+body, exampleText(t))
		if faults != "[1:"+want+"]" {
			t.Errorf("%q gives %s, want %s", body, faults, want)
		}
		if got := tree.Name(snmp.OID{1, 3, 6, 1, 4, 1, 9, 7}) + " " + tree.Name(snmp.OID{1, 3, 6, 1, 4, 1, 32473, 0, 17}); got != "c exOldAlarm" {
			t.Errorf("beside %q, the others give %s", body, got)
		}
	}
}

func TestAMIBIsReadAsEditorsSaveIt(t *testing.T) {
	text := exampleText(t)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for i, saved := range []string{
		"\ufeff" + text, string(wide), strings.ReplaceAll(text, "\n", "\r\n") + "\x1a", strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "None", "M\xfcller"),
	} {
		tree, faults := loadTexts(t, saved)
		if _, err := tree.Parse("exOldAlarm"); err != nil || faults != "[]" {
			t.Errorf("form %d gives %v and %s", i, err, faults)
		}
	}
}

// FuzzMIB checks that any text loads or has a fault with a line, and that its objects can show any bytes.
func FuzzMIB(f *testing.F) {
	f.Add(exampleText(f), []byte("\x02ab\x01"))
	f.Add("", []byte{})
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		modules := append(parse("standard", standard), parse("file", text)...)
		tree := resolve(modules)
		for _, m := range modules {
			if m.fault != nil && (m.fault.Line < 1 || m.fault.Line > 1+strings.Count(text, "\n")) {
				t.Fatal(m.fault)
			}
		}
		var instance snmp.OID
		for _, b := range data {
			instance = append(instance, uint32(b))
		}
		for _, o := range tree.byName {
			o.AppendIndex(nil, instance)
			if _, err := tree.Show(o, snmp.Varbind{OID: o.OID, Type: snmp.OctetString, Data: data}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
