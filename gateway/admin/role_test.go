package admin_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/tidwall/gjson"

	"sluice/gateway"
)

const jwtSecret = "a-secret-of-thirty-two-bytes-or-more"

// startWithRoles gives each user the token "the-token-of-USER".
func startWithRoles(t *testing.T, more string) (g *gateway.Gateway, tokens string, audit func() string) {
	t.Helper()
	tokens = filepath.Join(t.TempDir(), "tokens")
	write(t, tokens, "viewer:the-token-of-viewer\noperator:the-token-of-operator\nadmin:the-token-of-admin\nnobody:the-token-of-nobody\n")
	g, audit = startFromFile(t, fmt.Sprintf(`
admin:
  listen: "127.0.0.1:0"
  tokens: %q
  jwt: {secret: %s, issuer: idp, audience: sluice}
  users: {viewer: viewer, operator: operator, admin: admin}
  groups: {staff: viewer, noc: operator}
  %s`, tokens, jwtSecret, more)+site)
	return g, tokens, audit
}

func signed(t *testing.T, claims jwt.MapClaims, life time.Duration) string {
	t.Helper()
	claims["iss"], claims["aud"], claims["exp"] = "idp", "sluice", time.Now().Add(life).Unix()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(jwtSecret))
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// roleOf finds out by trying what a token may do.
func roleOf(t *testing.T, g *gateway.Gateway, token string) string {
	t.Helper()
	role := "none"
	for _, probe := range [][2]string{{"viewer", "GET /metrics"}, {"operator", "POST /api/v1/egress/archive/resume"}, {"admin", "DELETE /api/v1/pprof"}} {
		switch code, _ := ask(t, g, probe[1], "Authorization: Bearer "+token); code {
		case http.StatusOK:
			role = probe[0]
		case http.StatusUnauthorized:
			return "refused"
		}
	}
	return role
}

func TestEachRouteNeedsTheRoleThatTheManualGivesIt(t *testing.T) {
	g, _, _ := startWithRoles(t, "")
	open, _ := startFromFile(t, withoutToken+site)
	manual, err := os.ReadFile("../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	roles := []string{"nobody", "viewer", "operator", "admin"}
	rows := regexp.MustCompile("(?m)^\\| (`[A-Z]+ /.*?) \\| (.*?) \\|").FindAllStringSubmatch(string(manual), -1)
	if len(rows) < 20 {
		t.Fatalf("found %d routes", len(rows))
	}
	for _, row := range rows {
		needed := slices.Index(roles, row[2])
		if needed < 0 && row[2] != "none" {
			t.Errorf("the manual gives %s no role", row[1])
		}
		for _, route := range regexp.MustCompile(routePattern).FindAllString(row[1], -1) {
			// The query keeps a tap and a drain from starting.
			request := regexp.MustCompile(`/[A-Z]+`).ReplaceAllString(route, "/1") + "?filter=%23/a&timeout=0s"
			for rank, user := range roles {
				code, body := ask(t, g, request, "Authorization: Bearer the-token-of-"+user)
				if code == http.StatusUnauthorized || (code == http.StatusForbidden) != (rank < needed) {
					t.Errorf("%s as %s gave %d %s", route, user, code, body)
				}
			}
			if code, body := ask(t, open, request); (code == http.StatusUnauthorized) != (needed > 1) {
				t.Errorf("%s with no token on loopback gave %d %s", route, code, body)
			}
		}
	}
}

func TestAJWTHasTheGreatestRoleOfItsUserAndGroups(t *testing.T) {
	g, _, audit := startWithRoles(t, "")
	nested, _, _ := startWithRoles(t, "groups_claim: realm_access.roles")
	for _, c := range []struct {
		gateway *gateway.Gateway
		claims  jwt.MapClaims
		life    time.Duration
		want    string
	}{
		{g, jwt.MapClaims{"sub": "a"}, time.Hour, "none"},
		{g, jwt.MapClaims{"sub": "a", "groups": []string{"admin"}}, time.Hour, "none"},
		{g, jwt.MapClaims{"sub": "a", "groups": "staff"}, time.Hour, "viewer"},
		{g, jwt.MapClaims{"sub": "night-shift", "groups": []any{"noc", 7, "staff"}}, time.Hour, "operator"},
		{g, jwt.MapClaims{"sub": "admin", "groups": []string{"staff"}}, time.Hour, "admin"},
		{g, jwt.MapClaims{"sub": "admin"}, -time.Second, "refused"},
		{nested, jwt.MapClaims{"sub": "a", "realm_access": map[string]any{"roles": []string{"noc"}}}, time.Hour, "operator"},
		{nested, jwt.MapClaims{"sub": "a", "groups": []string{"noc"}}, time.Hour, "none"},
	} {
		if got := roleOf(t, c.gateway, signed(t, c.claims, c.life)); got != c.want {
			t.Errorf("%v is %s, not %s", c.claims, got, c.want)
		}
	}
	if log := audit(); !strings.Contains(log, `"user":"night-shift","role":"operator","status":200`) || !strings.Contains(log, "token is expired") {
		t.Errorf("the audit log is:\n%s", log)
	}
}

func TestAnonymousIsAViewerAndARemovedTokenEnds(t *testing.T) {
	g, tokens, _ := startWithRoles(t, "anonymous: true")
	for request, want := range map[string]int{"GET /api/v1/status": 200, "POST /api/v1/egress/archive/pause": 401} {
		if code, body := ask(t, g, request); code != want {
			t.Errorf("%s gave %d %s", request, code, body)
		}
	}
	write(t, tokens, "admin:the-next-token-of-admin\n")
	if next, last, empty := roleOf(t, g, "the-next-token-of-admin"), roleOf(t, g, "the-token-of-admin"), roleOf(t, g, ""); next != "admin" || last != "refused" || empty == "admin" {
		t.Errorf("the new token is %s, the old one %s, and an empty one %s", next, last, empty)
	}
}

func TestATicketHasItsRoleAndEndsWithTheTokenThatAskedForIt(t *testing.T) {
	g, _, _ := startWithRoles(t, "")
	other, _ := startFromFile(t, withoutToken+site)
	issue := func(role, header string) gjson.Result {
		_, body := ask(t, g, "POST /api/v1/tickets?role="+role, header)
		return gjson.Parse(body)
	}
	viewer, admin := issue("viewer", own(g)).Get("token").Str, issue("admin", own(g)).Get("token").Str
	forged := admin[:strings.LastIndex(admin, ".")] + viewer[strings.LastIndex(viewer, "."):]
	got := []string{roleOf(t, g, viewer), roleOf(t, g, admin), roleOf(t, g, forged), roleOf(t, other, admin)}
	if !slices.Equal(got, []string{"viewer", "admin", "refused", "refused"}) {
		t.Errorf("the tickets are %q", got)
	}
	if answer := issue("root", own(g)); answer.Get("status").Int() != http.StatusBadRequest {
		t.Errorf("an unknown role gave %s", answer)
	}
	brief := issue("admin", "Authorization: Bearer "+signed(t, jwt.MapClaims{"sub": "admin"}, time.Hour))
	renewed := issue("admin", "Authorization: Bearer "+brief.Get("token").Str)
	if left := time.Until(renewed.Get("expires").Time()); left <= 0 || left > time.Hour {
		t.Errorf("a ticket from a token of an hour is %s", renewed)
	}
}

func TestTheDataFoldersTokenIsPrivateAndOutlastsARestart(t *testing.T) {
	g, _ := startFromFile(t, withoutToken+site)
	first, file := strings.TrimPrefix(own(g), "Authorization: Bearer "), g.Config().AdminTokenFile()
	restart := func() {
		t.Helper()
		_ = g.Stop()
		next, err := gateway.Start(gateway.Options{Config: g.Config()})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = next.Stop() })
		g = next
	}
	restart()
	if role := roleOf(t, g, first); role != "admin" {
		t.Errorf("after a restart the token is %s", role)
	}
	write(t, file, "")                            // as a power cut can leave it
	if err := os.Chmod(file, 0o644); err != nil { //nolint:gosec // which the gateway must mend
		t.Fatal(err)
	}
	restart()
	if code, _ := ask(t, g, "DELETE /api/v1/pprof", own(g)); code != http.StatusOK || roleOf(t, g, first) != "refused" {
		t.Errorf("the new token gave %d, and the old one is %s", code, roleOf(t, g, first))
	}
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}
