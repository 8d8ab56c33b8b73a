package ingress_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// tenantsInput lets anyone in as the tenant acme, to write to up/ and its client id.
func tenantsInput(t *testing.T, quotas ingress.TenantConfig) (*buffer.Buffer, *ingress.Input, *ingress.Publisher) {
	b, _ := openGate(t)
	acl := filepath.Join(t.TempDir(), "acl")
	tenants, err := ingress.OpenTenants(ingress.TenantsConfig{"acme": quotas}, b)
	routes := routing.Compile([]routing.Config{{Name: "all", Match: "#", To: []routing.Destination{{Egress: "core"}}}}, nil, []string{"core"}, config.NewFaults())
	input := ingress.NewGate(ingress.Options{Buffer: b, Routes: routes, Tenants: tenants}).Input("devices")
	err = errors.Join(err, os.WriteFile(acl, []byte("pattern write up/%c"), 0o600),
		input.Guard(&ingress.Endpoint{Anonymous: true, Auth: &access.Config{ACL: config.Path(acl), Tenant: "acme"}}))
	principal, loginErr := input.Login(t.Context(), ingress.Credentials{Client: "pump"})
	if err = errors.Join(err, loginErr); err != nil {
		t.Fatal(err)
	}
	return b, input, principal.Publisher()
}

func TestAGuardedInputTakesNothingWithoutAPrincipal(t *testing.T) {
	_, input, _ := tenantsInput(t, ingress.TenantConfig{})
	p, m := input.Publisher("pump"), message.Message{Topic: "up/pump"}
	if add, relay := p.Add(&m), p.Relay(&m, message.Lanes); !errors.Is(add, ingress.ErrForbidden) || !errors.Is(relay, ingress.ErrForbidden) {
		t.Error(add, relay)
	}
}

func TestPermissionsAndTenantsAllocateNothingForAMessage(t *testing.T) {
	_, _, p := tenantsInput(t, ingress.TenantConfig{MessageRate: 10})
	m := message.Message{Topic: "up/pump", Payload: []byte("x")}
	if n := testing.AllocsPerRun(1000, func() {
		if err := p.Add(&m); err != nil || p.Due() && m.Topic != "up/pump" {
			t.Fatal(err, m.Topic)
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestATenantWaitsForItsByteRateAndItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, p := tenantsInput(t, ingress.TenantConfig{ByteRate: 1000, MaxBuffer: 10_000})
		began, m := time.Now(), message.Message{Topic: "up/pump", QoS: 1, Payload: make([]byte, 1000)}
		for range 10 {
			submit(t, p, p.Add(&m))
		}
		if took := time.Since(began).Round(time.Second); took != 8*time.Second {
			t.Errorf("ten seconds' worth took %v", took)
		}
		var taken []message.Message
		time.AfterFunc(time.Hour, func() { taken = take(t, b, message.Normal) })
		submit(t, p, p.Add(&m))
		if synctest.Wait(); time.Since(began) < time.Hour || len(taken) < 10 || taken[0].Topic != "tenants/acme/up/pump" {
			t.Errorf("after %v, %d were taken", time.Since(began), len(taken))
		}
	})
}

func TestAWillWaitsForItsTenantsQuotas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, input, _ := tenantsInput(t, ingress.TenantConfig{ByteRate: 1000, MaxBuffer: 5000})
		began := time.Now()
		time.AfterFunc(time.Hour, func() { take(t, b, message.Normal) })
		for i, want := range []time.Duration{0, 0, time.Second, 2 * time.Second, 3 * time.Second, time.Hour} {
			err := input.PublishWill(t.Context(), &message.Message{Topic: "tenants/acme/up/pump", QoS: 1, Payload: make([]byte, 1000)}, func(*buffer.Batch) {})
			if took := time.Since(began); err != nil || took < want || took > want+2*time.Second {
				t.Errorf("will %d went after %v: %v", i, took, err)
			}
		}
	})
}

func TestANewGuardOrAnOperatorEndsOnlyThoseConcerned(t *testing.T) {
	_, input := openGate(t)
	guard := func(anonymous bool, tokens string) error {
		file := filepath.Join(t.TempDir(), "tokens")
		return errors.Join(os.WriteFile(file, []byte(tokens), 0o600),
			input.Guard(&ingress.Endpoint{Anonymous: anonymous, Auth: &access.Config{Tokens: config.Path(file)}}))
	}
	const ann, bob = "ann:anns-token-of-many-bytes\n", "bob:bobs-token-of-many-bytes\n"
	err, ended := guard(true, ann+bob), map[string]error{}
	for _, line := range []string{ann, bob, ""} {
		user, token, _ := strings.Cut(strings.TrimSpace(line), ":")
		principal, loginErr := input.Login(t.Context(), ingress.Credentials{Token: token})
		if err = errors.Join(err, loginErr); err != nil {
			t.Fatal(err)
		}
		defer principal.Close()
		principal.Watch(func(cause error) { ended[user] = cause })
	}
	if guard(false, "nonsense") == nil || len(input.Clients()) != 3 {
		t.Fatalf("a bad file has ended %v", ended)
	}
	err = guard(false, ann)
	left := input.Clients()
	if err != nil || len(left) != 1 || left[0].User != "ann" || !input.Disconnect(left[0].ID) || input.Disconnect(left[0].ID) {
		t.Fatal(err, left)
	}
	if want := map[string]error{"": ingress.ErrRevoked, "bob": ingress.ErrRevoked, "ann": ingress.ErrDisconnected}; !maps.Equal(ended, want) {
		t.Error(ended)
	}
}

func TestAToleratedSubscriptionIsInItsClientsStory(t *testing.T) {
	b, _ := openGate(t)
	acl, book := filepath.Join(t.TempDir(), "acl"), story.NewBook(1<<20)
	routes := routing.Compile(nil, nil, nil, config.NewFaults())
	input := ingress.NewGate(ingress.Options{Buffer: b, Routes: routes, Stories: book}).Input("devices")
	err := errors.Join(os.WriteFile(acl, []byte("pattern read down/%c"), 0o600),
		input.Guard(&ingress.Endpoint{Anonymous: true, Auth: &access.Config{ACL: config.Path(acl)}}))
	principal, loginErr := input.Login(t.Context(), ingress.Credentials{Client: "pump"})
	if err = errors.Join(err, loginErr); err != nil {
		t.Fatal(err)
	}
	defer principal.Close()
	principal.Tolerate("down/#")
	principal.Tolerate("secrets/#")
	told, _ := book.Read("pump")
	if len(told.Refusals) != 1 || !strings.Contains(told.Refusals[0].Cause, `"secrets/#"; lenient_acl`) {
		t.Errorf("the story has %+v", told.Refusals)
	}
}
