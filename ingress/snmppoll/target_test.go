package snmppoll

import (
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/internal/wire/snmp"
	"sluice/internal/wire/snmp/snmptest"
)

var (
	ifEntry = snmp.OID{1, 3, 6, 1, 2, 1, 2, 2, 1}
	sysName = snmp.OID{1, 3, 6, 1, 2, 1, 1, 5, 0}
)

func up(ticks uint32) snmp.Varbind { return snmp.Number(snmp.SysUpTime, snmp.TimeTicks, ticks) }

func inOctets(row, n uint32) snmp.Varbind {
	return snmp.Number(ifEntry.Child(10, row), snmp.Counter32, n)
}

func text(oid snmp.OID, s string) snmp.Varbind {
	return snmp.Varbind{OID: oid, Type: snmp.OctetString, Data: []byte(s)}
}

// A rig is a target and its agent.
type rig struct {
	t       *testing.T
	target  *target
	memory  []byte
	trouble string

	mu        sync.Mutex
	variables []snmp.Varbind
	spoil     func(request, response *snmp.Message)
}

func newRig(t *testing.T, c Config, spoil func(request, response *snmp.Message)) *rig {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	c.Community, c.Timeout = "c", time.Minute
	r := &rig{t: t, target: c.plan().target(socket.LocalAddr().String()), spoil: spoil}
	go snmptest.Serve(socket, func(request *snmp.Message) []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		response := snmptest.Respond(request, r.variables)
		if r.spoil != nil {
			r.spoil(request, response)
		}
		return response.Encode(nil)
	})
	return r
}

// poll gives the agent these variables, and requires these readings.
func (r *rig) poll(want string, variables ...snmp.Varbind) {
	r.t.Helper()
	r.mu.Lock()
	r.variables = variables
	r.mu.Unlock()
	sample := r.target.Poll(r.t.Context(), r.memory)
	var got []string
	for reading := range sample.Readings {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(reading.Name, reading.Value, reading.Quality, reading.Text, reading.Counter)), " "))
	}
	r.memory, r.trouble = sample.Memory, fmt.Sprint(sample.Trouble)
	if strings.Join(got, ", ") != want {
		r.t.Errorf(" got %s\nwant %s", strings.Join(got, ", "), want)
	}
}

func (r *rig) wantTrouble(want string) {
	r.t.Helper()
	if !strings.Contains(r.trouble, want) {
		r.t.Errorf("the trouble is %q, want %q", r.trouble, want)
	}
}

func TestCountersAreMarkedWhereTheyWrapOrAreReset(t *testing.T) {
	r := newRig(t, Config{Tables: []string{"ifTable", "ifInOctets"}, Get: []string{"ifInOctets.1"}}, nil)
	const day = 8_640_000
	r.poll("ifInOctets.1 4294967000 good, ifInOctets.2 900 good", up(math.MaxUint32-5), inOctets(1, 4294967000), inOctets(2, 900))
	r.poll("ifInOctets.1 7 good wrap, ifInOctets.2 901 good", up(20), inOctets(1, 7), inOctets(2, 901)) // the uptime wraps too
	r.poll("ifInOctets.1 8 good, ifInOctets.2 3 good reset", up(2*day), inOctets(1, 8), inOctets(2, 3))
	// After a restart a counter may be higher than it was. One that cannot be read then is marked when it can.
	r.poll("ifInOctets.1 500 good reset, ifInOctets.2 <nil> bad", up(day), inOctets(1, 500), text(ifEntry.Child(10, 2), "x"))
	r.wantTrouble("ifInOctets.2: the MIB makes it a number")
	r.poll("ifInOctets.1 501 good, ifInOctets.2 9 good reset", up(day+1), inOctets(1, 501), inOctets(2, 9))
	r.poll("ifInOctets.1 502 good, ifInOctets.2 <nil> stale", up(day+2), inOctets(1, 502))
	r.wantTrouble("<nil>")
	r.poll("ifInOctets.1 503 good", up(day+3), inOctets(1, 503))
}

func TestARestartIsSeenAlsoIfTheAgentHasBeenUpLongerThanBefore(t *testing.T) {
	now := time.Now()
	last := uptime{ticks: 100, at: now.Add(-time.Hour).UnixMilli()}
	for ticks, want := range map[uint64]bool{100: false, 50_000: true, 360_100: false} {
		if got := (&poll{began: now, uptime: uptime{ticks, now.UnixMilli()}}).restartedSince(last); got != want {
			t.Errorf("an uptime of %d gives %v", ticks, got)
		}
	}
}

func TestAPointThatFailsCostsNoOther(t *testing.T) {
	contact, private := snmp.OID{1, 3, 6, 1, 2, 1, 1, 4, 0}, snmp.OID{1, 3, 9, 1}
	variables := []snmp.Varbind{
		text(contact, "noc"), text(sysName, "sw1"), snmp.Number(ifEntry.Child(8, 1), snmp.Integer, 2), inOctets(1, 5), inOctets(2, 6), text(private, "H[9AB\x00"),
	}
	has := func(m *snmp.Message, oid snmp.OID) bool {
		return slices.ContainsFunc(m.Varbinds, func(v snmp.Varbind) bool { return slices.Equal(v.OID, oid) })
	}
	const gets, rows, last = "sysContact noc good, sysName sw1 good, ", "ifOperStatus.1 2 good down, ifInOctets.1 5 good, ", ", 1.3.9.1 485b39414200 good H[9AB"
	for name, c := range map[string]struct {
		spoil         func(request, response *snmp.Message)
		want, trouble string
	}{
		"an error for one get": {func(request, response *snmp.Message) {
			if has(request, contact) {
				response.ErrorStatus = snmp.GenErr
			}
		}, "sysContact <nil> bad, sysName sw1 good, " + rows + "ifInOctets.2 6 good" + last, "sysContact: the agent answers genErr"},
		"short replies": {func(_, response *snmp.Message) { response.Varbinds = response.Varbinds[:1] }, gets + rows + "ifInOctets.2 6 good" + last, "<nil>"},
		"small packets": {func(_, response *snmp.Message) {
			if len(response.Varbinds) > 1 {
				response.ErrorStatus, response.Varbinds = snmp.TooBig, nil
			}
		}, gets + rows + "ifInOctets.2 6 good" + last, "<nil>"},
		"an error in a walk": {func(_, response *snmp.Message) {
			if has(response, ifEntry.Child(10, 2)) {
				response.ErrorStatus = snmp.GenErr
			}
		}, gets + rows + "ifInOctets.2 <nil> bad" + last, "ifTable: the agent answers genErr"},
		"a walk that goes back": {func(request, response *snmp.Message) {
			if request.Type == snmp.GetBulk {
				response.Varbinds = variables[2:4]
			}
		}, gets + rows + "ifInOctets.2 <nil> bad" + last, "would never end"},
		"an odd value": {func(request, response *snmp.Message) {
			if request.Type == snmp.GetBulk {
				response.Varbinds[2].Data = nil
			}
		}, gets + rows + "ifInOctets.2 <nil> bad" + last, "ifInOctets.2: these 0 bytes are not a valid Counter32"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{Get: []string{"sysContact", "1.3.6.1.2.1.1.5.0", ".1.3.9.1"}, Tables: []string{"IF-MIB::ifTable"}}, nil)
			r.poll(gets+rows+"ifInOctets.2 6 good"+last, variables...)
			r.mu.Lock()
			r.spoil = c.spoil
			r.mu.Unlock()
			r.poll(c.want, variables...)
			r.wantTrouble(c.trouble)
		})
	}
}

func TestANumberWithAnImpliedPointIsGivenInItsUnit(t *testing.T) {
	r := newRig(t, Config{Get: []string{"exTemperature"}, MIBs: []config.Path{"../../internal/mib/testdata"}}, nil)
	r.poll("exTemperature 21.50 good", snmp.Number(snmp.OID{1, 3, 6, 1, 4, 1, 32473, 1, 0}, snmp.Integer, 2150))
}

func TestATableWithNoEndIsCutAtTheLimit(t *testing.T) {
	r := newRig(t, Config{Tables: []string{"1.3.9"}}, func(request, response *snmp.Message) {
		row := append(request.Varbinds[0].OID, 0)[3]
		response.Varbinds = []snmp.Varbind{text(snmp.OID{1, 3, 9, row + 1}, strings.Repeat("x", 8000))}
	})
	sample := r.target.Poll(t.Context(), nil)
	if sample.Size != maxBytes/8016 || !strings.Contains(fmt.Sprint(sample.Trouble), "at most") {
		t.Errorf("got %d values, and %v", sample.Size, sample.Trouble)
	}
}

func TestSettingsThatCouldNotWorkAreNamed(t *testing.T) {
	for want, c := range map[string]Config{
		`did you mean "ifTable"`: {Tables: []string{"iftable"}},
		"list it under tables":   {Get: []string{"ifDescr"}},
		"list it under get":      {Tables: []string{"sysName.0"}},
		"is not an OID":          {Get: []string{"1.3.6.x"}},
		"listed twice":           {Targets: []string{"a", "a:161"}},
		"not a host and a port":  {Targets: []string{"a:161,b:161"}},
		"needs an auth_password": {User: &User{Name: "u", Security: snmp.Security{PrivacyPassword: "password"}}},
	} {
		f := config.NewFaults()
		c.Check(f)
		if got := fmt.Sprint(f.All()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// FuzzMemory checks that any stored bytes can be compared with, and give a memory that can be read.
func FuzzMemory(f *testing.F) {
	plan := (&Config{Tables: []string{"ifTable"}}).plan()
	newPoll := func() *poll { return &poll{points: []point{{Varbind: inOctets(1, 5)}}, walks: []error{errLeftOut}} }
	f.Add(newPoll().compare(plan, memory{}))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if next := decodeMemory(newPoll().compare(plan, decodeMemory(stored))); len(next.points) == 0 {
			t.Errorf("%x is followed by an empty memory", stored)
		}
	})
}
