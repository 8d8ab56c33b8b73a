package main

import (
	"cmp"
	"context"
	cryptotls "crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/gateway/admin"
	"sluice/gateway/conf"
	protocol "sluice/gateway/fleet"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
	"sluice/internal/link"
	"sluice/tests/harness"
	"sluice/tls"
)

var rollout = scenario{"rollout", "`sluice fleet apply` gives 1,000 simulated sites of one hub a config with a 100 kB file, with the default waves and soak. " +
	"Each site has joined by a token and has its own link, with a `timeout` of 5m. It fetches the config, reports and soaks as a real one does, but opens no listener and writes no disk.", runRollout}

var managedIdle = scenario{"managed", "What an idle link costs when its site is managed and runs a config from the hub, beside one that is not. " +
	"It is counted as for an idle link.", runManagedIdle}

// fleetHub returns a hub, not yet started, that sites join at an address.
func (b *bench) fleetHub(listen, address string) *harness.Sluice {
	files := b.newCA()("hub", "127.0.0.1", farHost)
	_, key := tls.Files(filepath.Dir(string(files.CA)), "ca")
	return harness.NewSluice(b, fmt.Sprintf(`
site: hub
fleet: {ca_key: %q, addresses: [%q]}
ingress: {sites: {type: link, listen: %q, %s}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]`, key, address, listen, tlsKey(files)))
}

// fleetConfig writes a config for sites, with a schema of about this size.
func (b *bench) fleetConfig(size int) string {
	dir := b.TempDir()
	var names []string
	for i := range size / 12 {
		names = append(names, fmt.Sprintf(`"%x"`, uint32(i)*2654435761)) //nolint:gosec // it is meant to wrap
	}
	b.must(os.WriteFile(filepath.Join(dir, "schema.json"), []byte(`{"enum": [`+strings.Join(names, ", ")+`]}`), 0o600))
	b.must(os.WriteFile(filepath.Join(dir, "site.yaml"), []byte(`
ingress: {devices: {type: mqtt, listen: "127.0.0.1:0"}}
routes: [{name: up, match: "#", rules: [{validate: schema.json}], to: [{egress: central}]}]`), 0o600))
	return filepath.Join(dir, "site.yaml")
}

func runRollout(b *bench) []row {
	b.runs = 1
	addr, ctx := harness.Addr(b), b.context()
	hub := b.fleetHub(addr, addr)
	hub.Start()
	cfg, err := conf.Load(hub.File)
	b.must(err)
	client, err := cfg.AdminClient("")
	b.must(err)

	began := time.Now()
	var joining errgroup.Group
	joining.SetLimit(16)
	for i := range simulatedSites {
		joining.Go(func() error { return joinSimulated(ctx, client, fmt.Sprint("site-", i)) })
	}
	b.must(joining.Wait())
	joined := time.Since(began)

	began = time.Now()
	hub.Run("fleet", "apply", b.fleetConfig(100_000), "--sites", "*")
	took := time.Since(began)
	if running := hub.Status("fleet.rollout.running").Int(); running != simulatedSites {
		b.Fatalf("only %d sites run the config", running)
	}
	return []row{
		{what: "Seconds until all run the config", ours: took.Seconds(), target: atMost(60)},
		{what: "Seconds to invite, join and link them all", ours: joined.Seconds()},
		{what: "The hub's memory, MiB", ours: b.residentKiB(hub.Process) / 1024},
	}
}

// joinSimulated returns once the site has reported. It takes configs until ctx ends.
func joinSimulated(ctx context.Context, hub *admin.Client, name string) error {
	text, err := hub.Invite(ctx, name, control.Invitation{})
	if err != nil {
		return err
	}
	token, err := protocol.ParseToken(text)
	if err != nil {
		return err
	}
	identity, err := token.Redeem(ctx)
	if err != nil {
		return err
	}
	pair, err := cryptotls.X509KeyPair(identity.Cert, identity.Key)
	if err != nil {
		return err
	}
	secure := &cryptotls.Config{Certificates: []cryptotls.Certificate{pair}, RootCAs: x509.NewCertPool(), MinVersion: cryptotls.VersionTLS13}
	secure.RootCAs.AppendCertsFromPEM(identity.CA)
	// A simulated site does not dial again, so its link must outlast a stall of this one process.
	dialer := link.Dialer{
		Hello: link.Hello{Site: name, Egress: protocol.Link, Run: 1, TimeoutMS: 300_000}, TLS: secure,
		Handlers: link.Handlers{protocol.RequestCheck: link.Answer(checkSimulated)},
	}
	conn, err := dialer.Dial(ctx, token.Hubs[0])
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close(errors.New("the run is over")) })
	report := func(m status.Managed) error {
		_, err := link.Call[json.RawMessage](ctx, conn, protocol.RequestReport, status.Report{Version: "simulated", Managed: m})
		return err
	}
	go func() {
		target, err := link.Call[protocol.Target](ctx, conn, protocol.RequestTarget, protocol.Held{})
		err = cmp.Or(err, report(status.Managed{Trial: &status.Trial{Rollout: target.Rollout, Number: target.Number}}))
		time.Sleep(target.Soak)
		if err == nil {
			_ = report(status.Managed{Config: protocol.Short(target.Config), Rollout: target.Rollout, Number: target.Number}) // The count finds a failure.
		}
	}()
	return report(status.Managed{})
}

func checkSimulated(ctx context.Context, conn *link.Conn, target protocol.Target) (protocol.Verdict, error) {
	packed, err := protocol.Fetch(ctx, conn, target.Config)
	if err == nil {
		_, err = protocol.Unpack(packed)
	}
	return protocol.Verdict{}, err
}

func runManagedIdle(b *bench) (rows []row) {
	b.runs = 1
	plain := tryIdleLine(b, b.plainLink)
	for i, f := range tryIdleLine(b, b.managedLink) {
		what := strings.ToUpper(idleTransports[i]) + ": kB a day"
		rows = append(rows, row{what, f[written], "not managed", plain[i][written], atMostTimes(1.2)})
	}
	return rows
}

func (b *bench) managedLink(listen, dial, transport string) {
	hub, edge := b.fleetHub(listen, dial), harness.NewSluice(b, "")
	hub.Start()
	edge.Join(hub.Run("fleet", "invite", "plant"), func(own string) string {
		return strings.Replace(own, "type: link", "type: link\n    transport: "+transport, 1)
	})
	edge.Start()
	hub.WaitStatus("fleet.sites.plant.state", "online")
	hub.Run("fleet", "apply", b.fleetConfig(100), "--sites", "plant", "--soak", "100ms")
}
