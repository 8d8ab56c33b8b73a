//go:build !small

package codec

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
)

const (
	protoMeter = "protobuf, schema: meter.proto, message: acme.Meter"
	avroMeter  = "avro, schema: meter.avsc"
	avroRest   = `"state":"ON","at":"1970-01-01T00:00:00Z","price":null,"tags":{},"kids":[]}`
)

var schemaCases = []decodeCase{
	{protoMeter, "0x0a016d 18ffffffffffffffffff01 220200ff 2801 32030a016e 3a020801 42020102 4a050a01611005 f80101",
		`{"id":"m","kwh":0,"pulse_count":18446744073709551615,"raw":"AP8=","state":"ON","place":{"hall":"n"},"at":"1970-01-01T00:00:01Z","phases":[-1,1],"totals":{"a":5}}`},
	{protoMeter, "0x0a016d 32030a056e", "!at byte 5: acme.Place: the payload ends too soon"},
	{protoMeter, "0x0a016d 1001", "!at byte 3: field 2 is not the double that acme.Meter.kwh is"},
	{protoMeter, "0x0a01ff", "!at byte 0: acme.Meter.id is not UTF-8"},
	{"protobuf, schema: meter.proto", "0x0a020a00", `{"kids":[{"kids":[{"kids":[]}]}]}`},
	{avroMeter, "0x026d 06feffffffffffffffff01 02 00 00 00 00", `{"id":"m","value":9223372036854775807,` + avroRest},
	{avroMeter, "0x026d 0c", "!at byte 2: value: the schema has 5 choices"},
	{avroMeter, "0x026d 00 02 00 00 00 00 00", "!at byte 8: more follows"},
	{avroMeter, "0x0a6d", "!at byte 0: id: the payload ends too soon"},
	{avroMeter, "0x" + strings.Repeat("00 00 00 00 00 00 02", 20), "!nested more than 32"},
}

func TestPayloadsDecodeByTheirSchemas(t *testing.T) {
	checkDecoding(t, schemaCases)
	checkDecoding(t, []decodeCase{{"protobuf, schema: meter.proto", strings.Repeat("\x0a\x00", maxValues+1), "!more than 250000 values"}})
}

func FuzzDecodeBySchema(f *testing.F) { fuzzDecoders(f, schemaCases) }

func (s *settings) encode(t testing.TB, env *Env, json string) ([]byte, error) {
	m, err := s.encoder.Encode(t.Context(), env, messageOf([]byte(json)), "meters")
	if err != nil {
		return nil, err
	}
	return m.Payload, nil
}

var encodeCases = []decodeCase{
	{avroMeter, `{"extra":1,"value":9007199254740993,"id":"m"}`, `{"id":"m","value":9007199254740993,` + avroRest},
	{avroMeter, `{"id":"m","value":"-Inf","state":"OFF","at":"2030-05-06T09:08:09.5+02:00","price":-1.5,"tags":{"k":"AP8="},"kids":[{"id":"k"}]}`,
		`{"id":"m","value":"-Inf","state":"OFF","at":"2030-05-06T07:08:09.5Z","price":-1.50,"tags":{"k":"AP8="},"kids":[{"id":"k","value":null,` + avroRest + `]}`},
	{avroMeter, `{"id":1}`, "!payload.id is 1, and the schema needs string"},
	{avroMeter, `{"value":1}`, "!payload.id is missing"},
	{avroMeter, `{"id":"m","value":18446744073709551615}`, "!payload.value is 18446744073709551615"},
	{avroMeter, `{"id":"m","price":1.005}`, "!payload.price is 1.005"},
	{avroMeter, `{"id":"m","kids":[{"id":"a"},{"id":"b","state":"on"}]}`, `!payload.kids[1].state is "on"`},
	{avroMeter + ", strict: true", `{"id":"m","extra":1}`, "!payload.extra is not in the schema"},
	{avroMeter, `{"id":`, "!at byte 5"},
	{protoMeter, `{"id":"m","kwh":"+Inf","pulseCount":18446744073709551615,"extra":1,"place":{"hall":"n","extra":2},"totals":{"a":1}}`,
		`{"id":"m","kwh":"+Inf","pulse_count":18446744073709551615,"raw":"","state":"OFF","place":{"hall":"n"},"phases":[],"totals":{"a":1}}`},
	{protoMeter, `{"state":"BROKEN"}`, "!payload.state does not fit"},
	{protoMeter, `{"id":"m","place":{"hall":1}}`, "!payload.place.hall does not fit"},
	{protoMeter, `{"at":"noon"}`, "!payload.at does not fit"},
	{protoMeter + ", strict: true", `{"place":{"x":1}}`, "!payload.place.x is not in the schema"},
	{"json, schema: meter.json", `{"id":"m","place":{"hall":1}}`, "!payload.place.hall"},
}

func bothWays(t testing.TB, format string) *settings {
	return compile(t, fmt.Sprintf("encode: {format: %s}\ndecode: {format: %s}", format, strings.TrimSuffix(format, ", strict: true")))
}

func TestWhatIsEncodedDecodesAgainOrNamesItsField(t *testing.T) {
	for _, c := range encodeCases {
		s, got := bothWays(t, c.settings), ""
		data, err := s.encode(t, new(Env), c.in)
		if err == nil {
			got, err = s.decode(t, nil, data)
		}
		expect(t, c.in, got, err, c.want)
	}
}

func FuzzEncode(f *testing.F) {
	all := []*settings{bothWays(f, avroMeter), bothWays(f, protoMeter)}
	for _, c := range encodeCases {
		f.Add(c.in)
	}
	f.Fuzz(func(t *testing.T, json string) {
		for _, s := range all {
			data, err := s.encode(t, new(Env), json)
			if err != nil || nestsDeeper(json, MaxDepth/2) {
				continue
			}
			if _, err := s.decode(t, nil, data); err != nil {
				t.Fatalf("%s was encoded as %x: %v", json, data, err)
			}
		}
	})
}

func TestAvroIsWhatTheLibraryReads(t *testing.T) {
	data, err := bothWays(t, avroMeter).encode(t, new(Env), `{"id":"m","value":20,"price":-1.28,"at":1500,"tags":{"k":"eA=="}}`)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := avro.ParseFiles("testdata/meter.avsc")
	if err != nil {
		t.Fatal(err)
	}
	var got map[string]any
	err = avro.Unmarshal(parsed, data, &got)
	expect(t, "the record", fmt.Sprintf("%T %v %v %v %s", got["value"], got["value"], got["price"], got["at"], got["tags"]), err,
		"float64 20 -32/25 1970-01-01 00:00:01.5 +0000 UTC map[k:x]")
}

func TestADescriptorSetServesAsASchema(t *testing.T) {
	loaded, _, err := loadProtobuf(&Schemas{Schema: "testdata/meter.proto"}, Setup{ReadFile: os.ReadFile})
	if err != nil {
		t.Fatal(err)
	}
	file, set := loaded.(*protoSchema).message.ParentFile(), new(descriptorpb.FileDescriptorSet)
	for i := range file.Imports().Len() {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file.Imports().Get(i)))
	}
	set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	for _, field := range set.GetFile()[len(set.GetFile())-1].GetMessageType()[1].GetField() {
		field.JsonName = nil // as in generated code
	}
	data, _ := proto.Marshal(set)
	path := filepath.Join(t.TempDir(), "meter.binpb")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	checkDecoding(t, []decodeCase{{"protobuf, message: acme.Meter, schema: " + path, schemaCases[0].in, schemaCases[0].want}})
}

// A fakeRegistry can be down, and comes with a disk.
type fakeRegistry struct {
	*srfake.Registry
	down atomic.Bool
	env  *Env
}

func startRegistry(t *testing.T) *fakeRegistry {
	r, disk := &fakeRegistry{Registry: srfake.New()}, map[string][]byte{}
	t.Cleanup(r.Close)
	r.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if r.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return r.down.Load()
	})
	r.env = &Env{
		Load: func(key string) ([]byte, bool, error) { return disk[key], disk[key] != nil, nil },
		Save: func(_ context.Context, key string, value []byte) error { disk[key] = value; return nil },
	}
	return r
}

func TestARegistryIsNeededOnceAndThenTheDiskServes(t *testing.T) {
	for format, subject := range map[string]string{
		avroMeter: "meters-value", protoMeter + ", subject: record": "acme.Meter", "json, schema: meter.json, subject: topic_record": "meters-Meter",
	} {
		r := startRegistry(t)
		name, _, _ := strings.Cut(format, ",")
		// Each call is a new start.
		there := func(more string) (string, error) {
			s := compile(t, fmt.Sprintf("encode: {format: %s, registry: %q%s}\ndecode: {format: %s, registry: %[2]q}", format, r.URL(), more, name))
			data, err := s.encode(t, r.env, `{"id":"m","place":{"hall":"n"}}`)
			if err != nil {
				return "", err
			}
			stored, _ := r.GetSchema(subject, 1)
			if id := int(binary.BigEndian.Uint32(data[1:])); data[0] != 0 || id != stored.ID {
				t.Errorf("%s: the frame is %x, and the id %d", name, data[:5], stored.ID)
			}
			return s.decode(t, r.env, data)
		}
		if _, err := there(""); !MustWait(err) || !strings.Contains(err.Error(), "register: true") {
			t.Errorf("%s with no subject: %v", name, err)
		}
		r.down.Store(true)
		if _, err := there(", register: true"); !MustWait(err) {
			t.Errorf("%s with the registry down: %v", name, err)
		}
		for _, down := range []bool{false, true} {
			r.down.Store(down)
			if got, err := there(", register: true"); err != nil || !strings.HasPrefix(got, `{"id":"m"`) {
				t.Errorf("%s, down %v: %s, %v", name, down, got, err)
			}
		}
	}
}

func TestOnlyAnUnknownIdIsThePayloadsFault(t *testing.T) {
	r := startRegistry(t)
	r.SeedSchema("meters-value", 1, 7, sr.Schema{Schema: `"long"`})
	s := compile(t, fmt.Sprintf("decode: {format: avro, registry: %q}\nencode: {format: avro, registry: %[1]q}", r.URL()))
	data, err := s.encode(t, r.env, "3")
	expect(t, "the newest schema", fmt.Sprintf("%x", data), err, "000000000706")
	_, err = s.decode(t, r.env, bytesOf("0x000000000806"))
	if MustWait(err) || !strings.Contains(fmt.Sprint(err), "no schema with the id 8") {
		t.Errorf("an unknown id: %v", err)
	}
	wrong := compile(t, fmt.Sprintf("decode: {format: avro, registry: %q}", strings.Replace(r.URL(), "//", "//u:secret@", 1)+"/wrong"))
	_, err = wrong.decode(t, r.env, data)
	if !MustWait(err) || strings.Contains(err.Error(), "secret") {
		t.Errorf("a wrong URL: %v", err)
	}
}
