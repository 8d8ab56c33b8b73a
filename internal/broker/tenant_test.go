package broker

import (
	"errors"
	"testing"

	"sluice/internal/message"
)

// inTenant is the view of a client that counts toward a tenant, and sees everything.
type inTenant string

func (t inTenant) Tenant() string                         { return string(t) }
func (inTenant) Mount(filter string) string               { return filter }
func (inTenant) Allow(string, bool) error                 { return nil }
func (inTenant) SeesAll(string) bool                      { return true }
func (inTenant) Show(m *message.Message) *message.Message { return m }

func TestATenantsSessionIsStillItsOwnAfterARestart(t *testing.T) {
	run(t, Config{}, func(s *site) {
		quotas := map[string]Quota{"acme": {Sessions: 1}, "globex": {Sessions: 1}}
		of := func(tenant inTenant, name string) Client { return Client{Name: name, Expiry: Forever, View: tenant} }
		s.SetTenants(quotas)
		s.attach(of("acme", "k"), at(1, "tenants/acme/t")).Close()
		for _, payload := range []string{"a", "b"} {
			s.publish(msg("tenants/acme/t", payload, 1))
			s.powerCut()
			s.SetTenants(quotas)
		}
		if _, err := s.Attach(s.t.Context(), of("acme", "second")); !errors.Is(err, ErrLimit) {
			s.t.Fatalf("a session past the tenant's quota gave %v", err)
		}
		s.attach(of("globex", "other"))
		same(s.t, s.attach(of("acme", "k")).drain(), "a", "b")
	})
}
