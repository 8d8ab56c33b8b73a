package sparkplug

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/message"
)

// build encodes a message from numbers and values: an int is a varint, and text or bytes has a length.
func build(fields ...any) (b []byte) {
	for pair := range slices.Chunk(fields, 2) {
		number := protowire.Number(pair[0].(int))
		switch v := pair[1].(type) {
		case int:
			b = appendVarint(b, number, uint64(v))
		case string:
			b = appendBytes(b, number, []byte(v))
		case []byte:
			b = appendBytes(b, number, v)
		}
	}
	return b
}

func parsed(t testing.TB, data []byte) *Payload {
	t.Helper()
	p, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// brief gives each reading as name=value, with its quality and tags if it has any.
func brief(readings [][]byte) string {
	var all []string
	for _, r := range readings {
		v := gjson.ParseBytes(r)
		all = append(all, v.Get("name").Str+"="+v.Get("value").Raw+strings.TrimPrefix(v.Get("quality").Str, "good")+v.Get("tags").Raw)
	}
	return strings.Join(all, " ")
}

func TestEveryTypeThatACommandWritesIsReadBack(t *testing.T) {
	for name, value := range map[string]string{
		"Int8": "-128", "Int16": "-30000", "Int32": "-1", "Int64": "-9223372036854775808", "UInt8": "255", "UInt16": "65535",
		"UInt32": "4294967295", "UInt64": "18446744073709551615", "Float": "21.3", "Double": "0.1", "Boolean": "true", "String": `"é"`,
		"DateTime": `"2030-05-06T07:08:09.5Z"`, "Text": `""`, "UUID": `"u"`, "Bytes": `"AP8="`, "File": `""`,
		"Int8Array": "[-23,123]", "Int16Array": "[-30000]", "Int32Array": "[]", "Int64Array": "[-1]", "UInt8Array": "[250]", "UInt16Array": "[52360]",
		"UInt32Array": "[3293969225]", "UInt64Array": "[16444743074749521625]", "FloatArray": "[1.23,89.341]", "DoubleArray": "[12.354213]",
		"BooleanArray": "[false,true,true,false,false,false,false,false,true]", "StringArray": `["a","","b"]`, "DateTimeArray": `["2009-10-21T05:27:55.335Z"]`,
	} {
		typ, err := ParseType(name)
		if err != nil {
			t.Fatal(err)
		}
		data, err := new(Table).Command([]Write{{"m", typ, gjson.Parse(value)}}, time.Unix(1, 0))
		if err != nil {
			t.Fatal(err)
		}
		if got := new(Table).Read(parsed(t, data), "s", time.Time{}); brief(got.JSON) != "m="+value {
			t.Errorf("%s: %s, %v", name, brief(got.JSON), got.Err)
		}
	}
	for _, w := range []Write{{"m", Int8, gjson.Parse("128")}, {"m", UInt32, gjson.Parse("1.5")}, {"m", 0, gjson.Parse("1")}, {"m", Double, gjson.Parse(`"1"`)}} {
		if _, err := new(Table).Command([]Write{w}, time.Time{}); err == nil {
			t.Errorf("%s was written as %v", w.Value.Raw, w.Type)
		}
	}
}

var (
	unit  = build(1, "engUnit", 2, build(1, 12, 8, "C"))
	birth = build(3, 0,
		2, build(1, "bdSeq", 4, 8, 11, 3),
		2, build(1, "t", 2, 1, 4, 1, 9, unit, 10, 0xff),
		2, build(1, "Motor", 4, 19, 18, build(5, 1, 2, build(1, "rpm", 4, 2))),
		2, build(1, "m1", 2, 2, 4, 19, 18, build(4, "Motor", 5, 0, 2, build(1, "rpm", 4, 2, 10, 0xffff), 3, build(1, "make", 2, 12, 8, "acme"))),
		2, build(1, "twin-a", 2, 9, 4, 11, 14, 1), 2, build(1, "twin-b", 2, 9, 4, 11, 14, 0),
	)
	dataSet = build(1, 2, 2, "a", 2, "b", 3, 2, 3, 12, 4, build(1, build(1, 0xffff), 1, build(6, "x")), 4, build(1, build(), 1, build(6, "")))
	metrics = map[string][]byte{ // a key that starts with ! is part of an error
		`t=-2{"unit":"C"}`:                        build(2, 1, 10, -2),
		`t=null{"unit":"C","historical":"true"}`:  build(2, 1, 5, 1, 7, 1),
		`t=1bad{"unit":"C","set":"{\"k\":true}"}`: build(2, 1, 10, 1, 9, build(1, "Quality", 1, "set", 2, build(1, 3, 3, 0), 2, build(1, 20, 9, build(1, "k", 2, build(1, 11, 7, 1))))),
		`m1/rpm=-3`:                              build(2, 2, 18, build(2, build(1, "rpm", 10, 0xfffd))),
		`d=[{"a":-1,"b":"x"},{"a":null,"b":""}]`: build(1, "d", 4, 16, 17, dataSet),
		`f="eA=="{"size":"1","file_name":"a"}`:   build(1, "f", 4, 18, 8, build(3, 1, 5, "a"), 16, "x"),
		`u=4294967295`:                           build(1, "u", 4, 7, 11, -1),
		`b=[false,false,true,true,false,true,false,false,true,true,false,true]`: build(1, "b", 4, 32, 16, "\x0c\x00\x00\x00\x34\xdf"),
		"!alias 7 has no name":         build(2, 7, 14, 1),
		"!alias 9 has no name":         build(2, 9, 14, 1),
		"!type is not known":           build(1, "new", 10, 200),
		"!at byte 10: 3 bytes are not": build(1, "a", 4, 23, 16, "abc"),
		"!not in the field for Int8":   build(2, 1, 15, "x"),
		"!fewer bits than its count":   build(1, "b", 4, 32, 16, "\xff\xff\xff\xff\x00"),
	}
)

func TestMetricsAreReadByTheirBirth(t *testing.T) {
	table := ReadTable(&message.Fields{Rest: NewTable(parsed(t, birth)).Append(nil)})
	if got := brief(table.Read(parsed(t, birth), "s", time.Time{}).JSON); got != `t=-1{"unit":"C"} m1/rpm=-1{"make":"acme"} twin-a=true twin-b=false` {
		t.Errorf("the birth gives %s", got)
	}
	if got := brief(table.Stale("s", time.Time{})); got != `t=nullstale{"unit":"C"} m1/rpm=nullstale twin-a=nullstale twin-b=nullstale` {
		t.Errorf("the death gives %s", got)
	}
	for want, metric := range metrics {
		got := table.Read(parsed(t, build(2, metric)), "s", time.Time{})
		fault, fails := strings.CutPrefix(want, "!")
		if fails && (len(got.Unread) != 1 || !strings.Contains(fmt.Sprint(got.Err), fault)) || !fails && brief(got.JSON) != want {
			t.Errorf("got %s, %v; want %s", brief(got.JSON), got.Err, want)
		}
	}
}

func TestACompressedPayloadIsInflatedWithinItsLimit(t *testing.T) {
	compressed := func(data []byte) []byte {
		var body bytes.Buffer
		w, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed)
		_, _ = w.Write(data)
		_ = w.Close()
		return build(2, build(1, "algorithm", 15, "GZIP"), 4, "SPBV1.0_COMPRESSED", 5, body.Bytes())
	}
	if got := parsed(t, compressed(birth)); len(got.Metrics) != 6 {
		t.Errorf("got %+v", got)
	}
	if _, err := Parse(compressed(make([]byte, maxSize+1))); !strings.Contains(fmt.Sprint(err), "over 16 MiB") {
		t.Errorf("got %v", err)
	}
	if _, err := Parse(birth[:len(birth)-1]); !strings.Contains(fmt.Sprint(err), "at byte ") {
		t.Errorf("got %v", err)
	}
}

func TestTopics(t *testing.T) {
	for topic, want := range map[string]string{
		"spBv1.0/g/NDATA/n": "g/n $sparkplug/certificates/spBv1.0/g/NBIRTH/n", "spBv1.0/g/NDATA/n/d": "", "spBv1.0/g/DDATA/n": "", "spBv1.0/STATE/h": "",
		"tenants/t/spBv1.0/g/DCMD/n/d": "g/n/d $sparkplug/tenants/t/certificates/spBv1.0/g/DBIRTH/n/d", "spBv1.0/g/DDATA/n/d/x": "", "spBv1.0/g//n": "",
	} {
		got, ok := ParseTopic(topic)
		if ok != (want != "") || ok && (got.String() != topic || got.Source()+" "+got.Certificate() != want || !IsCertificate(got.Certificate())) {
			t.Errorf("%s: %+v, %v", topic, got, ok)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, metric := range metrics {
		f.Add(birth, build(2, metric))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		b, birthErr := Parse(first)
		data, err := Parse(second)
		if err != nil || birthErr != nil {
			return
		}
		table := NewTable(b)
		data.UsesAliases()
		for _, r := range slices.Concat(table.Read(b, "s", time.Time{}).JSON, table.Read(data, "s", time.Time{}).JSON, table.Stale("s", time.Time{})) {
			if !json.Valid(r) {
				t.Fatalf("%s is not JSON", r)
			}
		}
	})
}
