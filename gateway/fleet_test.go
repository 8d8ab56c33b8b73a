package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/buffer/simdisk"
	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A testFleet is one hub with no Kafka, which signs with an intermediate CA.
type testFleet struct {
	t       *testing.T
	ca      *tlstest.CA
	address string
	config  *conf.Config
	hub     *Gateway
}

func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().String()
}

func newTestFleet(t *testing.T) *testFleet {
	f := &testFleet{t: t, ca: tlstest.New(t), address: freeAddress(t)}
	cert := f.ca.Issue("hub")
	root, err := tls.LoadAuthority(tls.Files(f.ca.Dir, "ca"))
	must(t, err)
	intermediate, err := root.Delegate("fleet", root.Expires())
	must(t, err)
	signer, key := tls.Files(f.ca.Dir, "fleet")
	must(t, intermediate.Write(signer, key))
	f.config = parse(t, t.TempDir(), fmt.Sprintf(`
site: hub
fleet: {ca_cert: %q, ca_key: %q, addresses: [%q]}
ingress:
  sites: {type: link, listen: %[3]q, transport: tcp, tls: {cert: %q, key: %q, ca: %q}}
  orders: {type: http, listen: "127.0.0.1:0"}
egress: {archive: {type: log}}
routes:
  - {name: up, from: [sites], match: "#", to: [{egress: archive}]}
  - {name: down, from: [orders], match: "cmd/{target}", to: [{egress: sites, site: "{target}"}]}
`, signer, key, f.address, cert.Cert, cert.Key, cert.CA))
	f.hub = start(t, f.config)
	return f
}

func (f *testFleet) client() *admin.Client {
	client, err := f.config.AdminClient("")
	must(f.t, err)
	return client
}

func (f *testFleet) invite(site string, asked control.Invitation) *fleet.Token {
	text, err := f.client().Invite(f.t.Context(), site, asked)
	must(f.t, err)
	token, err := fleet.ParseToken(text)
	must(f.t, err)
	return token
}

// enrol returns the own file of a site that has joined. more is added to its key `fleet`.
func (f *testFleet) enrol(site, more string) *conf.Config {
	identity, err := f.invite(site, control.Invitation{}).Redeem(f.t.Context())
	must(f.t, err)
	dir := f.t.TempDir()
	for name, text := range map[string][]byte{"key.pem": identity.Key, "cert.pem": identity.Cert, "ca.pem": identity.CA} {
		must(f.t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	return parse(f.t, dir, fmt.Sprintf(`
site: %s
buffer: {max_size: 16MiB}
fleet: {managed: true, %s}
egress: {central: {type: link, address: %q, transport: tcp, tls: {cert: cert.pem, key: key.pem, ca: ca.pem}}}`, site, more, f.address))
}

func (f *testFleet) join(site, more string) *Gateway {
	g := start(f.t, f.enrol(site, more))
	f.await(site, "to be online", func(s status.FleetSite) bool { return s.State == status.SiteOnline })
	return g
}

func (f *testFleet) await(site, what string, holds func(status.FleetSite) bool) {
	f.t.Helper()
	until(f.t, site+" "+what, func() bool { return holds(f.hub.Status().Fleet.Sites[site]) })
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// order returns one for a config, and for files given as a name and a text each.
func order(t *testing.T, sites, text string, files ...string) control.Order {
	bundle := fleet.Bundle{Name: "site.yaml", Files: map[string][]byte{"site.yaml": []byte(text)}}
	for pair := range slices.Chunk(files, 2) {
		bundle.Files[pair[0]] = []byte(pair[1])
	}
	packed, err := bundle.Pack()
	must(t, err)
	return control.Order{Config: packed, Sites: sites, Soak: 50 * time.Millisecond}
}

// roll waits until an order's rollout is over.
func (f *testFleet) roll(o control.Order) (r status.Rollout) {
	f.t.Helper()
	outcome, err := f.client().Roll(f.t.Context(), o)
	if err != nil || outcome.Rollout == nil {
		f.t.Fatalf("no rollout began: %+v, %v", outcome, err)
	}
	until(f.t, "the rollout to end", func() bool {
		r = f.hub.Fleet().History(outcome.Rollout.ID, 1)[0]
		return r.State != status.RolloutRunning
	})
	return r
}

func routeTo(name string) string {
	return fmt.Sprintf("ingress: {web: {type: http, listen: '127.0.0.1:0'}}\nroutes: [{name: %q, match: '#', to: [{egress: central}]}]", name)
}

func routesOf(g *Gateway) (names string) {
	for _, r := range g.Config().Routes {
		names += r.Name
	}
	return names
}

func submit(t *testing.T, g *Gateway, ingress, topic, payload string) {
	t.Helper()
	reply, err := http.Post("http://"+g.Addr(ingress)+"/v1/publish/"+topic, "text/plain", strings.NewReader(payload))
	must(t, err)
	reply.Body.Close()
	if reply.StatusCode >= 300 {
		t.Fatalf("publishing gave %s", reply.Status)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestABadTokenIsRefusedWithItsCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	f, other := newTestFleet(t), newTestFleet(t)
	refused := func(token fleet.Token, cause string) {
		t.Helper()
		_, err := token.Redeem(t.Context())
		wantError(t, err, cause)
	}
	good, spare := *f.invite("a", control.Invitation{}), *f.invite("a", control.Invitation{})
	refused(fleet.Token{Site: "b", Hubs: good.Hubs, CA: good.CA, Secret: good.Secret}, `the token is for site a, and the request is for the name "b"`)
	refused(fleet.Token{Site: "a", Hubs: good.Hubs, CA: good.CA, Secret: []byte("a guess")}, "not one that these hubs have issued")
	refused(fleet.Token{Site: "a", Hubs: []string{other.address}, CA: good.CA, Secret: good.Secret}, "not the one that the token pins")
	refused(*f.invite("c", control.Invitation{Validity: time.Nanosecond}), "the token expired")
	if sites := f.hub.Status().Fleet.Sites; len(sites) != 1 || sites["a"].State != status.SiteInvited {
		t.Errorf("the refusals left %+v", sites)
	}

	_, err := good.Redeem(t.Context())
	must(t, err)
	must(t, f.hub.Stop())
	f.hub = start(t, f.config)
	refused(good, "already been used")
	refused(spare, "void")
	_, err = f.client().Invite(t.Context(), "hub", control.Invitation{})
	wantError(t, err, "the name of a hub")
}

func TestJoiningAgainRevokesTheLastMachineAndBringsItsConfig(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	old := f.join("a", "")
	f.roll(order(t, "a", routeTo("${SITE}-up")))
	blank := f.join("a", "")
	until(t, "the blank box to get the config", func() bool { return blank.Status().Managed.Config != "" && routesOf(blank) == "a-up" })
	until(t, "the old one to be refused", func() bool { return strings.Contains(old.Status().Egress["central"].Cause, "another machine joined") })

	must(t, f.client().Forget(t.Context(), "a"))
	until(t, "the link to end", func() bool { return strings.Contains(blank.Status().Egress["central"].Cause, "has been revoked") })
	if s := f.hub.Status(); len(s.Fleet.Sites)+len(s.Ingress["sites"].Sites)+len(s.Attention) > 1 || len(s.Fleet.Sites) > 0 { // but for the refusals
		t.Errorf("a forgotten site is still listed: %+v %+v", s.Fleet, s.Attention)
	}
	f.join("a", "")
	if site := f.hub.Status().Fleet.Sites["a"]; site.Pending != 0 || site.Config != "" {
		t.Errorf("a forgotten name kept its config: %+v", site)
	}
}

func TestAMistypedNameMakesNoSite(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	f.join("plant-1", "")
	hub, ctx := f.client(), t.Context()
	_, rollErr := hub.Roll(ctx, order(t, "plant-1,plnat-1", routeTo("up")))
	_, statusErr := hub.At("plnat-1").Status(ctx)
	for _, err := range []error{rollErr, statusErr, hub.Revoke(ctx, "plnat-1"), hub.Forget(ctx, "plnat-1"), hub.SetTraits(ctx, "plnat-1", control.Traits{})} {
		wantError(t, err, `did you mean "plant-1"`)
	}
	submit(t, f.hub, "orders", "cmd/plnat-1", "open")
	until(t, "the command to be queued", func() bool { return f.hub.Status().Fleet.Strays["plnat-1"] == 1 })
	if s := f.hub.Status(); len(s.Fleet.Sites) != 1 || len(s.Ingress["sites"].Sites) != 1 || s.Fleet.Rollout != nil {
		t.Errorf("the hub has %+v and %+v", s.Fleet, s.Ingress["sites"].Sites)
	}
}

func TestASiteThatIsNotManagedObeysNoHubButCanBeRevoked(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	cert := f.ca.IssueFor("own", nil, time.Now().Add(time.Hour))
	site := start(t, parse(t, t.TempDir(), fmt.Sprintf("site: own\negress: {central: {type: link, address: %q, transport: tcp, tls: {cert: %q, key: %q, ca: %q}}}",
		f.address, cert.Cert, cert.Key, cert.CA)))
	f.await("own", "to be listed", func(s status.FleetSite) bool { return s.State == status.SiteOnline && !s.IsManaged })
	wantError(t, f.client().At("own").Pause(t.Context(), "central", true), "not managed")
	_, err := f.client().Roll(t.Context(), order(t, "own", routeTo("up")))
	wantError(t, err, "not managed")
	must(t, f.client().Revoke(t.Context(), "own"))
	until(t, "the link to end", func() bool { return strings.Contains(site.Status().Egress["central"].Cause, "has been revoked") })
}

func TestAConfigFromAHubStaysInItsBounds(t *testing.T) {
	t.Setenv("FLEET_OFFERED", "offered")
	t.Setenv("FLEET_PRIVATE", "private")
	f := newTestFleet(t)
	site := f.join("a", "offer: [FLEET_OFFERED]")
	outside := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(outside, []byte("{}"), 0o600))
	validating := "routes: [{name: up, match: '#', rules: [{validate: %q}], to: [{egress: central}]}]"
	for text, cause := range map[string]string{
		"site: b":                          "site: unknown key",
		"data: /elsewhere":                 "data: unknown key",
		"admin: {listen: ':1'}":            "admin: unknown key",
		"fleet: {offer: [FLEET_PRIVATE]}":  "fleet: unknown key",
		"egress: {central: {type: log}}":   "a hub cannot replace",
		routeTo("${FLEET_PRIVATE}"):        "FLEET_PRIVATE has no value for this site",
		fmt.Sprintf(validating, outside):   "outside the config's folder",
		fmt.Sprintf(validating, "../../x"): "outside the config's folder",
		"egress: {k: {type: kafka, brokers: ['127.0.0.1:1'], sasl: {mechanism: gssapi, username: u, password: p}}}": "does not read the site's /etc/krb5.conf",
		"routes: [{name: up, match: '#', to: [{egress: centrl}]}]":                                                  `site.yaml:1:47: routes[0].to[0].egress`,
		fmt.Sprintf("egress: {hook: {type: http, url: {file: %q}}}", outside):                                       "outside the config's folder",
	} {
		outcome, err := f.client().Roll(t.Context(), order(t, "a", text))
		if err != nil || outcome.Rollout != nil || !strings.Contains(outcome.Verdicts["a"].Refusal, cause) {
			t.Errorf("%s gave %+v, %v; want %q", text, outcome, err, cause)
		}
	}

	referring, err := f.client().Roll(t.Context(), order(t, "a", fmt.Sprintf(validating, "v.json"), "v.json", fmt.Sprintf(`{"$ref": %q}`, outside)))
	if err != nil || !strings.Contains(referring.Verdicts["a"].Refusal, "outside the config's folder") {
		t.Errorf("a schema that refers to a file outside gave %+v, %v", referring, err)
	}

	must(t, f.client().SetTraits(t.Context(), "a", control.Traits{Variables: map[string]*string{"FLEET_OFFERED": new("hub"), "OWN": new("own")}}))
	asked := order(t, "a", routeTo("${FLEET_OFFERED}-${OWN}-${FLEET_PRIVATE:-none}"))
	asked.DryRun = true
	outcome, err := f.client().Roll(t.Context(), asked)
	must(t, err)
	if want := []string{`ingress "web" added`, `route "offered-own-none" added`}; !slices.Equal(outcome.Verdicts["a"].Changes, want) {
		t.Errorf("a dry run said %+v", outcome)
	}
	if f.hub.Status().Fleet.Rollout != nil || routesOf(site) != "" {
		t.Error("a refusal or a dry run has changed something")
	}
}

func TestAHubCannotOpenASitesOwnFleetToAnotherCA(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	dir := t.TempDir()
	other := tlstest.New(t).Issue("other")
	for name, file := range map[string]config.Path{"cert": other.Cert, "key": other.Key, "ca": other.CA} {
		must(t, os.Link(string(file), filepath.Join(dir, name)))
	}
	sent := fleet.Overlay{Name: "site.yaml", Dir: dir, Text: []byte("ingress: {side: {type: link, listen: '127.0.0.1:0', tls: {cert: cert, key: key, ca: ca}}}")}
	_, err := f.config.With(sent)
	wantError(t, err, "only its own file can have an ingress of type link")
	_, err = f.enrol("a", "").With(sent)
	must(t, err)
}

// dial links as a site that sends what the test likes.
func (f *testFleet) dial(site string, files *tls.Config) *link.Conn {
	secure, err := files.Client()
	must(f.t, err)
	dialer := link.Dialer{Hello: link.Hello{Site: site, Egress: fleet.Link, Run: 1, TimeoutMS: 25_000}, TLS: secure, Transport: link.TCP}
	conn, err := dialer.Dial(f.t.Context(), f.address)
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close(context.Canceled) })
	return conn
}

func TestASiteGetsNoMoreOfItsHubThanItsDue(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	f.join("a", "")
	sent := order(t, "a", routeTo("up"))
	f.roll(sent)
	joined := f.dial("b", f.enrol("b", "").Egress[fleet.Link].Settings.Network().TLS)
	issued := f.dial("c", f.ca.IssueFor("c", nil, time.Now().Add(time.Hour)))

	_, err := fleet.Fetch(t.Context(), joined, fleet.Digest(sent.Config))
	wantError(t, err, "not for this site")
	_, err = issued.Request(t.Context(), fleet.RequestRenew, nil)
	wantError(t, err, "has joined with a token")
	text, err := joined.Request(t.Context(), fleet.RequestRenew, nil)
	must(t, err)
	renewed, err := tls.Decode(text)
	if err != nil || renewed[0].Subject.CommonName != "b" || !tls.Renewable(renewed[0]) {
		t.Errorf("a renewal gave %s, %v", text, err)
	}

	long := strings.Repeat("x", 2000)
	findings := append(slices.Repeat([]status.Finding{{Level: status.Warning, What: long}}, 20), status.Finding{Level: "odd"}, status.Finding{Level: status.Fault})
	_, err = link.Call[struct{}](t.Context(), joined, fleet.RequestReport, status.Report{Version: long, Findings: findings})
	must(t, err)
	got := f.hub.Status().Fleet.Sites["b"]
	if len(got.Version) != 64 || len(got.Findings) != 12 || got.Findings[0].Level != status.Fault || len(got.Findings[11].What) != 500 {
		t.Errorf("the hub lists %+v", got)
	}
}

func TestARolloutStopsAtTheFirstWaveWithANewFault(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	a, b, c := f.join("a", ""), f.join("b", ""), f.join("c", "")
	away := f.enrol("d", "")
	f.roll(order(t, "*", routeTo("first")))
	broker := start(t, parse(t, t.TempDir(), "ingress: {in: {type: mqtt, listen: '127.0.0.1:0'}}")).Addr("in")
	for site, address := range map[string]string{"a": broker, "b": freeAddress(t), "c": broker, "d": broker} {
		must(t, f.client().SetTraits(t.Context(), site, control.Traits{Variables: map[string]*string{"BROKER": &address}}))
	}
	second := order(t, "*", routeTo("second")+"\negress: {out: {type: mqtt, address: '${BROKER}'}}")
	second.Waves = "1,2"
	r := f.roll(second)
	if r.State != status.RolloutStopped || r.Wave != 2 || !strings.Contains(r.Cause, "site b: under the new config, egress out is not delivering") {
		t.Errorf("the rollout ended as %+v", r)
	}
	d := start(t, away)
	f.await("d", "to catch up", func(s status.FleetSite) bool { return s.Number == 1 && s.Pending == 0 })
	routes := func() string { return fmt.Sprint(routesOf(a), " ", routesOf(b), " ", routesOf(c), " ", routesOf(d)) }
	if got := routes(); got != "second first first first" {
		t.Errorf("the sites run %s", got)
	}
	f.await("b", "to tell why", func(s status.FleetSite) bool { return len(s.Findings) == 1 && s.Findings[0].Part == "managed" })

	f.roll(control.Order{Soak: second.Soak})
	f.await("b", "to be well", func(s status.FleetSite) bool { return len(s.Findings) == 0 })
	if got := routes(); got != "first first first first" {
		t.Errorf("after a rollback the sites run %s", got)
	}
	f.roll(control.Order{To: 2, Sites: "c", Soak: second.Soak})
	if got := routes(); got != "first first second first" {
		t.Errorf("after a return to rollout 2 the sites run %s", got)
	}
}

func TestASiteStartsOnItsLastGoodConfigWithNoHub(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	own, web := f.enrol("a", ""), freeAddress(t)
	site := start(t, own)
	f.await("a", "to be online", func(s status.FleetSite) bool { return s.State == status.SiteOnline })
	f.roll(order(t, "a", fmt.Sprintf(`
ingress: {web: {type: http, listen: %q}}
routes: [{name: up, match: "#", rules: [{validate: schemas/v.json}], to: [{egress: central}]}]`, web), "schemas/v.json", `{"required": ["v"]}`))

	submit(t, site, "web", "t", `{"w": 1}`)
	f.await("a", "to report a dead letter", func(s status.FleetSite) bool {
		return s.Dead == 1 && strings.Contains(fmt.Sprint(s.Findings), "`sluice dead list central --site a`")
	})
	there, err := f.client().At("a").Status(t.Context())
	if err != nil || there.Site != "a" || there.Egress["central"].Dead != 1 || !strings.Contains(fmt.Sprint(there.Attention), "--site a`") {
		t.Errorf("through the hub, the site's status is %+v, %v", there, err)
	}
	must(t, site.Stop())
	f.await("a", "to be offline, with the age of its figures", func(s status.FleetSite) bool {
		return s.State == status.SiteOffline && s.Dead == 1 && !s.AsOf.IsZero()
	})
	must(t, f.hub.Stop())

	t.Log("its files are written again, and a port in use keeps the config back only while it lasts")
	must(t, os.RemoveAll(string(fleet.FolderIn(string(own.Data)))))
	taken, err := net.Listen("tcp", web)
	must(t, err)
	site = start(t, own)
	if unusable := site.Status().Managed.Unusable; !strings.Contains(unusable, "already in use") {
		t.Errorf("the site says %q", unusable)
	}
	taken.Close()
	until(t, "the config to start", func() bool { return site.Status().Managed.Unusable == "" })
	submit(t, site, "web", "t", `{"w": 2}`)
	f.hub = start(t, f.config)
	until(t, "the schema to be applied", func() bool { return site.Status().Egress["central"].Dead == 2 })
}

func TestAHubsUserHasOnlyTheirRoleAtASite(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	site := f.join("a", "")
	viewer := admin.NewClient(f.hub.AdminAddr(), "", nil).At("a")
	_, err := viewer.Status(t.Context())
	must(t, err)
	wantError(t, viewer.Pause(t.Context(), "central", true), "role operator")
	for _, r := range []fleet.APIRequest{
		{Method: "POST", URI: "/api/v1/egress/central/pause", Role: "viewer"}, // as from a hub that does not know the route
		{Method: "POST", URI: "/api/v1/tickets", Role: "admin"},
		{Method: "GET", URI: "/api/v1/fleet", Role: "admin"},
	} {
		if reply, err := f.hub.Fleet().API(t.Context(), "a", r); err != nil || reply.Status != http.StatusForbidden {
			t.Errorf("%+v gave %+v, %v", r, reply, err)
		}
	}

	t.Log("a link that is paused still comes back, so that the hub can resume it")
	must(t, f.client().At("a").Pause(t.Context(), "central", true))
	must(t, f.hub.Stop())
	f.hub = start(t, f.config)
	until(t, "the resumption", func() bool { return f.client().At("a").Pause(t.Context(), "central", false) == nil })
	if site.Status().Egress["central"].Paused {
		t.Error("the egress is still paused")
	}
}

// The power goes at the first operation on the disk after a rollout begins, then at the second, and
// so on until one gets through. The files of the config are lost each time as well.
func TestAPowerCutAtEachStepOfApplyingLeavesAWholeConfig(t *testing.T) {
	t.Parallel()
	f := newTestFleet(t)
	own, disk := f.enrol("a", ""), simdisk.New(1)
	boot := func() *Gateway {
		must(t, os.RemoveAll(string(fleet.FolderIn(string(own.Data)))))
		g, err := Start(Options{Config: own, FS: disk.Mount()})
		must(t, err)
		return g
	}
	version := func(n int) control.Order {
		return order(t, "a", fmt.Sprintf(`
ingress: {web: {type: http, listen: "127.0.0.1:0"}}
routes: [{name: v%d, match: "#", rules: [{validate: schema.json}], to: [{egress: central}]}]`, n), "schema.json", fmt.Sprintf(`{"title": "v%d"}`, n))
	}
	site := boot()
	defer func() { _ = site.Stop() }()
	f.await("a", "to be online", func(s status.FleetSite) bool { return s.State == status.SiteOnline })
	f.roll(version(0))

	kept := map[bool]int{}
	step := 1
	for survived := false; !survived; step++ {
		submit(t, site, "web", "t", "{}")
		var operations atomic.Int64
		cut, cutNow := context.WithCancel(t.Context())
		disk.Inject(func(_, _ string) simdisk.Fault {
			if operations.Add(1) != int64(step) {
				return simdisk.None
			}
			cutNow()
			return simdisk.PowerCut
		})
		outcome, err := f.client().Roll(t.Context(), version(step))
		must(t, err)
		applied := func() bool { return site.Status().Managed.Number == outcome.Rollout.Number }
		until(t, "the cut", func() bool { return cut.Err() != nil || applied() })
		disk.Inject(nil)
		survived = cut.Err() == nil
		cutNow()
		disk.PowerCut()
		_ = site.Stop() // Its disk has failed.

		site = boot()
		overlay := site.Config().Overlay()
		schema, _ := os.ReadFile(filepath.Join(overlay.Dir, "schema.json"))
		booted := routesOf(site)
		isNew := booted == fmt.Sprint("v", step)
		if !isNew && (survived || booted != fmt.Sprint("v", step-1)) || site.Status().Managed.Unusable != "" {
			t.Fatalf("after a cut at operation %d, the site starts on %q: %+v", step, booted, site.Status().Managed)
		}
		if !strings.Contains(string(schema), `"`+booted+`"`) && site.Status().Managed.Trial == nil && !applied() {
			t.Fatalf("after a cut at operation %d, config %s has the file %s", step, booted, schema)
		}
		kept[isNew]++
		until(t, "the rollout to be finished", applied)
	}
	until(t, "every message", func() bool { return site.Status().Egress["central"].Backlog == 0 })
	if got := f.hub.Status().Ingress["sites"].Accepted; got != uint64(step-1) || kept[false] < 3 {
		t.Errorf("the hub has %d of %d messages, and %d cuts left the old config", got, step-1, kept[false])
	}
	t.Logf("%d cuts left the old config, and %d the new", kept[false], kept[true])
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
