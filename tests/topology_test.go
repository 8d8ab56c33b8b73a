package tests

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A topology runs the examples of one folder of configs/topologies on loopback, with
// certificates made as their comments say.
type topology struct {
	t             *testing.T
	folder, certs string
}

func newTopology(t *testing.T, folder string) topology {
	top := topology{t, filepath.Join("../configs/topologies", folder), t.TempDir()}
	harness.Output(t, "", harness.Binary(t), "cert", "ca", "--dir", top.certs)
	return top
}

// start runs an example as the named site, with further text replaced, old by new.
// If it is a hub it listens at the address given, or any.
func (top topology) start(file, name, listen string, replace ...string) linkSite {
	t := top.t
	t.Helper()
	text, err := os.ReadFile(filepath.Join(top.folder, file))
	if err != nil {
		t.Fatal(err)
	}
	s, kind := linkSite{devices: harness.Addr(t), link: cmp.Or(listen, harness.Addr(t))}, []string{"site"}
	if strings.Contains(string(text), "sluice cert hub") {
		kind = []string{"hub", "--host", "127.0.0.1"}
	}
	harness.Output(t, "", harness.Binary(t), append(append([]string{"cert"}, kind...), name, "--dir", top.certs)...)

	example := regexp.MustCompile(`(?m)^site: (.*)`).FindStringSubmatch(string(text))[1]
	config := strings.NewReplacer(append(replace,
		"site: "+example, "site: "+name, `"127.0.0.1:1883"`, `"`+s.devices+`"`, `":7447"`, `"`+s.link+`"`,
		"cert: "+example, "cert: "+filepath.Join(top.certs, name), "key: "+example, "key: "+filepath.Join(top.certs, name),
		"ca: ca.pem", "ca: "+filepath.Join(top.certs, "ca.pem"),
	)...).Replace(string(text))
	if strings.Contains(config, ".example:") {
		t.Fatalf("an example's address is still in\n%s", config)
	}
	s.Sluice = harness.StartSluice(t, config)
	return s
}

func produceCommands(t *testing.T, kafka *harness.Kafka, topic, site string, payloads ...string) {
	t.Helper()
	var records []*kgo.Record
	for _, payload := range payloads {
		records = append(records, &kgo.Record{
			Topic: topic, Key: []byte("pump"), Value: []byte(payload), Headers: []kgo.RecordHeader{{Key: "site", Value: []byte(site)}},
		})
	}
	if err := kafka.Client(t).ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestChainOfEdgeRegionAndCentre(t *testing.T) {
	t.Parallel()
	top := newTopology(t, "chain")
	centre := top.start("centre.yaml", "centre", "")
	region := top.start("region.yaml", "north", "", "centre.example:7447", centre.link)
	edge := top.start("edge.yaml", "plant-7", "", "north.example:7447", region.link)
	device := listenForCommands(t, edge.devices, "cmd/pump")

	harness.Publish(t, edge.devices, "telemetry/pump", series("m", 50)...)
	centre.wantArchive(t, series("m", 50)...)
	first := gjson.Parse(centre.Run("tail", "--from", "start", "--format", "json"))
	if got := first.Get("[site,headers.sluice-via]").Raw; got != `["plant-7","north,centre"]` {
		t.Errorf("the origin and the way are %s", got)
	}
	harness.Publish(t, centre.devices, "cmd/north/plant-7/pump", "stop")
	device.want(t, "stop")
}

func TestRelaysNarrowWhatARegionMayPassOn(t *testing.T) {
	t.Parallel()
	for grant, want := range map[string][]string{`{north: ["plant-*"]}`: {"granted"}, `{}`: nil} {
		top := newTopology(t, "chain")
		centre := top.start("centre.yaml", "centre", "", `# relays: {north: ["plant-*"]}`, "relays: "+grant)
		region := top.start("region.yaml", "north", "", "centre.example:7447", centre.link)
		if want != nil {
			plant := top.start("edge.yaml", "plant-7", "", "north.example:7447", region.link)
			harness.Publish(t, plant.devices, "telemetry/pump", want...)
			centre.wantArchive(t, want...)
		}
		depot := top.start("edge.yaml", "depot", "", "north.example:7447", region.link)
		harness.Publish(t, depot.devices, "telemetry/door", "open")
		centre.WaitLog("may not speak for site")
		region.WaitLog("add `relays: {north: [depot]}`")
		region.WaitStatus("egress.centre.backlog", 1)
		centre.wantArchive(t, want...)
	}
}

func TestActiveActivePairHasNoEchoes(t *testing.T) {
	t.Parallel()
	top, westAddr := newTopology(t, "active-active"), harness.Addr(t)
	east := top.start("east.yaml", "east", "", "west.example:7447", westAddr)
	west := top.start("west.yaml", "west", westAddr, "east.example:7447", east.link)
	device := listenForCommands(t, west.devices, "#")
	var want []string
	for i, from := range []linkSite{east, west, east, west} {
		payloads := series(fmt.Sprint("round", i, "-"), 20)
		harness.Publish(t, from.devices, "t", payloads...)
		want = append(want, payloads...)
		east.wantArchive(t, want...)
		west.wantArchive(t, want...)
		device.want(t, want...)
	}
	for site, ingress := range map[linkSite]string{east: "from-west", west: "from-east"} {
		if got := site.Status("ingress." + ingress + ".[accepted,looped]").Raw; got != "[40,0]" {
			t.Errorf("%s accepted and looped %s", ingress, got)
		}
	}
}

func TestAPairAgreesThatADeviceWhichMovedIsOnline(t *testing.T) {
	t.Parallel()
	top, westAddr := newTopology(t, "active-active"), harness.Addr(t)
	east := top.start("east.yaml", "east", "", "west.example:7447", westAddr)
	west := top.start("west.yaml", "west", westAddr, "east.example:7447", east.link)
	connect := func(site linkSite, device string) {
		opts := paho.NewClientOptions().AddBroker(site.devices).SetClientID(device).SetAutoReconnect(false)
		client := paho.NewClient(opts.SetWill("state/"+device, "offline", 1, true))
		t.Cleanup(func() { client.Disconnect(0) })
		for _, step := range []func() paho.Token{client.Connect, func() paho.Token { return client.Publish("state/"+device, 1, true, "online") }} {
			if token := step(); !token.WaitTimeout(harness.Patience) || token.Error() != nil {
				t.Fatal(device, token.Error())
			}
		}
	}
	connect(east, "moves")
	connect(east, "stays")
	west.WaitStatus("egress.subscribers.delivered", 2)
	east.Kill()
	connect(west, "moves")
	east.Start()
	west.WaitStatus("egress.subscribers.delivered", 4)
	west.WaitStatus("egress.to-east.backlog", 0)
	for _, site := range []linkSite{east, west} {
		listenForCommands(t, site.devices, "state/#").want(t, "online", "offline")
	}
}

func TestAPairThatWaitsInBothDirectionsDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	for _, setting := range [][2]string{{", confirm: core", "false"}, {"", "true"}, {", confirm: core", "true"}} {
		ca, names := tlstest.New(t), [2]string{"east", "west"}
		var sites [2]linkSite
		var lines [2]*harness.Proxy
		for i := range sites {
			sites[i] = linkSite{devices: harness.Addr(t), link: harness.Addr(t)}
			lines[i] = harness.StartProxy(t, sites[i].link)
			lines[i].Hold()
		}
		for i, name := range names {
			sites[i].Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: %s
ingress:
  devices: {type: mqtt, listen: %q}
  peers: {type: link, listen: %q, %[4]s}
egress: {peer: {type: link, address: %[5]q, transport: tcp, %[4]s%[6]s}}
routes: [{name: all, match: "#", sync: %[7]s, to: [{egress: peer}]}]`,
				name, sites[i].devices, sites[i].link, tlsKey(ca.Issue(name)), lines[1-i].Addr, setting[0], setting[1]))
			// Each site's own message is ahead of the other's in its lane.
			sites[i].Run("pub", "t", name, "--qos", "0")
			sites[i].WaitStatus("egress.peer.backlog", 1)
		}
		lines[0].Resume()
		lines[1].Resume()
		for _, site := range sites {
			site.WaitStatus("ingress.peers.accepted", 1)
			site.WaitStatus("egress.peer.backlog", 0)
		}
	}
}

func TestStandbyTakesOverFromADestroyedHub(t *testing.T) {
	t.Parallel()
	top, kafka := newTopology(t, "standby"), harness.SharedKafka(t)
	commands, telemetry := harness.Unique("commands"), harness.Unique("telemetry")
	kafka.CreateTopic(t, commands, 3)
	kafka.CreateTopic(t, telemetry, 3)
	a := top.start("hub.yaml", "hub-a", "", `"${KAFKA}"`, kafka.Brokers(), "[commands]", "["+commands+"]")
	b := top.start("hub.yaml", "hub-b", "", `"${KAFKA}"`, kafka.Brokers(), "[commands]", "["+commands+"]")
	edge := top.start("edge.yaml", "plant-7", "", "hub-a.example:7447", a.link, "hub-b.example:7447", b.link)
	device := listenForCommands(t, edge.devices, "cmd/pump")
	run := load.Fleet{Addr: edge.devices, Topic: telemetry, Devices: 4, Rate: 50}.Start(t.Context())
	want := series("early", 20)
	produceCommands(t, kafka, commands, "plant-7", want...)
	device.want(t, want...)
	harness.Eventually(t, "hub-a to deliver", func() bool { return a.Status("egress.core.delivered").Int() > 0 })

	t.Log("what only hub-a's disk holds is kept at the edge")
	a.Run("pause", "core")
	harness.Eventually(t, "a backlog at hub-a", func() bool { return a.Status("egress.core.backlog").Int() > 100 })
	a.Kill()
	if err := os.RemoveAll(a.Data); err != nil {
		t.Fatal(err)
	}
	produceCommands(t, kafka, commands, "plant-7", series("late", 20)...)
	want = append(want, series("late", 20)...)
	device.want(t, want...)
	edge.WaitStatus("egress.central.details.hub", "hub-b")

	t.Log("a blank hub-a takes the edge back, and hub-b's queue still empties")
	a.Start()
	edge.WaitStatus("egress.central.details.hub", "hub-a")
	produceCommands(t, kafka, commands, "plant-7", "last")
	device.want(t, append(want, "last")...)
	ledger, err := run.Stop(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	edge.WaitStatus("egress.central.backlog", 0)
	b.WaitStatus("egress.sites.delivered", len(want)+1)
	b.WaitStatus("ingress.sites.sites.plant-7.commands", 0)
	device.want(t, append(want, "last")...)

	if report := ledger.Check(kafkaValues(kafka.Await(t, telemetry, ledger.Acked))); report.Err() != nil || report.Acked == 0 {
		t.Fatal(report)
	}
}

func TestThreeEdgesAHubAndThreeBrokersUnderFaults(t *testing.T) {
	top, kafka := newTopology(t, "aggregation"), harness.StartKafka(t, 3)
	for _, topic := range []string{"telemetry", "commands", "reply"} {
		kafka.CreateTopic(t, topic, 3)
	}
	hub := top.start("hub.yaml", "hub", "", `"${KAFKA}"`, kafka.Brokers())
	var edges []linkSite
	var lines []*harness.Proxy
	var runs []*load.Run
	for i, transport := range []string{"quic", "tcp", "auto"} {
		line, name := harness.StartLinkProxy(t, hub.link), fmt.Sprint("plant-", i)
		edge := top.start("edge.yaml", name, "", `"hub.example:7447"`, line.Addr+"\n    timeout: 4s\n    transport: "+transport)
		edges, lines = append(edges, edge), append(lines, line)
		runs = append(runs, load.Fleet{Addr: edge.devices, Name: name, Devices: 4, Rate: 50, QoS2: i == 0}.Start(t.Context()))
	}
	flowing := func() {
		t.Helper()
		grows := func(s linkSite, path string) {
			t.Helper()
			before := s.Status(path).Int()
			harness.Eventually(t, path+" to grow", func() bool { return s.Status(path).Int() > before+20 })
		}
		for _, edge := range edges {
			grows(edge, "egress.central.delivered")
		}
		grows(hub, "egress.core.delivered")
	}
	for _, fault := range []func(*harness.Proxy){(*harness.Proxy).Cut, (*harness.Proxy).BlackHole} {
		flowing()
		for _, line := range lines {
			fault(line)
		}
		for i, edge := range edges {
			edge.WaitStatus("egress.central.connected", false)
			lines[i].Resume()
		}
	}
	flowing()
	hub.Restart()
	flowing()

	t.Log("the edges die while the hub has batches that it has not confirmed")
	hub.Signal(syscall.SIGSTOP)
	for _, edge := range edges {
		harness.Eventually(t, "a backlog", func() bool { return edge.Status("egress.central.backlog").Int() > 20 })
		edge.Restart()
	}
	hub.Signal(syscall.SIGCONT)
	flowing()
	kafka.Nodes[0].Kill()
	flowing()

	device := listenForCommands(t, edges[1].devices, "cmd/pump")
	produceCommands(t, kafka, "commands", "plant-1", "stop")
	device.want(t, "stop")
	harness.Publish(t, edges[1].devices, "reply/pump", "stopped")
	if reply := kafka.Await(t, "reply", 1)[0]; string(reply.Key) != "plant-1/pump" || reply.Header("sluice-site") != "plant-1" {
		t.Errorf("the reply is %+v", reply)
	}

	var ledgers []*load.Ledger
	for i, run := range runs {
		ledger, err := run.Stop(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		ledgers = append(ledgers, ledger)
		edges[i].WaitStatus("egress.central.backlog", 0)
	}
	hub.WaitStatus("egress.core.backlog", 0)
	bySite := map[string][]string{}
	for _, record := range kafka.Read(t, "telemetry") {
		bySite[record.Header("sluice-site")] = append(bySite[record.Header("sluice-site")], string(record.Value))
	}
	for i, ledger := range ledgers {
		report := ledger.Check(bySite[fmt.Sprint("plant-", i)])
		if t.Log(report); report.Err() != nil {
			t.Errorf("plant-%d: %v", i, report.Err())
		}
	}
}
