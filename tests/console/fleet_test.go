package console_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

func TestTheSitesPageHasTheWorstFirstAndLeadsToASite(t *testing.T) {
	t.Parallel()
	ca, link := tlstest.New(t), harness.Addr(t)
	hub := harness.StartSluice(t, fmt.Sprintf(`
site: central
fleet: {ca_key: %q, addresses: [%q]}
ingress: {sites: {type: link, listen: %[2]q, tls: %s}}`, filepath.Join(ca.Dir, "ca-key.pem"), link, files(ca.Issue("central"))))
	sites := map[string]*harness.Sluice{}
	for _, name := range []string{"alpha", "bravo", "charlie"} {
		sites[name] = harness.NewSluice(t, "")
		sites[name].Join(hub.Run("fleet", "invite", name, "--label", "crew="+name[:1]), strings.Clone)
		sites[name].Start()
		hub.WaitStatus("fleet.sites."+name+".state", "online")
	}
	sites["bravo"].Stop()
	sites["charlie"].Run("pause", "central")

	b := open(t, hub.ConsoleLink())
	b.visit("Sites")
	b.sees("tbody", "^charlie Online.* Egress central is paused .* bravo Offline for .* 0, .* ago .* alpha Online")
	b.fits()
	b.fill("Search", "crew=c")
	b.sees("tbody", "^charlie")
	b.lacks("tbody", "alpha")

	b.click("charlie")
	b.sees("#site", "^charlie$")
	b.click("Resume central")
	sites["charlie"].WaitStatus("egress.central.connected", true)
	b.click("All sites")
	b.sees("tbody", "^bravo Offline")
}
