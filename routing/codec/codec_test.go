package codec

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/config"
	"sluice/internal/message"
)

// settings are compiled in a folder that has the files of testdata.
type settings struct {
	Decode *Decoding `yaml:"decode"`
	Encode *Encoding `yaml:"encode"`

	decoder *Decoder
	encoder *Encoder
}

func (s *settings) Check(f config.Faults) {
	if s.Decode != nil {
		s.decoder = NewDecoder(s.Decode, Setup{f.At("decode"), os.ReadFile})
	}
	if s.Encode != nil {
		s.encoder = NewEncoder(s.Encode, Setup{f.At("encode"), os.ReadFile})
	}
}

func tryCompile(yaml string) (*settings, error) {
	s := new(settings)
	_, err := config.Parse(filepath.Join("testdata", "f.yaml"), []byte(yaml), s)
	return s, err
}

func compile(t testing.TB, yaml string) *settings {
	t.Helper()
	s, err := tryCompile(yaml)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// bytesOf reads hexadecimal after a 0x, and takes anything else as it is.
func bytesOf(text string) []byte {
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		data, _ := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
		return data
	}
	return []byte(text)
}

func messageOf(payload []byte) *message.Message {
	return &message.Message{ID: message.ID{Run: 1, Seq: 2}, Site: "here", Topic: "a/b c", Time: 1e9, Payload: payload}
}

func (s *settings) decode(t testing.TB, env *Env, data []byte) (string, error) {
	values, err := s.decoder.Decode(t.Context(), env, messageOf(data), data)
	var all []string
	for _, v := range values {
		if !json.Valid(v) || checkText(v) != nil {
			t.Fatalf("%x decodes to %s, which is not JSON", data, v)
		}
		all = append(all, string(v))
	}
	return strings.Join(all, " "), err
}

// expect takes a want that starts with ! for part of an error.
func expect(t *testing.T, what, got string, err error, want string) {
	t.Helper()
	fault, fails := strings.CutPrefix(want, "!")
	if fails != (err != nil) || fails && !strings.Contains(err.Error(), fault) || !fails && got != want {
		t.Errorf("%.200s:\n got %.400s, %v\nwant %s", what, got, err, want)
	}
}

type decodeCase struct{ settings, in, want string }

const packedFields = `binary, byte_order: little, fields: [{name: temp, type: int16, scale: 0.1}, {name: door, type: bool, bits: 0},
  {name: mode, type: uint8, at: 2, bits: 4-7}]`

var decodeCases = []decodeCase{
	{"cbor", "0xa4 617a 1bffffffffffffffff 6161 3b7fffffffffffffff 21 420001 6166 fa41aa6666", `{"z":18446744073709551615,"a":-9223372036854775808,"-2":"AAE=","f":21.3}`},
	{"cbor", "0xd9d9f7 9f f97e00 c11a514b67b0 c249010000000000000000 f6 bf ff ff", `["NaN","2013-03-21T20:04:00Z",18446744073709551616,null,{}]`},
	{"cbor", "0x82 01 63 61", "!at byte 2: the payload ends too soon"},
	{"cbor", "0x01 02", "!at byte 1: more follows"},
	{"cbor", "0x9b ffffffffffffffff", "!at byte 9: the payload ends too soon"},
	{"cbor", "0x" + strings.Repeat("81", 40) + "01", "!at byte 33: values are nested more than 32"},
	{"cbor", "0xa1 80 01", "!at byte 1: a list or a map is used as a key"},
	{"msgpack", "0x84 a17a cfffffffffffffffff a161 d38000000000000000 01 c4020001 a174 d6ff514b67b0", `{"z":18446744073709551615,"a":-9223372036854775808,"1":"AAE=","t":"2013-03-21T20:04:00Z"}`},
	{"msgpack", "0x94 ca41aa6666 c0 c3 d40507", `[21.3,null,true,"Bw=="]`},
	{"msgpack", "0x91 c6 7fffffff", "!at byte 1: the payload ends too soon"},
	{"msgpack", "0x91 a1 ff", "!at byte 1: the text is not UTF-8"},
	{"csv", "\ufeffid;t;on\r\n007;20,5;TRUE\r\n\r\n9007199254740993;;x\r\n", `{"id":"007","t":20.5,"on":true} {"id":9007199254740993,"t":null,"on":"x"}`},
	{"csv, columns: [a, b], text: [a]", `1, "x,y"`, `{"a":"1","b":"x,y"}`},
	{"csv, columns: [a]", "1\n2,3", "!at line 2: column 2"},
	{"csv", "rpm;kw;kwh\n1.450;7,5;1.200.300,25", `{"rpm":1450,"kw":7.5,"kwh":1200300.25}`},
	{"csv", "bar;n\n1.450;7", `{"bar":1.450,"n":7}`},
	{"csv", "a,b,c\n1,2,\n4,5", "!at line 3: the row has 2 of 3 cells"},
	{"cbor", "0xa2 01 6161 6131 6162", `!at byte 4: the key "1" is there twice`},
	{"csv", "1,2", "!name its columns"},
	{"csv", "a,b\n1,\"2", "!at line 2"},
	{"form", "t=20.5&n=a+b%21&n=2&e=\n", `{"t":20.5,"n":["a b!",2],"e":""}`},
	{"form", "a=1&b=%zz", "!at byte 4"},
	{"kv", `a=1 msg="fan \"2\"" n="3" up p="C:\dir" e= z=1e-3` + "\x00", `{"a":1,"msg":"fan \"2\"","n":"3","up":true,"p":"C:\\dir","e":"","z":1e-3}`},
	{`kv, separator: ";"`, `a = 1; b=x y;`, `{"a":1,"b":"x y"}`},
	{"kv", `a=1 b="x`, "!at byte 4: the quote"},
	{"kv", "fan \xff", "!at byte 4: the text is not UTF-8"},
	{"kv", "fan stalled", "!no key=value"},
	{`regex, pattern: '(?<port>\S+) is (?<state>up|down)(?: for (?<s>\d+))?'`, "%LINK: Gi0/1 is down", `{"port":"Gi0/1","state":"down"}`},
	{`regex, pattern: '(?<n>\d+)'`, "none", "!matches nowhere"},
	{"influx, precision: s", "# c\r\nair,room=a\\ b t=20.5,n=18446744073709551615u 2\r\nm s=\"x\"\n",
		`{"source":"air","name":"t","value":20.5,"time":"1970-01-01T00:00:02Z","quality":"good","tags":{"room":"a b"}} ` +
			`{"source":"air","name":"n","value":18446744073709551615,"time":"1970-01-01T00:00:02Z","quality":"good","tags":{"room":"a b"}} ` +
			`{"source":"m","name":"s","value":"x","time":"1970-01-01T00:00:01Z","quality":"good"}`},
	{"influx", "m a=1\nm a=x", "!at line 2, column 5"},
	{packedFields, "0xd5 00 31", `{"temp":21.3,"door":true,"mode":3}`},
	{packedFields, "0xd5 00", "!at byte 2: the payload ends too soon: door needs 3 bytes"},
	{"binary, fields: [{name: a, type: int24}, {name: b, type: uint64}, {name: c, type: int8, bits: 0-3, add: -0.5}, {name: t, type: text, length: 3}, {name: h, type: hex}]",
		"0xfffffe ffffffffffffffff 0f 680000 00ab", `{"a":-2,"b":18446744073709551615,"c":-1.5,"t":"h","h":"00ab"}`},
	{"json", "\ufeff{\"a\":1}\x00", `{"a":1}`},
	{"json", `{"a":NaN}`, "!at byte 5"},
	{"json, schema: meter.json", `{"id":1}`, "!payload.id"},
}

func checkDecoding(t *testing.T, cases []decodeCase) {
	for _, c := range cases {
		got, err := compile(t, "decode: {format: "+c.settings+"}").decode(t, new(Env), bytesOf(c.in))
		expect(t, c.settings+" of "+c.in, got, err, c.want)
	}
}

func TestPayloadsDecodeExactlyOrSayWhereTheyFail(t *testing.T) { checkDecoding(t, decodeCases) }

// fuzzDecoders requires JSON or an error, of every decoder in the cases.
func fuzzDecoders(f *testing.F, cases []decodeCase) {
	var all []*settings
	for i, c := range cases {
		all = append(all, compile(f, "decode: {format: "+c.settings+"}"))
		f.Add(uint8(i), bytesOf(c.in))
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		_, _ = all[int(which)%len(all)].decode(t, new(Env), data)
	})
}

func FuzzDecode(f *testing.F) { fuzzDecoders(f, decodeCases) }

func TestExpansionIsBounded(t *testing.T) {
	wide := strings.Repeat("x", 1<<20) + "\n" + strings.Repeat("1\n", 20)
	if _, err := compile(t, "decode: {format: csv}").decode(t, nil, []byte(wide)); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestFaultySettingsAreNamed(t *testing.T) {
	for yaml, want := range map[string]string{
		"decode: {format: cbr}":                                                          `did you mean "cbor"`,
		"decode: {format: cloudevents}":                                                  "is not one of",
		"decode: {format: cbor, pattern: x}":                                             "decode.pattern: the format cbor has no use",
		"decode: {format: sparkplug, field: x}":                                          "decode.field: the format sparkplug has no use",
		"decode: {format: regex, pattern: '(x)'}":                                        "named group",
		"decode: {format: binary, fields: [{name: a, type: uint8, bits: 8}]}":            "fields[0].bits",
		"decode: {format: binary, fields: [{name: a, type: hex}, {name: b, type: hex}]}": "give that a length",
		"encode: {format: json}":                                                         "needs a schema",
		"encode: {format: json, schema: meter.json, register: true}":                     "need a registry",
		"encode: {format: json, registry: 'u:secret@host'}":                              "write the registry's URL",
		"encode: {format: sparkplug, types: {a: int}}":                                   "not a Sparkplug type",
	} {
		_, err := tryCompile(yaml)
		expect(t, yaml, "", err, "!"+want)
	}
}

func TestCloudEvents(t *testing.T) {
	const attributes = `{"specversion":"1.0","id":"ID","source":"/sluice/here","type":"sluice.message","subject":"a/b c","time":"1970-01-01T00:00:01Z",`
	encode := func(settings, payload string) *message.Message {
		m, err := compile(t, "encode: {format: cloudevents"+settings+"}").encoder.Encode(t.Context(), new(Env), messageOf(bytesOf(payload)), "t")
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	for payload, want := range map[string]string{`{"v":1}`: `"datacontenttype":"application/json","data":{"v":1}}`, "0x00ff": `"data_base64":"AP8="}`} {
		m := encode("", payload)
		expect(t, payload, strings.Replace(string(m.Payload), m.ID.String(), "ID", 1), nil, attributes+want)
	}
	m := encode(", mode: http, type: acme.reading", "x")
	subject, _ := m.Header("ce-subject")
	kind, _ := m.Header("ce-type")
	id, _ := encode(", mode: kafka", "x").Header("ce_id")
	expect(t, "headers", subject+" "+kind+" "+id+" "+string(m.Payload), nil, "a/b%20c acme.reading "+m.ID.String()+" x")
}
