package snmp

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gosnmp/gosnmp"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/config"
	wire "sluice/internal/wire/snmp"
	"sluice/tests/harness"
)

// inform returns a linkDown with more variables.
func inform(more ...wire.Varbind) []byte {
	name := wire.Varbind{OID: trapOID, Type: wire.ObjectIdentifier, Data: standardTraps.Child(3).Bytes()}
	return (&wire.Message{Version: wire.V2c, Community: "c", PDU: wire.PDU{Type: wire.Inform, Varbinds: append([]wire.Varbind{name}, more...)}}).Encode(nil)
}

func userWith(password config.Secret) User {
	return User{Security: wire.Security{AuthPassword: password}}
}

func TestAnInformIsAnsweredOnlyOnceItIsOnDisk(t *testing.T) {
	for fault, answered := range map[simdisk.Fault]bool{simdisk.None: true, simdisk.PowerCut: false} {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		keeper, err := site.Broker.Attach(t.Context(), broker.Client{Name: "noc", Expiry: broker.Forever, Wake: func() {}, Evict: func() {}})
		if err == nil {
			_, err = keeper.Subscribe(t.Context(), broker.Subscription{Filter: "snmp/#", QoS: 1})
		}
		s, listenErr := Listen(Config{Listen: "127.0.0.1:0"}, site.Input)
		if err := errors.Join(err, listenErr); err != nil {
			t.Fatal(err)
		}
		site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
		site.Disk.Inject(func(string, string) simdisk.Fault { return fault })
		conn, err := net.Dial("udp", s.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if _, err := conn.Write(inform()); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, "the inform is read", func() bool { return site.Input.Stats().Accepted == 1 })
		keeper.Close()
		site.Stop() // which sends every answer that is owed
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		if _, err := conn.Read(make([]byte, 512)); (err == nil) != answered {
			t.Errorf("with fault %v, reading the answer gave %v", fault, err)
		}
	}
}

func TestARecordedPacketIsRefusedOutsideItsTimeWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		user := userWith("password")
		s := newServer(Config{Users: map[string]User{"u": user, "v": user, "lax": {Security: user.Security, IgnoreTime: true}}}, "site", builtIn())
		const router = "\x80\x00\x00\x00\x01router"
		for i, step := range []struct {
			wait           time.Duration
			user, engine   string
			boots, seconds uint32
			taken          bool
		}{
			{0, "u", router, 5, 1000, true},
			{0, "u", router, 5, 850, true},
			{0, "u", router, 5, 849, false},
			{0, "u", router, 4, 2000, false},
			{0, "v", router, 9, 0, true},
			{0, "u", s.engine, s.clock.boots, 150, true},
			{0, "u", s.engine, s.clock.boots, 151, false},
			{0, "u", s.engine, s.clock.boots + 1, 0, false},
			{0, "lax", router, 1, 1, true},
			{time.Hour, "u", router, 5, 1000, false},
			{0, "u", s.engine, s.clock.boots, 150, false},
			{0, "u", s.engine, s.clock.boots, 3600, true},
			{0, "u", router, 6, 1, true},
			{0, "lax", router, 1, 1, true},
		} {
			time.Sleep(step.wait)
			usm := &gosnmp.UsmSecurityParameters{
				UserName: step.user, AuthenticationProtocol: gosnmp.SHA, AuthenticationPassphrase: "password", PrivacyProtocol: gosnmp.NoPriv,
				AuthoritativeEngineID: step.engine, AuthoritativeEngineBoots: step.boots, AuthoritativeEngineTime: step.seconds,
			}
			keyErr := usm.InitSecurityKeys()
			packet, err := (&gosnmp.SnmpPacket{
				Version: gosnmp.Version3, MsgFlags: gosnmp.AuthNoPriv, SecurityModel: gosnmp.UserSecurityModel, SecurityParameters: usm, PDUType: gosnmp.InformRequest,
			}).MarshalMsg()
			if err := errors.Join(keyErr, err); err != nil {
				t.Fatal(err)
			}
			e, answer, err := s.read(packet, netip.IPv6Loopback())
			if (e != nil) != step.taken || (answer != nil) != (step.taken || step.engine == s.engine) {
				t.Errorf("step %d gives %v, the answer %x and %v", i, e, answer, err)
			}
		}
	})
}

func TestAUserIsBelievedOnlyWithItsOwnPassword(t *testing.T) {
	s := newServer(Config{Users: map[string]User{"ann": userWith("ann's password"), "bob": userWith("bob's password"), "open": {}}}, "site", builtIn())
	for _, c := range []struct {
		user, password string
		taken          bool
	}{
		{"ann", "ann's password", true},
		{"open", "", true},
		{"ann", "bob's password", false},
		{"ann", "", false},
		{"nobody", "", false},
	} {
		const engine = "\x80\x00\x00\x00\x01router"
		from := userWith(config.Secret(c.password)).User(c.user)
		packet := (&wire.Message{Version: wire.V3, Level: from.Level, User: c.user, Engine: engine, PDU: wire.PDU{Type: wire.Inform}}).Encode(from.Keys(engine))
		if e, _, err := s.read(packet, netip.IPv6Loopback()); (e != nil) != c.taken {
			t.Errorf("%+v gives %v and %v", c, e, err)
		}
	}
}

// FuzzPacket checks that any packet is refused, or gives JSON.
func FuzzPacket(f *testing.F) {
	f.Add(inform())
	s := newServer(Config{Communities: map[string]config.Secret{"switches": "c"}, Users: map[string]User{"u": userWith("password")}}, "site", builtIn())
	f.Fuzz(func(t *testing.T, packet []byte) {
		if e, _, err := s.read(packet, netip.IPv6Loopback()); err == nil && e != nil {
			if _, err := json.Marshal(e); err != nil {
				t.Fatal(err)
			}
		}
	})
}
