package main

import (
	"fmt"
	"net"
	"strings"
	"time"

	"sluice/internal/wire/snmp"
	"sluice/internal/wire/snmp/snmptest"
	"sluice/tests/harness"
)

var polling = scenario{"polling", "1,000 simulated SNMP agents of 48 interfaces, whose `ifTable` is polled every 30 s. " +
	"All 22 columns are stored, which is 35,200 readings a second. The second round of polls is measured.", runPolling}

const (
	agents     = 1000
	interfaces = 48
	pollEvery  = 30 * time.Second
)

func runPolling(b *bench) []row {
	variables := interfaceTable()
	var targets []string
	for range agents {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		b.must(err)
		b.Cleanup(func() { _ = socket.Close() })
		go snmptest.Serve(socket, func(request *snmp.Message) []byte { return snmptest.Respond(request, variables).Encode(nil) })
		targets = append(targets, fmt.Sprintf("%q", socket.LocalAddr()))
	}
	s := b.startCollector(fmt.Sprintf("type: snmp_poll, community: c, every: %v, tables: [ifTable], targets: [%s]", pollEvery, strings.Join(targets, ", ")))
	time.Sleep(pollEvery)
	began, busy, before := time.Now(), b.cpuTime(s.PID()), s.Status("ingress.in.accepted").Float()
	time.Sleep(pollEvery)
	seconds := time.Since(began).Seconds()
	b.requireRoom(s)
	return []row{
		{what: "Readings a second", ours: (s.Status("ingress.in.accepted").Float() - before) / seconds},
		{what: "Polls missed", ours: s.Status("ingress.in.missed_polls").Float(), target: atMost(0)},
		{what: "Cores used", ours: (b.cpuTime(s.PID()) - busy).Seconds() / seconds, target: atMost(0.2)},
		{what: "Peak memory, MiB", ours: b.peakMiB(s.Process), target: smallEnough},
	}
}

// interfaceTable returns an agent's uptime and its ifTable, in order.
func interfaceTable() []snmp.Varbind {
	variables := []snmp.Varbind{snmp.Number(snmp.SysUpTime, snmp.TimeTicks, 8_640_000)}
	for column := uint32(1); column <= 22; column++ {
		for port := uint32(1); port <= interfaces; port++ {
			oid := snmp.OID{1, 3, 6, 1, 2, 1, 2, 2, 1, column, port}
			v := snmp.Number(oid, snmp.Counter32, 80_000_000*port)
			switch column {
			case 1, 3, 4, 7, 8:
				v = snmp.Number(oid, snmp.Integer, 1)
			case 2:
				v.Type, v.Data = snmp.OctetString, fmt.Append(nil, "GigabitEthernet1/0/", port)
			case 5, 21:
				v.Type = snmp.Gauge32
			case 6:
				v.Type, v.Data = snmp.OctetString, []byte{0, 0, 0x5e, 0, 0x53, byte(port)}
			case 9:
				v.Type = snmp.TimeTicks
			case 22:
				v.Type, v.Data = snmp.ObjectIdentifier, snmp.OID{0, 0}.Bytes()
			}
			variables = append(variables, v)
		}
	}
	return variables
}

// startCollector starts a Sluice whose one ingress is named "in", and which keeps all that it takes.
func (b *bench) startCollector(ingress string) *harness.Sluice {
	return harness.StartSluice(b, fmt.Sprintf("ingress: {in: {%s}}\nbuffer: {max_size: 8GiB}\negress: {core: {%s}}\n", ingress, b.absentKafka())+
		`routes: [{name: all, match: "#", to: [{egress: core, topic: all}]}]`)
}

var syslogLines = scenario{"syslog", "One TCP sender of syslog, with lines in the forms of six vendors in turn. " +
	"The figure is the lines that are parsed and stored for each second of Sluice's processor time.", runSyslog}

const vendorLines = `<186>124: rtr1: 000124: Dec 29 17:00:01.123 UTC: %ENVMON-2-FAN_FAILED: Fan 1 failed
<162>Dec 29 2026 09:33:47 fw1 : %ASA-2-106001: Inbound TCP connection denied from 192.0.2.1/4000 to 198.51.100.2/22
<28>1 2026-12-29T17:00:01.719-05:00 mx1 mgd 3046 UI_COMMIT [junos@2636.1 username="noc" command="commit"] commit requested
<188>Dec 29 2026 17:00:01+08:00 sw7 %%01IFNET/4/LINK_STATE(l)[12]:The line protocol on the interface GE0/0/1 has entered the DOWN state
<185>date=2026-12-29 time=17:00:01 devname="fg1" logid="0100022105" type="event" level="alert" tz="+0100" msg="supply failed"
<27>Dec 29 17:00:01 udhcpc[88]: no lease, failing
`

func runSyslog(b *bench) []row {
	got := b.alternate(func() figures {
		addr := harness.Addr(b)
		s := b.startCollector(fmt.Sprintf("type: syslog, listen: %q", addr))
		conn, err := new(net.Dialer).DialContext(b.context(), "tcp", addr)
		b.must(err)
		b.Cleanup(func() { _ = conn.Close() })
		go func() {
			for lines := []byte(strings.Repeat(vendorLines, 100)); ; {
				if _, err := conn.Write(lines); err != nil {
					return
				}
			}
		}()
		return b.watch(s.Process, func() int { return int(s.Status("ingress.in.accepted").Int()) })
	})
	enough := &target{"100,000 or more", func(r row) bool { return r.ours >= 100_000 }}
	return []row{{what: "Lines a second on one core", ours: 1e6 / got[0][cpu], target: enough}}
}
