package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls"
)

var badLine = scenario{"line", "A backlog crosses a line of 10 Mbit/s, 200 ms round trip and 1% loss each way. " +
	"The line drops IP packets on a TUN device, so TCP and QUIC lose alike. It carries 300,000 JSON readings of about 170 B " +
	"from 100 devices, at QoS 1, to a subscriber at the far end, for up to 8 times -duration. Bytes are of IP packets, both ways. " +
	"The Mosquitto bridge has no TLS and the system's congestion control; it runs with max_inflight_messages at its default, " +
	"with no limit, and with Cubic, which is most systems' default. Sluice's default starts on QUIC, and moves to TCP under such loss " +
	"if the kernel has BBR, which the packages load. Without BBR it stays on QUIC, and a bridge has Cubic.", runBadLine}

var metered = scenario{"metered", "What an idle link costs at the default timeout. " +
	"It counts IP packets both ways over three rounds of pings. TCP's own keep-alives, every 4 minutes, are not in it.", runMetered}

const lineBacklog = 300_000

func runBadLine(b *bench) (rows []row) {
	b.runs = 1 // a run is long, and the line sets its pace
	got := tryBadLine(b)
	stock, tuned, cubic := got[3], got[4], got[5]
	speed, cost := group{title: "Messages a second"}, group{title: "Bytes on the line a message"}
	for i, name := range []string{"Sluice, by default", "Sluice, QUIC alone", "Sluice, TCP alone", "Mosquitto bridge", "Mosquitto bridge, no limit", "Mosquitto bridge, Cubic"} {
		speed.bars, cost.bars = append(speed.bars, bar{name, got[i][rate], i < 3}), append(cost.bars, bar{name, got[i][written], i < 3})
	}
	b.chart("Messages a second and bytes a message over a bad line", speed, cost)
	for i, transport := range []string{"Default", "QUIC alone", "TCP alone"} {
		rows = append(rows,
			row{transport + ": messages a second", got[i][rate], "Mosquitto", stock[rate], atLeastTimes(5)},
			row{transport + ": messages a second", got[i][rate], "Mosquitto, no limit", tuned[rate], nil},
			row{transport + ": bytes a message", got[i][written], "Mosquitto", stock[written], atMostTimes(0.2)},
			row{transport + ": bytes a message", got[i][written], "Mosquitto, no limit", tuned[written], nil},
			row{transport + ": seconds for an alarm to pass the backlog", got[i][delay], "", 0, atMost(1)},
		)
	}
	return append(rows, row{"With no BBR in the kernel: messages a second", got[1][rate], "Mosquitto, Cubic", cubic[rate], atLeastTimes(5)})
}

func tryBadLine(b *bench) []figures {
	sluice := func(transport string) func() figures {
		return func() figures {
			l, listen, dial := b.startLine(0.01)
			hub, edge, far, near := b.linkPair(listen, dial, transport)
			edge.Start()
			return b.crossLine(l, near, true, func() string { hub.Start(); return far })
		}
	}
	mosquitto := func(inFlight int, cubic bool) func() figures {
		return func() figures {
			l, listen, dial := b.startLine(0.01)
			if cubic {
				harness.Output(b, "", "ip", "route", "replace", farHost, "dev", "line", "congctl", "cubic")
			}
			common := []string{"persistence true", "max_queued_messages 0", "connection_messages false"}
			near := harness.StartMosquitto(b, append(common, fmt.Sprint("max_inflight_messages ", inFlight),
				"connection uplink", "address "+dial, "topic # out 1", "cleansession false", "restart_timeout 1", "notifications false")...)
			return b.crossLine(l, near.Addr, false, func() string {
				return harness.StartMosquitto(b, append(common, "max_inflight_messages 0", "listener "+harness.Port(listen)+" "+nearHost)...).Addr
			})
		}
	}
	return b.alternate(sluice("auto"), sluice("quic"), sluice("tcp"), mosquitto(20, false), mosquitto(0, false), mosquitto(20, true))
}

// newCA makes an authority, and returns what issues a site's pair from it.
func (b *bench) newCA() (issue func(name string, hosts ...string) *tls.Config) {
	dir, expires := b.TempDir(), time.Now().AddDate(1, 0, 0)
	caCert, caKey := tls.Files(dir, "ca")
	pair, err := tls.NewCA("bench", expires)
	b.must(err)
	b.must(pair.Write(caCert, caKey))
	authority, err := tls.LoadAuthority(caCert, caKey)
	b.must(err)
	return func(name string, hosts ...string) *tls.Config {
		pair, err := authority.Issue(name, hosts, expires)
		b.must(err)
		cert, key := tls.Files(dir, name)
		b.must(pair.Write(cert, key))
		return &tls.Config{Cert: cert, Key: key, CA: caCert}
	}
}

func tlsKey(c *tls.Config) string {
	return fmt.Sprintf("tls: {cert: %q, key: %q, ca: %q}", c.Cert, c.Key, c.CA)
}

// linkPair returns a hub and an edge, not yet started, and their MQTT addresses.
func (b *bench) linkPair(listen, dial, transport string) (hub, edge *harness.Sluice, far, near string) {
	issue, far, near := b.newCA(), harness.Addr(b), harness.Addr(b)
	hub = harness.NewSluice(b, fmt.Sprintf(`
site: hub
ingress:
  devices: {type: mqtt, listen: %q}
  sites: {type: link, listen: %q, %s}
subscribers: {max_queued: %d}
routes: [{name: all, from: [sites], match: "#", to: [{egress: subscribers}]}]`, far, listen, tlsKey(issue("hub", farHost)), 2*lineBacklog))
	edge = harness.NewSluice(b, fmt.Sprintf(`
site: plant
ingress: {devices: {type: mqtt, listen: %q}}
egress: {central: {type: link, address: %q, transport: %s, %s}}
routes:
  - {name: alarms, match: "alarm", lane: urgent, to: [{egress: central}]}
  - {name: readings, match: "telemetry/#", to: [{egress: central}]}`, near, dial, transport, tlsKey(issue("plant"))))
	return hub, edge, far, near
}

// crossLine fills the near end while there is no far end, starts that, and times the draining.
func (b *bench) crossLine(l *line, near string, withAlarm bool, startFar func() (addr string)) (f figures) {
	l.open.Store(true) // a refusal makes a client try again sooner than silence does
	publisher := paho.NewClient(paho.NewClientOptions().AddBroker(near))
	b.finish(publisher.Connect())
	defer publisher.Disconnect(0)
	b.publishReadings(publisher)

	l.open.Store(false)
	subscriber, err := load.Connect(b.context(), startFar(), "counter", false)
	b.must(err)
	b.must(subscriber.Subscribe("#"))
	var arrived, alarmed atomic.Int64
	go func() {
		_ = subscriber.Receive(func(m *message.Message) { // it ends with the scope
			if strings.HasPrefix(m.Topic, "telemetry/") {
				arrived.Add(1)
			} else if m.Topic == "alarm" {
				alarmed.Store(time.Now().UnixNano())
			}
		})
	}()
	l.bytes.Store(0)
	l.open.Store(true)
	harness.Eventually(b, "the first message", func() bool { return arrived.Load() > 0 })
	began := time.Now()
	if withAlarm {
		b.finish(publisher.Publish("alarm", 1, false, `{"severity":5}`))
	}
	for arrived.Load() < lineBacklog && time.Since(began) < 8*b.duration {
		time.Sleep(10 * time.Millisecond)
	}
	count := float64(arrived.Load())
	f[rate], f[written] = count/time.Since(began).Seconds(), float64(l.bytes.Load())/count
	if withAlarm {
		harness.Eventually(b, "the alarm", func() bool { return alarmed.Load() != 0 })
		f[delay] = time.Unix(0, alarmed.Load()).Sub(began).Seconds()
	}
	return f
}

func (b *bench) finish(token paho.Token) {
	<-token.Done()
	b.must(token.Error())
}

// publishReadings has 100 devices take turns, each with four values that wander.
func (b *bench) publishReadings(publisher paho.Client) {
	random, at := rand.New(rand.NewPCG(1, 1)), time.Now().UTC()
	var drift [100][4]float64
	var tokens [2000]paho.Token // in flight
	for i := range lineBacklog + len(tokens) {
		device, slot := i%len(drift), i%len(tokens)
		if tokens[slot] != nil {
			b.finish(tokens[slot])
		}
		if i >= lineBacklog {
			continue
		}
		v := &drift[device]
		for j := range v {
			v[j] = 0.99*v[j] + random.NormFloat64()/4
		}
		at = at.Add(time.Duration(random.IntN(20)) * time.Millisecond)
		tokens[slot] = publisher.Publish(fmt.Sprintf("telemetry/line-%d/pump-%d/data", device/10, device), 1, false, fmt.Sprintf(
			`{"device":"pump-%d","time":%q,"seq":%d,"temperature":%.1f,"pressure":%.2f,"rpm":%.0f,"vibration":%.2f,"state":"running","firmware":"2.4.1"}`,
			device, at.Format("2006-01-02T15:04:05.000Z"), i/len(drift), 60+v[0], 4+v[1]/10, 1450+3*v[2], math.Abs(v[3])/10))
	}
}

func runMetered(b *bench) []row {
	b.runs = 1
	got := tryIdleLine(b, b.plainLink)
	return []row{{what: "QUIC: kB a day", ours: got[0][written]}, {what: "TCP: kB a day", ours: got[1][written]}}
}

var idleTransports = []string{"quic", "tcp"}

func (b *bench) plainLink(listen, dial, transport string) {
	hub, edge, _, _ := b.linkPair(listen, dial, transport)
	hub.Start()
	edge.Start()
	edge.WaitStatus("egress.central.connected", true)
}

// tryIdleLine measures, for each transport, the link that start brings up.
func tryIdleLine(b *bench, start func(listen, dial, transport string)) (got []figures) {
	for _, transport := range idleTransports {
		b.within(func() {
			l, listen, dial := b.startLine(0)
			l.open.Store(true)
			start(listen, dial, transport)
			// A round is over when the line has spoken and has then been quiet for a while.
			round := func() (began time.Time, total int64) {
				total = l.bytes.Load()
				harness.Eventually(b, "a ping", func() bool { return l.bytes.Load() > total })
				for began = time.Now(); l.bytes.Load() > total; time.Sleep(3 * time.Second) {
					total = l.bytes.Load()
				}
				return began, total
			}
			round()
			from, before := round()
			round()
			round()
			to, after := round()
			got = append(got, figures{written: float64(after-before) / 1000 * 24 / to.Sub(from).Hours()})
		})
	}
	return got
}
