package conf

import (
	"fmt"
	"strings"
	"testing"

	"sluice/tls/tlstest"
)

func TestAHubsRulesThatRememberAreSaidToBeExactAtTheEdge(t *testing.T) {
	files := tlstest.New(t).Issue("hub")
	for route, want := range map[string]bool{
		"rules: [{sample: {every: 2}}]":                  true,
		"from: [sites], rules: [{sample: {every: 2}}]":   true,
		"from: [devices], rules: [{sample: {every: 2}}]": false,
		"from: [sites]": false,
	} {
		cfg, err := Parse("sluice.yaml", fmt.Appendf(nil, `
ingress:
  devices: {type: mqtt, listen: "127.0.0.1:1883"}
  sites: {type: link, listen: ":7447", tls: {cert: %q, key: %q, ca: %q}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", %s, to: [{egress: archive}]}]`, files.Cert, files.Key, files.CA, route))
		if err != nil || strings.Contains(fmt.Sprint(cfg.Warnings), "exact at the edge") != want {
			t.Errorf("%s: got %v and %v", route, err, cfg.Warnings)
		}
	}
}
