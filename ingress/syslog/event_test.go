package syslog

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

func inBerlin(t testing.TB) (parser, time.Time) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	return parser{zone: berlin}, time.Date(2027, 1, 1, 0, 0, 5, 0, berlin)
}

func TestLinesBecomeEvents(t *testing.T) {
	p, newYear := inBerlin(t)
	for line, want := range map[string]string{
		"<187>Dec 31 23:59:58 olt-1 pon[7]: LOS\r\n": `syslog/olt-1/err {"source":"::1","host":"olt-1","time":"2026-12-31T23:59:58+01:00",` +
			`"facility":"local7","severity":"err","level":3,"app":"pon","process":"7","message":"LOS"}`,
		"<0>1 2026-07-01T10:00:00Z a/+# - - M [x@1 k=\"v\"] \ufeffhot\x00": `syslog/a___/emerg {"source":"::1","host":"a/+#","time":"2026-07-01T10:00:00Z",` +
			`"facility":"kern","severity":"emerg","level":0,"msgid":"M","data":{"x@1":{"k":"v"}},"message":"hot"}`,
		`<0>1 - - - - - [origin ip="192.0.2.1" ip="198.51.100.2"][origin ip="::1"][a p="\"\]\\\n"][b]`: `syslog/::1/emerg {"source":"::1","facility":"kern",` +
			`"severity":"emerg","level":0,"data":{"a":{"p":"\"]\\\\n"},"b":{},"origin":{"ip":["192.0.2.1","198.51.100.2","::1"]}}}`,
		"<2>7: xr RP/0/RP0/CPU0:Dec 29 17:00:01 IST: a[1]: %A-2-B : c": `syslog/xr/crit {"source":"::1","host":"xr","facility":"kern","severity":"crit","level":2,` +
			`"sequence":7,"node":"RP/0/RP0/CPU0","app":"a","process":"1","msgid":"A-2-B","message":"c",` +
			`"original":"\u003c2\u003e7: xr RP/0/RP0/CPU0:Dec 29 17:00:01 IST: a[1]: %A-2-B : c"}`,
		"link: is down": `syslog/::1/unparsed {"source":"::1","message":"link: is down","unparsed":true,"original":"link: is down"}`,
		"<2>fan \xff stalled": `syslog/::1/crit {"source":"::1","facility":"kern","severity":"crit","level":2,"message":"fan ` + "\ufffd" +
			` stalled","original_base64":"PDI+ZmFuIP8gc3RhbGxlZA=="}`,
	} {
		e, _ := p.parse([]byte(line), "::1", newYear)
		payload, _ := json.Marshal(e)
		if got := e.topic() + " " + string(payload); got != want {
			t.Errorf("%q\n got %s\nwant %s", line, got, want)
		}
	}
}

// vendorLines gives for each line its severity, host, time in UTC, app, msgid and message. A
// message of "…" is all that follows the header.
var vendorLines = [][2]string{
	// Cisco IOS
	{"<186>124: rtr1: 000124: Dec 29 17:00:01.123 UTC: %ENVMON-2-FAN_FAILED: Fan 1 failed", "crit|rtr1|2026-12-29 17:00:01.123||ENVMON-2-FAN_FAILED|Fan 1 failed"},
	{"<187>45: *Dec 29 17:00:01.5: %LINK-3-UPDOWN: down", "err||2026-12-29 16:00:01.5||LINK-3-UPDOWN|down"},
	{"<187>45: Core: .Dec 29 2026 17:00:01 EST: %LINK-SP-3-UPDOWN: down", "err|Core|2026-12-29 22:00:01||LINK-SP-3-UPDOWN|down"},
	{"<187>45: 192.0.2.9: 3d04h: %LINK-3-UPDOWN: down", "err|192.0.2.9|||LINK-3-UPDOWN|down"},
	{"<187>45: 00:01:41: %LINK-3-UPDOWN: down", "err||||LINK-3-UPDOWN|down"},
	{"<187>%LINK-3-UPDOWN: down", "err||||LINK-3-UPDOWN|down"},
	{"<191>46: rtr1: Dec 29 17:00:01.123: OSPF: rcv. v:2", "debug|rtr1|2026-12-29 16:00:01.123|||OSPF: rcv. v:2"},
	{"<187>Dec 29 17:00:01 CET rtr9 %LINK-3-UPDOWN: down", "err|rtr9|2026-12-29 16:00:01||LINK-3-UPDOWN|down"},
	{"<187>Dec 29 17:00:01.001 XYZT: %LINK-3-UPDOWN: down", "err||||LINK-3-UPDOWN|down"},
	{"<187>Dec 29 17:00:09 192.0.2.9 45: Dec 29 17:00:01 UTC: %LINK-3-UPDOWN: down", "err|192.0.2.9|2026-12-29 17:00:01||LINK-3-UPDOWN|down"},
	{"<187>Dec 29 17:00:09 192.0.2.9 45: rtr1: Dec 29 17:00:01 UTC: %LINK-3-UPDOWN: down", "err|rtr1|2026-12-29 17:00:01||LINK-3-UPDOWN|down"},
	{"<132>wlc1: *apTask1: Dec 29 17:00:01.958: %CAPWAP-4-DISC_ERR: ignored", "warning|wlc1|2026-12-29 16:00:01.958|apTask1|CAPWAP-4-DISC_ERR|ignored"},
	{"Dec 29 17:00:01 rtr1 %ENVMON-2-FAN_FAILED: no priority", "crit|rtr1|2026-12-29 16:00:01||ENVMON-2-FAN_FAILED|no priority"},
	// NX-OS, IOS XR and ASA
	{"<186>: 2026 Dec 29 17:00:01 UTC: %PLATFORM-2-PS_FAIL: supply 1 failed", "crit||2026-12-29 17:00:01||PLATFORM-2-PS_FAIL|supply 1 failed"},
	{"<186>nx1: 2026 Dec 29 17:00:01.25 PST: %PLATFORM-2-PS_FAIL: x", "crit|nx1|2026-12-30 01:00:01.25||PLATFORM-2-PS_FAIL|x"},
	{"<186>2026 Dec 29 17:00:01 nx1 %$ VDC-1 %$ %PLATFORM-2-PS_FAIL: x", "crit|nx1|2026-12-29 16:00:01||PLATFORM-2-PS_FAIL|x"},
	{"<187>77: RP/0/RSP0/CPU0:Dec 29 17:00:01.754 UTC: ifmgr[25]: %PKT_INFRA-LINK-3-UPDOWN : down", "err||2026-12-29 17:00:01.754|ifmgr|PKT_INFRA-LINK-3-UPDOWN|down"},
	{"<187>77: pe LC/0/1/CPU0:2026 Dec 29 17:00:01.754 : ifmgr[25]: %L2-BM-3-X : down", "err|pe|2026-12-29 16:00:01.754|ifmgr|L2-BM-3-X|down"},
	{"<162>Dec 29 2026 09:33:47 fw1 : %ASA-2-106001: denied", "crit|fw1|2026-12-29 08:33:47||ASA-2-106001|denied"},
	{"<162>Dec 29 2026 09:33:47: %ASA-2-106001: denied", "crit||2026-12-29 08:33:47||ASA-2-106001|denied"},
	{"<162>Dec 29 2026 09:33:47 asa: %ASA-2-106001: denied", "crit|asa|2026-12-29 08:33:47||ASA-2-106001|denied"},
	{"<162>fw1 %ASA-2-106001: denied", "crit|fw1|||ASA-2-106001|denied"},
	{"<162>:Dec 29 09:33:47 UTC: %ASA-session-2-106001: denied", "crit||2026-12-29 09:33:47||ASA-session-2-106001|denied"},
	{"<162>2026-12-29T09:33:47Z Edge : %FTD-2-106001: denied", "crit|Edge|2026-12-29 09:33:47||FTD-2-106001|denied"},
	// Juniper and Arista
	{"<28>Dec 29 17:00:01  mx1 mib2d[14]: SNMP_TRAP_LINK_DOWN: ifIndex 5", "warning|mx1|2026-12-29 16:00:01|mib2d|SNMP_TRAP_LINK_DOWN|SNMP_TRAP_LINK_DOWN: ifIndex 5"},
	{"<28>Dec 29 17:00:01.120 2026 mx1 rpd[9]: %DAEMON-4-RPD_BGP_DOWN: peer", "warning|mx1|2026-12-29 16:00:01.12|rpd|DAEMON-4-RPD_BGP_DOWN|peer"},
	{"<2>Dec 29 17:00:01 mx1 /kernel: out of memory", "crit|mx1|2026-12-29 16:00:01|/kernel||out of memory"},
	{"<28>Dec 29 17:00:01 mx1 fpc0 PFE is wedged", "warning|mx1|2026-12-29 16:00:01|||fpc0 PFE is wedged"},
	{`<28>1 2026-12-29T17:00:01.719-05:00 mx1 mgd 30 UI_COMMIT [junos@2636.1 user="a"] done`, "warning|mx1|2026-12-29 22:00:01.719|mgd|UI_COMMIT|done"},
	{"<165>Dec 29 17:00:01 leaf Ebra: %LINEPROTO-5-UPDOWN: up", "notice|leaf|2026-12-29 16:00:01|Ebra|LINEPROTO-5-UPDOWN|up"},
	{"<165>Dec 29 17:00:01 Ebra: %LINEPROTO-5-UPDOWN: up", "notice||2026-12-29 16:00:01|Ebra|LINEPROTO-5-UPDOWN|up"},
	// Huawei and H3C
	{"<11>Dec 29 10:00:00 2026 sw7 %%10IFNET/3/PHY_UPDOWN: port down", "err|sw7|2026-12-29 09:00:00||IFNET/3/PHY_UPDOWN|port down"},
	{"<188>Dec 29 2026 17:00:01+08:00 HUAWEI %%01IFNET/4/LINK_STATE(l)[12]:down", "warning|HUAWEI|2026-12-29 09:00:01||IFNET/4/LINK_STATE|down"},
	{"<185>2026-12-9 17:00:01 Quidway ENTITYTRAP/1/hwFanFail:OID 1.3.6 fan", "alert|Quidway|2026-12-09 16:00:01||ENTITYTRAP/1/hwFanFail|OID 1.3.6 fan"},
	// Fortinet and Palo Alto
	{`<185>date=2026-12-29 time=17:00:01 devname="fg1" msg="supply failed"`, "alert|fg1|2026-12-29 16:00:01|||…"},
	{`<185>date=2026-12-29,time=17:00:01,devname=fg1,logid="0100",tz="-0800",msg="a, b"`, "alert|fg1|2026-12-30 01:00:01||0100|…"},
	{`date=2026-12-29 time=17:00:01 devname="fg 1" level="critical"`, "crit|fg 1|2026-12-29 16:00:01|||…"},
	{"<10>Dec 29 17:00:01 Panorama 1,2026/12/29 17:00:01,0072,SYSTEM,hw,0,fan: out", "crit|Panorama|2026-12-29 16:00:01||SYSTEM|…"},
	{"<10>Dec 29 17:00:01 1,2026/12/29 17:00:01,0072,THREAT,url,1", "crit||2026-12-29 16:00:01||THREAT|…"},
	// Agents for Windows
	{"<11>Dec 29 17:00:01 DC1 MSWinEventLog\t3\tSystem\t88\tTue Dec 29 17:00:01 2026\t7034\tSCM\tstopped", "err|DC1|2026-12-29 16:00:01|MSWinEventLog|7034|…"},
	{"<11>Dec 29 17:00:01 DC1 Service Control Manager[600]: stopped", "err|DC1|2026-12-29 16:00:01|Service Control Manager||stopped"},
	// BusyBox, Python and small firmware
	{"<27>Dec  9 07:00:01 udhcpc[88]: no lease", "err||2026-12-09 06:00:01|udhcpc||no lease"},
	{"<27>Dec 9 07:00:01 root: hello", "err||2026-12-09 06:00:01|root||hello"},
	{"<27>Tue Dec 29 17:00:01 2026 OpenWrt daemon.err odhcpd[1]: x", "err|OpenWrt|2026-12-29 16:00:01|odhcpd||x"},
	{"<10>Dec 29 17:00:01 Overheating in bay 2", "crit||2026-12-29 16:00:01|||Overheating in bay 2"},
	{"<10>Dec 29 17:00:01 fan failure: tray 2", "crit||2026-12-29 16:00:01|||fan failure: tray 2"},
	{"<10>Dec 29 17:00:01 Gi1/0/1: down", "crit||2026-12-29 16:00:01|Gi1/0/1||down"},
	{"<10>Dec 29 17:00:01 gateway is too hot", "crit|gateway|2026-12-29 16:00:01|||is too hot"},
	{"<10>Dec 29 17:00:01 2001:db8::1 a: b", "crit|2001:db8::1|2026-12-29 16:00:01|a||b"},
	{"<10>ERROR: disk full\nTraceback", "crit|||||ERROR: disk full\nTraceback"},
	{"<10>pump 3 stopped", "crit|||||pump 3 stopped"},
	{"<10>1 of 3 fans stopped at 10 - see the log", "crit|||||1 of 3 fans stopped at 10 - see the log"},
	{"<10>404: not found", "crit|||||404: not found"},
	{"<6>Dec 29 17:00:01 U7,788a20,v4.0 switch: up", "info|U7,788a20,v4.0|2026-12-29 16:00:01|switch||up"},
	{"<6>kernel: oops", "info|||kernel||oops"},
	{"<6>esp app[1]: up", "info|esp||app||up"},
	{"<6>", "info|||||"},
	{" <006>[2026/12/29 17:00:01] ups1 on battery", "info|ups1|2026-12-29 16:00:01|||on battery"},
	{"<6>29.12.2026 5:00:01 PM plc1 stop", "info|plc1|2026-12-29 16:00:01|||stop"},
	{"<6>01/02/2026:17:00:01 GMT ns1 up", "info|ns1||||up"},
	{"<6>DECEMBER 29 17:00:01 UTC+2 h1 a: b", "info|h1|2026-12-29 15:00:01|a||b"},
	{"<6>Feb 30 17:00:01 h1 a: b", "info|h1||a||b"},
	{"<6>1 1798563601.5 MX84 events up", "info|MX84|2026-12-29 17:00:01.5|||events up"},
	{"14 <6>kernel: oops", "info|||kernel||oops"},
	{"<192>too high", "|||||<192>too high"},
	// RFC 5424, nearly
	{"<6>1 2026-12-29T17:00:01 h a 1 m no data", "info|h|2026-12-29 16:00:01|a|m|no data"},
	{"<6>1 0000-00-00T00:00:00Z h a 1 m - no clock", "info|h||a|m|no clock"},
	{"<6>1 2026-12-29T17:00:01.123456789Z h a - - [x y=1] bad data", "info|h|2026-12-29 17:00:01.123456789|a||[x y=1] bad data"},
	{"<6>1 2026-12-29T17:00:01Z h a[1]: an old tag here", "info|h|2026-12-29 17:00:01|a||an old tag here"},
	{"<6>1 - rtr1 - - - - 45: %SYS-6-X: relayed", "info|rtr1|||SYS-6-X|45: %SYS-6-X: relayed"},
}

func TestEachVendorsFormIsRead(t *testing.T) {
	p, newYear := inBerlin(t)
	for _, c := range vendorLines {
		e, _ := p.parse([]byte(c[0]), "::1", newYear)
		when, text := "", e.Message
		if !e.Time.IsZero() {
			when = e.Time.UTC().Format("2006-01-02 15:04:05.999999999")
		}
		if strings.HasSuffix(c[1], "…") && len(text) > len(c[0])/2 && strings.HasSuffix(c[0], text) {
			text = "…"
		}
		if got := strings.Join([]string{e.Severity, e.Host, when, e.App, e.MsgID, text}, "|"); got != c[1] {
			t.Errorf("%q\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestAnAmbiguousZoneIsUnderstoodAsTheConfiguredOne(t *testing.T) {
	for name, want := range map[string]string{"Asia/Shanghai": "2026-12-29T17:00:01+08:00", "America/Chicago": "2026-12-29T17:00:01-06:00"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		e, _ := parser{zone: zone}.parse([]byte("<2>1: Dec 29 2026 17:00:01 CST: %A-2-B: c"), "::1", time.Now())
		if got := e.Time.Format(time.RFC3339); got != want {
			t.Errorf("in %s it is %s, want %s", name, got, want)
		}
	}
}

// FuzzLine checks that any text after a priority gives JSON, with that severity in a valid topic.
func FuzzLine(f *testing.F) {
	for _, c := range vendorLines {
		f.Add(c[0][strings.IndexByte(c[0], '>')+1:])
	}
	p, now := inBerlin(f)
	f.Fuzz(func(t *testing.T, text string) {
		e, _ := p.parse(fmt.Appendf(nil, "<186>%s", text), "::1", now)
		_, err := json.Marshal(e)
		topic := e.topic()
		if err != nil || message.CheckTopic(topic) != nil || strings.Count(topic, "/") != 2 || !strings.HasSuffix(topic, "/crit") {
			t.Fatalf("%q gives topic %q, %v", text, topic, err)
		}
	})
}

// BenchmarkLines measures all the work for a line on one core: parsing, its topic and its JSON.
func BenchmarkLines(b *testing.B) {
	p, now := inBerlin(b)
	var lines [][]byte
	for _, c := range vendorLines {
		lines = append(lines, []byte(c[0]))
	}
	for i := 0; b.Loop(); i++ {
		e, _ := p.parse(lines[i%len(lines)], "192.0.2.7", now)
		if _, err := json.Marshal(e); err != nil || e.topic() == "" {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "lines/s")
}

func TestATimeWithNoYearIsNotFarAheadAndAnUnsynchronisedClockShows(t *testing.T) {
	now := time.Date(2026, 12, 31, 12, 0, 0, 0, time.UTC)
	for line, want := range map[string]string{
		"<189>45: sw1: *Mar  1 18:46:11.123: %LINEPROTO-5-UPDOWN: x": "2026-03-01 true",
		"<189>.Dec 31 11:00:00: %LINEPROTO-5-UPDOWN: x":              "2026-12-31 true",
		"<189>Jan  1 01:00:00 sw1 a: x":                              "2027-01-01 false",
		"<189>Jan  9 01:00:00 sw1 a: x":                              "2026-01-09 false",
		"<189>Mar  1 2027 01:00:00 sw1 a: x":                         "2027-03-01 false",
	} {
		e, _ := parser{zone: time.UTC}.parse([]byte(line), "::1", now)
		if got := fmt.Sprint(e.Time.Format(time.DateOnly), " ", e.Unsynchronised); got != want {
			t.Errorf("%q gave %s, want %s", line, got, want)
		}
	}
}
