package admin_test

import (
	"strings"
	"testing"
)

func TestProfilesAreServedOnlyOnRequestAndBehindTheGuard(t *testing.T) {
	g := startWithLetters(t)
	const goroutines = "GET /debug/pprof/goroutine?debug=1"
	for _, c := range []struct {
		request, header string
		code            int
		has             string
	}{
		{goroutines, "Accept: */*", 404, "profiles are off"},
		{"PUT /api/v1/pprof", "Sec-Fetch-Site: cross-site", 403, ""},
		{"PUT /api/v1/pprof", "Accept: */*", 200, `{"enabled":true}`},
		{goroutines, "Accept: */*", 200, "sluice/buffer"},
		{goroutines, "Sec-Fetch-Site: none", 200, "sluice/buffer"},
		{goroutines, "Sec-Fetch-Site: cross-site", 403, "another site"},
		{goroutines, "Origin: http://page.example", 403, "another site"},
		{"GET /debug/pprof/cmdline", "Accept: */*", 404, ""},
		{"DELETE /api/v1/pprof", "Accept: */*", 200, `{"enabled":false}`},
		{goroutines, "Accept: */*", 404, "profiles are off"},
	} {
		if code, body := ask(t, g, c.request, c.header, own(g)); code != c.code || !strings.Contains(body, c.has) {
			t.Errorf("%s with %s gave %d %s", c.request, c.header, code, body)
		}
	}
}
