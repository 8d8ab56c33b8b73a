package codec

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const cleanTable = "id,hall,limit,code\np-1,\"Süd, 2\",20.5,007\np-2,north,,12\n"

func TestATableIsTheSameHoweverItWasSaved(t *testing.T) {
	const want = `{"id":"p-1","hall":"Süd, 2","limit":20.5,"code":"007"} {"id":"p-2","hall":"north","limit":null,"code":"12"}`
	const semicolons = "id;hall;limit;code\np-1;Süd, 2;20,5;007\np-2;north;;12\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\thall\tlimit\tcode\r\np-1\tSüd, 2\t20.5\t007\r\np-2\tnorth\t\t12\r\n")
	for name, file := range map[string]string{
		"clean":          cleanTable,
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(cleanTable, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(cleanTable, "\n", "\r"),
		"semicolons":     semicolons,
		"sep":            "sep=;\r\n" + semicolons,
		"Windows-1252":   strings.ReplaceAll(semicolons, "ü", "\xfc"),
		"UTF-16":         utf16,
		"titles":         "Assets,,,\n,,,\n" + cleanTable + ",,,\n\n",
		"empty columns":  ",id,hall,limit,code,\n,p-1,\"Süd, 2\",20.5,007,\n,p-2,north,,12,\n",
		"spaces":         "id , hall, limit ,code\n p-1 , \"Süd, 2\", 20.5,007\np-2,north, ,12",
		"a repeated row": cleanTable + "p-2,north,,12\n",
		"JSON":           "[\n" + strings.Replace(want, "} {", "},\n {", 1) + "]",
		"JSON by key":    "\ufeff" + `{"p-1":` + strings.Replace(want, "} {", `}, "p-2": {`, 1) + "}",
	} {
		table, err := ReadTable([]byte(file), "", nil)
		if err != nil || len(table.Rows) != 2 || table.Legacy != (name == "Windows-1252") {
			t.Errorf("%s: %+v, %v", name, table, err)
			continue
		}
		expect(t, name, table.Rows["p-1"]+" "+table.Rows["p-2"], nil, want)
	}
}

func TestAFaultyTableNamesItsLine(t *testing.T) {
	for file, want := range map[string]string{
		cleanTable + "p-1,x,1,2\n": `at line 4: an earlier row also has the key "p-1"`,
		cleanTable + ",x\n":        "at line 4: the row has no id",
		cleanTable + "p,x,1,2,3\n": "at line 4: column 5",
		"id,a,a\n1,2,3":            `at line 1: two columns are named "a"`,
		"id;rpm\nm1;1.450\nm2;980": "at line 2: the point in 1.450 may part thousands or decimals",
		"":                         "no header",
		"PK\x03\x04":               "save the sheet as CSV",
		`[{"id":1},{"x":2}]`:       `row 2: it is not an object with text or a number in "id"`,
		`[{"id":1},]`:              "at byte 10",
	} {
		_, err := ReadTable([]byte(file), "", nil)
		expect(t, file, "", err, "!"+want)
	}
	table, err := ReadTable([]byte("a,B\n1,2"), "b", []string{"a"})
	expect(t, "a named column", table.Rows["2"], err, `{"a":"1","B":2}`)
}

func FuzzReadTable(f *testing.F) {
	f.Add([]byte(cleanTable))
	f.Add([]byte("sep=;\na;b\n1;2,5"))
	f.Add([]byte(`[{"a":1}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := ReadTable(data, "", nil)
		if err != nil {
			return
		}
		for _, row := range table.Rows {
			if !json.Valid([]byte(row)) {
				t.Fatalf("the row %s is not JSON", row)
			}
		}
	})
}
