package tests

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// A tahuNode is Eclipse Tahu's client, which takes a command a line: see tahu.js.
type tahuNode struct {
	*harness.Process
	input io.Writer
}

func startTahu(t *testing.T, addr string) tahuNode {
	if _, err := os.Stat("testdata/clients/node_modules/sparkplug-client"); err != nil {
		harness.Lack(t, "sparkplug-client")
	}
	cmd := exec.Command(harness.Need(t, "node"), "testdata/clients/tahu.js", addr)
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return tahuNode{harness.Start(t, cmd), input}
}

func (n tahuNode) do(command string) { fmt.Fprintln(n.input, command) }

// A schemaRegistry is one test's way to Apicurio, which can be down.
type schemaRegistry struct {
	URL  string
	down atomic.Bool
}

func startRegistry(t *testing.T) *schemaRegistry {
	target, err := url.Parse(harness.SharedApicurio(t))
	if err != nil {
		t.Fatal(err)
	}
	r, proxy := new(schemaRegistry), httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL + target.Path
	return r
}

// deserialize returns a topic's records as Confluent's client and deserializers read them, in JSON.
func deserialize(t *testing.T, kafka *harness.Kafka, registry *schemaRegistry, topic string, n int, format ...string) []string {
	python := harness.Python(t, "confluent_kafka", "fastavro")
	args := append([]string{"testdata/clients/deserialize.py", kafka.Brokers(), registry.URL, topic, fmt.Sprint(n)}, format...)
	return strings.Split(strings.TrimSpace(harness.Output(t, "", python, args...)), "\n")
}

func TestTheSparkplugExampleNamesEachValueOnceThroughCrashes(t *testing.T) {
	t.Parallel()
	python, kafka, registry := harness.Python(t, "pysparkplug"), harness.SharedKafka(t), startRegistry(t)
	top, topic := newTopology(t, "sparkplug"), harness.Unique("readings")
	folder, err := filepath.Abs(top.folder)
	if err != nil {
		t.Fatal(err)
	}
	kafka.CreateTopic(t, topic, 1)
	db := harness.SharedPostgres(t)
	registry.down.Store(true)
	hub := top.start("hub.yaml", "hub", "", `"${KAFKA}"`, kafka.Brokers(), "${REGISTRY:-http://127.0.0.1:8081}", registry.URL,
		"${PG_URL}", db.URL(), "topic: readings", "topic: "+topic, "reading.avsc", filepath.Join(folder, "reading.avsc"))
	edge := top.start("edge.yaml", "plant-7", "", "hub.example:7447", hub.link, "assets.csv", filepath.Join(folder, "assets.csv"))
	var want []string
	arrive := func(readings ...string) {
		t.Helper()
		want = append(want, readings...)
		kafka.Await(t, topic, len(want))
	}

	// This node's messages come on connections of their own, so a crash does not make it be born again.
	pySparkplug := func(step string) { harness.Output(t, "", python, "testdata/clients/sparkplug.py", edge.devices, step) }
	pySparkplug("birth")
	harness.Eventually(t, "the hub to say that the registry is down", func() bool {
		return strings.Contains(hub.Status("egress.core").Raw, "answers 503")
	})
	registry.down.Store(false)
	arrive("south/line-2 level -1 good Hall B", "south/line-2 count 0 good Hall B", "south/line-2 flags [true] good Hall B")
	registry.down.Store(true) // from here on the id is on the hub's disk
	edge.Restart()
	hub.Restart()
	pySparkplug("data")
	arrive(`south/line-2 count "18446744073709551615" good Hall B`, "south/line-2 level -128 good Hall B",
		"south/line-2 flags [false,true,true] good Hall B")

	const press = "north/line-1/press "
	birth := []string{
		press + "temp 20.5 good Hall A", press + "speed -5 good Hall A", press + "motor/rpm 900 good Hall A",
		press + `recipe [{"step":1,"note":"warm"}] good Hall A`,
	}
	tahu := startTahu(t, edge.devices)
	arrive(birth...)
	tahu.do("data")
	arrive(press+"temp 21.25 good Hall A", press+"motor/rpm 950 good Hall A")
	harness.Publish(t, edge.devices, "set/north/line-1/press", `{"speed":-1200}`)
	tahu.WaitLog("command speed Int16 -1200")
	tahu.do("gap") // which could hide a birth, so its value gets no name, and the node is born again
	arrive(birth...)
	edge.WaitStatus("egress.central.dead", 1)
	tahu.Kill()
	arrive(press+"temp null stale Hall A", press+"speed null stale Hall A", press+"motor/rpm null stale Hall A", press+"recipe null stale Hall A")

	registry.down.Store(false)
	var got []string
	for _, line := range deserialize(t, kafka, registry, topic, len(want), "avro") {
		r := gjson.Parse(line)
		value := strings.ReplaceAll(r.Get("value").Raw, ".0", "")
		got = append(got, fmt.Sprint(r.Get("source"), " ", r.Get("name"), " ", value, " ", r.Get("quality"), " ", r.Get("asset.hall")))
	}
	if !slices.Equal(got, want) || len(kafka.Read(t, topic)) != len(want) {
		t.Errorf("Kafka has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	hub.WaitStatus("egress.db.backlog", 0)
	rows := strings.Split(strings.TrimSpace(db.SQL(t, `SELECT concat_ws(' ', payload->>'source', payload->>'name', payload->>'quality', payload->'value') FROM `+topic)), "\n")
	if len(rows) != len(want) || !slices.Contains(rows, "south/line-2 count good 18446744073709551615") || !slices.Contains(rows, press+"temp good 21.25") {
		t.Errorf("the table has\n%s", strings.Join(rows, "\n"))
	}
	host, port, _ := strings.Cut(edge.devices, ":")
	certificates := harness.Output(t, "", "mosquitto_sub", "-h", host, "-p", port, "-t", "$sparkplug/certificates/#", "-C", "3", "-F", "%t %r")
	if !strings.Contains(certificates, "$sparkplug/certificates/spBv1.0/south/NBIRTH/line-2 1") ||
		!strings.Contains(certificates, "$sparkplug/certificates/spBv1.0/north/DBIRTH/line-1/press 1") {
		t.Errorf("the certificates are\n%s", certificates)
	}
}

// meterSchemas returns the folder of a meter's schemas, and that of protoc's Python for it.
func meterSchemas(t *testing.T) (schemas, stubs string) {
	schemas, err := filepath.Abs("../routing/codec/testdata")
	if err != nil {
		t.Fatal(err)
	}
	stubs = t.TempDir()
	harness.Output(t, "", "protoc", "-I", schemas, "--python_out", stubs, "meter.proto", "common/place.proto")
	return schemas, stubs
}

func TestConfluentsDeserializersReadProtobufAndJSON(t *testing.T) {
	t.Parallel()
	kafka, registry, devices := harness.SharedKafka(t), startRegistry(t), harness.Addr(t)
	schemas, stubs := meterSchemas(t)
	topic := harness.Unique("meters")
	kafka.CreateTopic(t, topic+".proto", 1)
	kafka.CreateTopic(t, topic+".json", 1)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {core: {type: kafka, brokers: [%q]}}
routes:
  - name: meters
    match: meters
    to:
      - {egress: core, topic: %[3]s/proto, encode: {format: protobuf, schema: %[4]s/meter.proto, message: acme.Meter, registry: %[5]q, register: true}}
      - {egress: core, topic: %[3]s/json, encode: {format: json, schema: %[4]s/meter.json, registry: %[5]q, register: true}}
`, devices, kafka.Brokers(), topic, schemas, registry.URL))
	const meter = `{"id":"m","pulse_count":18446744073709551615,"place":{"hall":"n"}}`
	harness.Publish(t, devices, "meters", `{"id":7}`, meter)

	if got := deserialize(t, kafka, registry, topic+".proto", 1, "protobuf", stubs); got[0] != `{"id":"m","pulseCount":"18446744073709551615","place":{"hall":"n"}}` {
		t.Errorf("the Protobuf record is %s", got)
	}
	if got := deserialize(t, kafka, registry, topic+".json", 1, "json"); got[0] != meter {
		t.Errorf("the JSON record is %s", got)
	}
	subjects := harness.Output(t, "", "curl", "--silent", registry.URL+"/subjects")
	if !strings.Contains(subjects, `"`+topic+`.proto-value"`) || !strings.Contains(subjects, `"common/place.proto"`) {
		t.Errorf("the subjects are %s", subjects)
	}
	if dead := s.Run("dead", "list", "core"); strings.Count(dead, "payload.id") != 2 {
		t.Errorf("the dead letters are\n%s", dead)
	}
}

func TestEveryTypeOfPysparkplugIsReadByItsAlias(t *testing.T) {
	t.Parallel()
	python, devices := harness.Python(t, "pysparkplug"), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {nodes: {type: mqtt, listen: %q}}
egress: {archive: {type: log}}
routes: [{name: plant, match: "spBv1.0/#", rules: [{decode: {format: sparkplug}}], to: [{egress: archive}]}]`, devices))
	harness.Output(t, "", python, "testdata/clients/sparkplug.py", devices, "types")
	want := []string{
		"INT8 -128", "INT16 -32768", "INT32 -2147483648", "INT64 -9223372036854775808",
		"UINT8 255", "UINT16 65535", "UINT32 4294967295", "UINT64 18446744073709551615",
		"FLOAT 21.3", "DOUBLE 0.30000000000000004", "BOOLEAN true", `STRING "Grüße"`, `DATETIME "2030-05-06T07:08:09.5Z"`, `TEXT "a\nb"`,
		`UUID "6ba7b810-9dad-11d1-80b4-00c04fd430c8"`, `BYTES "AP8="`, `FILE "AP8="`,
		"INT8_ARRAY [-128,1]", "INT16_ARRAY [-32768,1]", "INT32_ARRAY [-2147483648,1]", "INT64_ARRAY [-9223372036854775808,1]",
		"UINT8_ARRAY [255,1]", "UINT16_ARRAY [65535,1]", "UINT32_ARRAY [4294967295,1]", "UINT64_ARRAY [18446744073709551615,1]",
		`FLOAT_ARRAY [21.3,"NaN"]`, `DOUBLE_ARRAY [0.1,"-Inf"]`, "BOOLEAN_ARRAY [true,false,false,false,false,false,false,false,true]",
		`STRING_ARRAY ["a","","Grüße"]`, `DATETIME_ARRAY ["2030-05-06T07:08:09.5Z"]`,
	}
	s.WaitStatus("egress.archive.delivered", 2*len(want))
	lines := strings.Split(s.Run("tail", "--from", "start"), "\n")
	for i, metric := range want {
		name, value, _ := strings.Cut(metric, " ")
		const fields = "[name,value,time,tags.historical]"
		if born := gjson.Get(lines[i], fields).Raw; born != fmt.Sprintf(`[%q,null,"2030-05-06T07:08:09.5Z"]`, name) {
			t.Errorf("the birth gives %s", lines[i])
		}
		if data := lines[len(want)+i]; gjson.Get(data, fields).Raw != fmt.Sprintf(`[%q,%s,"2030-05-06T06:08:09.5Z","true"]`, name, value) {
			t.Errorf("the data gives %s, not %s", data, metric)
		}
	}
}

func TestConfluentsRecordsAreDecodedAndLookedUpInACompactedTopicOffline(t *testing.T) {
	t.Parallel()
	python, kafka, registry := harness.Python(t, "confluent_kafka", "fastavro"), harness.SharedKafka(t), startRegistry(t)
	schemas, stubs := meterSchemas(t)
	devices, line, assets := harness.Addr(t), kafka.Proxy(t), harness.Unique("assets")
	kafka.CreateTopic(t, assets, 1, "cleanup.policy=compact")
	harness.Output(t, `m:{"hall":"old"}`+"\n"+`gone:{"hall":"west"}`+"\ngone:\n"+`m:{"hall":"north"}`+"\n",
		"kcat", "-P", "-b", kafka.Brokers(), "-t", assets, "-K:", "-Z")
	config := fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}, table: {type: kafka, brokers: [%q], topics: [%s]}}
egress: {archive: {type: log}}
routes:
  - {name: assets, from: [table], match: "#", to: [{egress: subscribers, topic: "assets/{key}", retain: true}]}`, devices, line.Addr, assets)
	want := map[string]string{
		"avro":     `{"id":"m","value":9007199254740993,"state":"ON","at":"2030-05-06T07:08:09.5Z","price":-12.34,"tags":{"raw":"AP8="},"kids":[],"hall":"north"}`,
		"protobuf": `{"id":"m","kwh":0,"pulse_count":18446744073709551615,"raw":"AP8=","state":"ON","place":{"hall":"n"},"phases":[-1,2],"totals":{},"hall":"north"}`,
		"json":     `{"id":"gone","place":{"hall":"n"}}`,
	}
	for format := range want {
		config += fmt.Sprintf(`
  - name: %[1]s
    match: %[1]s
    rules: [{decode: {format: %[1]s, registry: %q}}, {lookup: {retained: "assets/{payload.id}"}}]
    to: [{egress: archive}]`, format, registry.URL)
	}
	s := harness.StartSluice(t, config)
	s.WaitStatus("egress.subscribers.delivered", 4)
	records := harness.Output(t, "", python, "testdata/clients/serialize.py", registry.URL, schemas, stubs)
	publish := func() {
		for record := range strings.Lines(records) {
			format, digits, _ := strings.Cut(strings.TrimSpace(record), " ")
			payload, err := hex.DecodeString(digits)
			if err != nil {
				t.Fatal(err)
			}
			harness.Output(t, string(payload), "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-q", "1", "-t", format, "-s")
		}
		harness.Eventually(t, "the records to be decoded", func() bool {
			archive := s.Status("egress.archive")
			return int(archive.Get("delivered").Int()+archive.Get("dead").Int()) >= len(want)
		})
		if s.Status("egress.archive.dead").Int() > 0 {
			t.Fatalf("the dead letters are\n%s", s.Run("dead", "list", "archive"))
		}
	}
	publish()
	s.Stop()
	registry.down.Store(true)
	line.Cut()
	s.Start()
	publish()

	lines := strings.Split(strings.TrimSpace(s.Run("tail", "--from", "start", "--format", "json")), "\n")
	for _, line := range lines {
		if got, format := gjson.Get(line, "payload").String(), gjson.Get(line, "topic").Str; got != want[format] {
			t.Errorf("the %s record gives %s", format, got)
		}
	}
	if len(lines) != 2*len(want) {
		t.Errorf("the log has %q", lines)
	}
}

func TestTablesChangeWhileRunningAndDecodedPayloadsAreShown(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.NewSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}, raw: {type: log}}
routes:
  - name: meters
    match: meters
    rules:
      - decode: {format: msgpack}
      - lookup: {table: assets.csv, key: "{payload.id}"}
      - lookup: {retained: "halls/{payload.hall}", into: owner}
    to: [{egress: archive}]
  - {name: raw, match: meters, to: [{egress: raw}]}
`, devices))
	save := func(table string) {
		if err := os.WriteFile(filepath.Join(s.Dir, "assets.csv"), []byte(table), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("id,hall\n7,north\n")
	s.Start()
	const meter = "\x81\xa2id\x07"
	want := ""
	publish := func(result string) {
		t.Helper()
		harness.Publish(t, devices, "meters", meter)
		want += result + "\n"
		s.WaitStatus("egress.archive.delivered", strings.Count(want, "\n"))
	}
	token, err := os.ReadFile(filepath.Join(s.Data, "admin-token"))
	if err != nil {
		t.Fatal(err)
	}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+s.Admin+"/api/v1/tap?filter=meters", nil)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	tap, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer tap.Body.Close()
	publish(`{"id":7,"hall":"north"}`)
	for seen, one := "", make([]byte, 4096); !strings.Contains(seen, `"decoded":"{\"id\":7}"`); {
		n, err := tap.Body.Read(one)
		seen += string(one[:n])
		if err != nil || strings.Count(seen, "\n") > 60 {
			t.Fatalf("the tap shows %s: %v", seen, err)
		}
	}

	harness.Output(t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-q", "1", "-r", "-t", "halls/south", "-m", "maintenance")
	save("\ufeffid;hall\r\n7;south\r\n")
	s.WaitLog("read a table again")
	publish(`{"id":7,"hall":"south","owner":"maintenance"}`)
	save("id,hall\n7,east\n7,west\n")
	s.WaitLog("at line 3: an earlier row also has the key")
	publish(`{"id":7,"hall":"south","owner":"maintenance"}`)
	s.WaitStatus("routes.meters.missing_rows", 1)
	s.WaitStatus("egress.raw.delivered", 3)

	save("id,hall\n7,north\n")
	if got := s.Run("tail", "--egress", "archive"); got != want {
		t.Errorf("the archive has\n%s", got)
	}
	if got := s.Run("tail", "--egress", "raw") + s.Run("tail", "--egress", "raw", "--raw"); got != strings.Repeat(`{"id":7}`+"\n", 3)+strings.Repeat(meter+"\n", 3) {
		t.Errorf("the raw log shows %q", got)
	}
	if got := s.Run("route", "test", "--base64", "meters", base64.StdEncoding.EncodeToString([]byte(meter))); !strings.Contains(got, `{"id":7,"hall":"north"}`) {
		t.Errorf("route test shows\n%s", got)
	}
}
