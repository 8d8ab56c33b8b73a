package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sluice/internal/access"
	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls"
)

var guarded = scenario{"access", "What TLS and permissions cost, under the load of ingest. " +
	"The devices log in with a password. The ACL has 1,000 rules for their user, and a pattern with the client id that lets each publish. " +
	"The load's own half of TLS shares the cores.", runGuarded}

func runGuarded(b *bench) []row {
	got := b.alternate(b.mqttRate(everything), b.guardedRate(""), b.guardedRate("tenants: {acme: {users: [fleet], message_rate: 100000000}}\n"))
	const plain = "plain ingest"
	return []row{
		{"Acks a second with TLS and an ACL", got[1][rate], plain, got[0][rate], atLeastTimes(0.7)},
		{"CPU a message with TLS and an ACL, µs", got[1][cpu], plain, got[0][cpu], nil},
		{"Acks a second as a tenant with quotas too", got[2][rate], plain, got[0][rate], nil},
	}
}

func (b *bench) guardedRate(tenants string) func() figures {
	return func() figures {
		dir, addr, server := b.TempDir(), harness.Addr(b), b.newCA()("gateway", "127.0.0.1")
		passwd, acl := filepath.Join(dir, "passwd"), filepath.Join(dir, "acl")
		login := load.Login{User: "fleet", Password: "benchmark"}
		hash, err := access.HashPassword(login.Password, 101)
		b.must(err)
		b.must(access.SetEntry(passwd, login.User, hash))
		var rules strings.Builder
		rules.WriteString("pattern write telemetry/%c/#\nuser fleet\n")
		for i := range 1000 {
			fmt.Fprintf(&rules, "topic telemetry/other-%d/#\n", i)
		}
		b.must(os.WriteFile(acl, []byte(rules.String()), 0o600))
		login.TLS, err = (&tls.Config{CA: server.CA, ServerName: "127.0.0.1"}).Client()
		b.must(err)

		s := harness.StartSluice(b, tenants+fmt.Sprintf(`
ingress: {in: {type: mqtt, listen: %q, tls: {cert: %q, key: %q}, auth: {passwords: %q, acl: %q}}}
egress: {core: {type: kafka, brokers: [%q]}}
routes: [{name: all, match: "#", to: [{egress: core, topic: telemetry}]}]`, addr, server.Cert, server.Key, passwd, acl, harness.Addr(b)))
		return b.watch(s.Process, load.Fleet{Addr: addr, Login: login, Devices: devices, InFlight: inFlight, Size: payloadSize}.Start(b.context()).Acked)
	}
}
