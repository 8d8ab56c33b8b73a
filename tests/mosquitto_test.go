package tests

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

// The words in braces are filled in. "user root" keeps a broker that root started from changing its user.
const plantConf = `user root
persistence true
persistence_location {dir}/
per_listener_settings true
queue_qos0_messages true
message_size_limit 100
max_queued_messages 5000
persistent_client_expiration 14d
sys_interval 1

listener {open} 127.0.0.1
allow_anonymous true

listener {users} 127.0.0.1
password_file {dir}/passwords
acl_file {dir}/acl

listener {named} 127.0.0.1
allow_anonymous true
allow_zero_length_clientid false

listener {claimed} 127.0.0.1
allow_anonymous true
acl_file {dir}/acl
use_username_as_clientid true

listener {mounted} 127.0.0.1
allow_anonymous true
mount_point hall/

listener {small} 127.0.0.1
allow_anonymous true
max_connections 2
max_qos 1

listener {web} 127.0.0.1
protocol websockets
socket_domain ipv4
allow_anonymous true
mount_point hall/

connection central
addresses 127.0.0.1:{dead} 127.0.0.1:{central}
round_robin true
restart_timeout 1
topic sensors/# out 1 "" site1/
topic sensors/+/alarm out 1 "" site1/
topic fast/# out 0
topic # in 1 cmd/ down/

connection second
address 127.0.0.1:{second}
remote_clientid plant-7
cleansession true
notification_topic links/plant-7
restart_timeout 1
topic cmd/shared out 1
topic setpoint out 1
topic ready in 1 second/ ""
`

const plantACL = `user scada
topic readwrite plant/#
user pump
topic write plant/pump/#
pattern write own/%c
`

// mosquittoDifferences are the lines in which the transcripts may differ, each with the words
// by which the manual lists it.
var mosquittoDifferences = []struct{ client, mosquitto, sluice, manual string }{
	{"stranger", "CONNACK 0x87 session=false", "CONNACK 0x86 session=false", "A wrong password"},
	{"unheard", "PUBACK 0x10", "PUBACK 0x0", "no subscriber"},
	{"central got", "fast/1 quick q0", "fast/1 quick q1", "bridge sends at QoS 1"},
}

// A plant is one mosquitto.conf, with its files and addresses.
type plant struct {
	t    *testing.T
	dir  string
	addr map[string]string
}

func newPlant(t *testing.T) *plant {
	p := &plant{t, t.TempDir(), map[string]string{}}
	conf := strings.ReplaceAll(plantConf, "{dir}", p.dir)
	for _, name := range strings.Fields("open users named claimed mounted small web dead central second") {
		p.addr[name] = harness.Addr(t)
		conf = strings.ReplaceAll(conf, "{"+name+"}", harness.Port(p.addr[name]))
	}
	for name, text := range map[string]string{"mosquitto.conf": conf, "acl": plantACL, "passwords": "scada:secret\npump:secret\n"} {
		saveText(t, filepath.Join(p.dir, name), text, 0o600)
	}
	harness.Output(t, "", "mosquitto_passwd", "-U", filepath.Join(p.dir, "passwords"))
	return p
}

// runMosquitto returns what stops the broker, which then saves its data.
func (p *plant) runMosquitto() (stop func()) {
	m := harness.RunMosquitto(p.t, p.dir, p.addr["open"])
	m.WaitLog(" running")
	return func() { stopMosquitto(m) }
}

func stopMosquitto(m *harness.Mosquitto) {
	m.Signal(syscall.SIGTERM)
	_ = m.Wait()
}

func visitor(v mqtt.Version, user string) mqtt.Connect {
	return mqtt.Connect{Version: v, Username: user, CleanStart: true}
}

func resident(v mqtt.Version, user, id string) mqtt.Connect {
	return mqtt.Connect{Version: v, Username: user, ClientID: id, SessionExpiry: 3600}
}

// liveAWhile leaves Mosquitto with something of each kind that it saves. The bridges' brokers are away.
func (p *plant) liveAWhile() {
	defer p.runMosquitto()()
	tr, open := newTranscript(p.t), p.addr["open"]
	tr.connect("", p.addr["users"], resident(mqtt.V311, "scada", "historian")).subscribe(2, "plant/old/#").leave()
	tr.connect("", p.addr["mounted"], resident(mqtt.V311, "", "lamp")).subscribe(1, "lamp").leave()
	tagged := tr.connect("", open, resident(mqtt.V5, "", "tagged"))
	tagged.send(&mqtt.Subscribe{ID: 1, SubscriptionID: 7, Subscriptions: []mqtt.Subscription{{Filter: "state/#", QoS: 1, RetainAsPublished: true}}})
	tagged.await(mqtt.SUBACK)
	tagged.leave()

	state := retainedReading("state/valve", "open")
	state.TTL, state.ContentType, state.Headers = time.Hour, "text/plain", []message.Header{{Name: "unit", Value: "none"}}
	device := tr.connect("", open, visitor(mqtt.V5, ""))
	device.publish(state, retainedReading("state/gone", "x"), retainedReading("state/gone", ""),
		reading(1, "plant/old/1", "first"), reading(2, "plant/old/2", "second"), reading(0, "plant/old/0", "third"),
		retainedReading("setpoint", "70"), reading(1, "hall/lamp", "on"), reading(1, "sensors/old", "kept-1"), reading(1, "sensors/old", "kept-2"))

	// One exchange of QoS 2 is left before its PUBCOMP, one before its PUBREC, and one before its PUBREL.
	slow := tr.connect("", open, resident(mqtt.V311, "", "slow")).subscribe(2, "once")
	slow.silent = true
	device.publish(reading(2, "once", "received"))
	slow.until("received")
	slow.send(mqtt.Ack{Type: mqtt.PUBREC, ID: slow.lastID})
	slow.await(mqtt.PUBREL)
	device.publish(reading(2, "once", "unanswered"))
	slow.until("unanswered")
	slow.leave()
	meter := tr.connect("", open, resident(mqtt.V311, "", "meter"))
	meter.send(&mqtt.Publish{Message: reading(2, "once", "unreleased"), ID: 9})
	meter.await(mqtt.PUBREC)
	meter.leave()
}

// play starts a broker for the plant, runs every script against it, and stops it.
func (p *plant) play(start func() (stop func())) map[string][]string {
	tr := newTranscript(p.t)
	central := harness.StartMosquittoAt(p.t, p.addr["central"])
	second := harness.StartMosquittoAt(p.t, p.addr["second"])
	defer stopMosquitto(central)
	defer stopMosquitto(second)
	far := tr.connect("central", central.Addr, visitor(mqtt.V311, "")).subscribe(2, "site1/#").subscribe(2, "fast/#")
	farState := tr.connect("central's state", central.Addr, visitor(mqtt.V311, "")).subscribe(1, "$SYS/broker/connection/#")
	other := tr.connect("second", second.Addr, visitor(mqtt.V311, "")).subscribe(1, "cmd/#").subscribe(1, "links/#").subscribe(1, "setpoint")
	far.publish(retainedReading("down/ready", "ready"))
	other.publish(retainedReading("ready", "ready"))

	stop := start()
	p.playData(tr)
	p.playRights(tr)
	p.playLimits(tr)
	p.playMountPoint(tr)
	p.playBridges(tr, far, other)
	p.playSystem(tr)
	stop()
	farState.until("0")
	other.until("0")
	for m, id := range map[*harness.Mosquitto]string{central: ".central (p2, c0, k60", second: " as plant-7 (p2, c1, k60"} {
		if !strings.Contains(m.Log(), id) {
			p.t.Errorf("no bridge connected as %q", id)
		}
	}
	return tr.seen
}

func (p *plant) playData(tr *transcript) {
	open := p.addr["open"]
	device := tr.connect("device", open, visitor(mqtt.V311, ""))
	historian := tr.connect("historian", p.addr["users"], resident(mqtt.V311, "scada", "historian"))
	historian.until("third")
	device.publish(reading(1, "plant/old/1", "new"))
	historian.until("new")
	historian.leave()
	device.publish(reading(0, "plant/old/0", "while away"), reading(1, "plant/old/1", "and after"))
	// A session goes by its client id alone, whoever logs in.
	tr.connect("historian", open, resident(mqtt.V311, "", "historian")).until("and after")

	tr.connect("lamp", p.addr["mounted"], resident(mqtt.V311, "", "lamp")).until("on")
	tr.connect("tagged", open, resident(mqtt.V5, "", "tagged")).until("")
	screen := tr.connect("screen", open, visitor(mqtt.V5, "")).subscribe(1, "state/#")
	screen.until("open")
	device.publish(reading(1, "state/end", "end"))
	screen.until("end")

	meter := tr.connect("meter", open, resident(mqtt.V311, "", "meter"))
	meter.send(&mqtt.Publish{Message: reading(2, "once", "unreleased"), ID: 9, Dup: true}, mqtt.Ack{Type: mqtt.PUBREL, ID: 9})
	meter.await(mqtt.PUBCOMP)
	meter.publish(reading(2, "once", "end"))
	// Mosquitto repeats the PUBREC unasked, which a client cannot tell from the answer.
	tr.seen["meter"] = slices.Compact(tr.seen["meter"])
	tr.connect("slow", open, resident(mqtt.V311, "", "slow")).until("end")
}

func (p *plant) playRights(tr *transcript) {
	users := p.addr["users"]
	all := tr.connect("all", p.addr["open"], visitor(mqtt.V5, "")).subscribe(1, "plant/pump/#").subscribe(1, "secret/#").subscribe(1, "own/#")
	wrong := visitor(mqtt.V5, "pump")
	wrong.Password = []byte("wrong")
	tr.connect("stranger", users, wrong)
	tr.connect("nameless", users, visitor(mqtt.V311, ""))

	scada := tr.connect("scada", users, visitor(mqtt.V311, "scada")).subscribe(1, "secret/#").subscribe(1, "plant/pump/#")
	old := tr.connect("old pump", users, visitor(mqtt.V311, "pump"))
	old.publish(reading(1, "secret/1", "forbidden"), reading(2, "secret/2", "forbidden"), reading(0, "secret/0", "forbidden"))
	for i := range 5 {
		old.publish(reading(1, "plant/pump/flow", fmt.Sprint(i)))
	}
	asking := reading(1, "plant/pump/ask", "question")
	asking.ReplyTo = "secret/answers"
	tr.connect("new pump", users, visitor(mqtt.V5, "pump")).publish(reading(1, "secret/1", "forbidden"), asking)

	claimed := visitor(mqtt.V311, "pump")
	claimed.ClientID, claimed.Password = "other", []byte("anything")
	tr.connect("claimed", p.addr["claimed"], claimed).publish(reading(1, "own/other", "forbidden"), reading(1, "own/pump", "mine"))
	tr.connect("unclaimed", p.addr["claimed"], visitor(mqtt.V311, ""))
	tr.connect("insider", p.addr["open"], visitor(mqtt.V311, "")).publish(reading(1, "secret/3", "hidden"))

	for _, topic := range []string{"secret/will", "plant/pump/will"} {
		dying := visitor(mqtt.V311, "pump")
		dying.Will = new(reading(1, topic, "will of "+topic[:5]))
		_ = tr.connect("dying", users, dying).conn.Close()
	}
	all.until("will of plant")
	scada.until("will of plant")
}

func (p *plant) playLimits(tr *transcript) {
	open, longTopic := p.addr["open"], "size/"+strings.Repeat("t", 200)
	sizes := tr.connect("sizes", open, visitor(mqtt.V311, "")).subscribe(1, "size/#")
	for _, v := range []mqtt.Version{mqtt.V311, mqtt.V5} {
		tr.connect("large", open, visitor(v, "")).publish(
			reading(1, "size/over", strings.Repeat("x", 101)), reading(1, "size/far", strings.Repeat("x", 5<<20)),
			reading(1, longTopic, strings.Repeat("y", 100)))
		willing := visitor(v, "")
		willing.Will = new(reading(0, "size/will", strings.Repeat("x", 101)))
		tr.connect("large will", open, willing)
	}
	// The retained state that a PUBLISH leaves is there for a SUBSCRIBE in the same write.
	hasty := tr.connect("hasty", open, visitor(mqtt.V311, ""))
	hasty.send(&mqtt.Publish{Message: message.Message{Topic: "haste", Payload: []byte("set"), Retain: true}},
		&mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: "haste"}}})
	hasty.until("set")
	hasty.publish(reading(1, "size/end", "end"))
	sizes.until("end")
	tr.connect("unheard", open, visitor(mqtt.V5, "")).publish(reading(1, "nobody/listens", "x"))

	tr.connect("no id", p.addr["named"], visitor(mqtt.V311, ""))

	small := p.addr["small"]
	first := tr.connect("small", small, mqtt.Connect{Version: mqtt.V5, ClientID: "a", CleanStart: true}).subscribe(2, "small")
	tr.connect("small", small, mqtt.Connect{Version: mqtt.V311, ClientID: "b", CleanStart: true})
	tr.connect("one too many", small, mqtt.Connect{Version: mqtt.V311, ClientID: "c", CleanStart: true})
	first.send(&mqtt.Publish{Message: reading(2, "small", "too high"), ID: 1})
	first.await(0)
}

func (p *plant) playMountPoint(tr *transcript) {
	outside := tr.connect("outside", p.addr["open"], visitor(mqtt.V311, "")).subscribe(1, "hall/door/#")
	page := tr.connect("page", "ws://"+p.addr["web"]+"/", mqtt.Connect{Version: mqtt.V311, ClientID: "page", CleanStart: true}).subscribe(1, "#")
	willing := visitor(mqtt.V5, "")
	willing.Will = new(reading(1, "door/will", "gone"))
	door := tr.connect("door", p.addr["mounted"], willing)
	outside.publish(reading(1, "door/1", "not in the hall"), reading(1, "hall/door/1", "from outside"))
	door.publish(reading(1, "door/1", "from inside"))
	_ = door.conn.Close()
	outside.until("gone")
	page.until("gone")
}

func (p *plant) playBridges(tr *transcript, far, other *scripted) {
	open := p.addr["open"]
	for _, topic := range []string{"cmd/ready", "second/ready"} {
		newTranscript(p.t).connect("", open, visitor(mqtt.V311, "")).subscribe(1, topic).until("ready")
	}
	for _, filter := range []string{"$SYS/broker/connection/+/state", "links/#"} {
		newTranscript(p.t).connect("", open, visitor(mqtt.V311, "")).subscribe(1, filter).until("1")
		tr.connect("local state", open, visitor(mqtt.V311, "")).subscribe(1, filter).until("1")
	}

	device := tr.connect("sensor", open, visitor(mqtt.V311, "")).subscribe(1, "cmd/shared")
	device.publish(reading(1, "sensors", "parent"), reading(1, "sensors/", "empty level"), reading(1, "sensors/1/alarm", "matched twice"))
	far.until("matched twice")
	device.publish(reading(1, "fast/1", "quick"))
	far.until("quick")
	far.publish(reading(1, "down/shared", "passed on"))
	device.until("passed on")
	other.until("passed on")
}

func (p *plant) playSystem(tr *transcript) {
	for _, topic := range strings.Split("version,uptime,clients/total,clients/connected,messages/received,messages/stored,"+
		"bytes/sent,publish/messages/dropped,retained messages/count,subscriptions/count,heap/current,load/bytes/sent/1min", ",") {
		c := newTranscript(p.t).connect("", p.addr["open"], visitor(mqtt.V311, "")).subscribe(0, "$SYS/broker/"+topic)
		if c.last == nil {
			c.await(mqtt.PUBLISH)
		}
		tr.note("dashboard", "%s %v", topic, c.last != nil)
	}
}

func TestAnImportBehavesAsMosquittoDid(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.liveAWhile()
	db := filepath.Join(p.dir, "mosquitto.db")
	saved := textOf(t, db)
	before := p.play(p.runMosquitto)

	saveText(t, db, saved, 0o600)
	s := harness.NewSluice(t, harness.Output(t, "", harness.Binary(t), "import", "mosquitto", filepath.Join(p.dir, "mosquitto.conf")))
	after := p.play(func() func() {
		s.Start()
		return s.Stop
	})

	manual := textOf(t, "..", "docs", "mosquitto.md")
	for _, d := range mosquittoDifferences {
		i := slices.Index(before[d.client], d.mosquitto)
		if i < 0 || !strings.Contains(manual, d.manual) {
			t.Errorf("%+v is not in the manual, or not in what Mosquitto did: %q", d, before[d.client])
			continue
		}
		before[d.client][i] = d.sluice
	}
	// Mosquitto 2.0.0 to 2.0.11 leave the mount point on what they send, which 2.0.12 mended.
	for _, client := range []string{"lamp got", "page got"} {
		for i, line := range before[client] {
			before[client][i] = strings.TrimPrefix(line, "hall/")
		}
	}
	clients := maps.Clone(before)
	maps.Copy(clients, after)
	for _, client := range slices.Sorted(maps.Keys(clients)) {
		if !slices.Equal(before[client], after[client]) {
			t.Errorf("%s:\nMosquitto %q\nSluice    %q", client, before[client], after[client])
		}
	}
	for client, want := range map[string]int{"all got": 9, "historian got": 6, "central got": 6, "slow got": 3, "sizes got": 3} {
		if len(after[client]) != want {
			t.Errorf("%s %q, and should have got %d messages", client, after[client], want)
		}
	}

	// The data is imported once, so what was delivered does not come again, and the file may go.
	if err := os.Remove(db); err != nil {
		t.Fatal(err)
	}
	s.Start()
	tr := newTranscript(t)
	lamp := tr.connect("lamp", p.addr["mounted"], resident(mqtt.V311, "", "lamp"))
	lamp.publish(reading(1, "lamp", "off"))
	lamp.until("off")
	if got := tr.seen["lamp got"]; len(got) != 1 {
		t.Errorf("after a restart, the lamp got %q", got)
	}
}

func TestABridgeGoesBackToItsFirstAddress(t *testing.T) {
	t.Parallel()
	first, second, devices := harness.Addr(t), harness.StartMosquitto(t), harness.Addr(t)
	harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {up: {type: mqtt, address: [%q, %q], prefer_first: true, state_topic: state}}
routes: [{name: up, match: "up/#", to: [{egress: up}]}]`, devices, first, second.Addr))
	tr := newTranscript(t)
	atSecond := tr.connect("second", second.Addr, visitor(mqtt.V311, "")).subscribe(1, "state")
	atSecond.until("1")
	harness.StartMosquittoAt(t, first)
	atSecond.until("0")
	atFirst := tr.connect("first", first, visitor(mqtt.V311, "")).subscribe(1, "#")
	atFirst.until("1")
	harness.Publish(t, devices, "up/1", "moved")
	atFirst.until("moved")
}
