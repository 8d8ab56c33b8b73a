package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"sluice/internal/access"
	"sluice/internal/config"
)

// A guard stands before all that tells of the gateway or changes it.
type guard struct {
	cfg      Config
	own      config.Secret // the data folder's token
	realm    *access.Realm
	audit    *slog.Logger
	origins  *http.CrossOriginProtection
	refusals *rate.Limiter // so that strangers cannot fill the audit log
}

func newGuard(cfg Config, own config.Secret, log, audit *slog.Logger) (*guard, error) {
	realm, err := access.Open(access.Options{Config: cfg.logins(), GroupsClaim: cmp.Or(cfg.GroupsClaim, "groups"), Log: log})
	if err != nil {
		return nil, err
	}
	return &guard{cfg, own, realm, audit, http.NewCrossOriginProtection(), rate.NewLimiter(rate.Every(time.Second), 20)}, nil
}

// A denial is why a request may not pass.
type denial struct {
	code   int
	why    string // for the caller
	detail string // for the audit log alone
}

const howToSignIn = "`sluice console` prints a link that signs in. Commands read the token in the data folder, " +
	"so run them as the gateway's user and with its config, or set SLUICE_ADMIN_TOKEN. Other clients send Authorization: Bearer TOKEN"

// authorize returns who has made a request, and a denial unless they have the role.
func (g *guard) authorize(r *http.Request, needed Role) (Caller, *denial) {
	if strings.HasPrefix(r.URL.Path, profilesPath) { // a GET, but not a harmless one
		r = r.Clone(r.Context())
		r.Method = http.MethodPost
	}
	if g.origins.Check(r) != nil {
		return Caller{}, &denial{code: http.StatusForbidden, why: "a page from another site may not change or profile this gateway"}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Caller{Role: Viewer}, g.denyAnonymous(r, needed)
	}
	caller, denied := g.identify(r.Context(), strings.TrimSpace(token))
	if denied == nil && !caller.Role.Covers(needed) {
		has := cmp.Or(string(caller.Role), "none; see admin.users and admin.groups")
		denied = &denial{code: http.StatusForbidden, why: fmt.Sprintf("this needs the role %s, and %q has %s", needed, caller.User, has)}
	}
	return caller, denied
}

// denyAnonymous judges a request with no token. A page that has pointed its own name at this
// machine passes for its origin, but cannot help giving that name as the Host.
func (g *guard) denyAnonymous(r *http.Request, needed Role) *denial {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notIP := netip.ParseAddr(host)
	knownHost := loopback(host) || g.cfg.Anonymous && (notIP == nil || r.URL.Path == "/metrics")
	switch {
	case g.cfg.hasLogins() && (!g.cfg.Anonymous || !knownHost):
		return &denial{code: http.StatusUnauthorized, why: "this gateway needs a token: " + howToSignIn}
	case !knownHost:
		return &denial{code: http.StatusForbidden, why: "with no token, the API answers to no name but localhost; set admin.token to serve others"}
	case !Viewer.Covers(needed):
		return &denial{code: http.StatusUnauthorized, why: fmt.Sprintf("this needs a token with the role %s: %s", needed, howToSignIn)}
	}
	return nil
}

func (g *guard) identify(ctx context.Context, token string) (Caller, *denial) {
	switch {
	case sameToken(token, g.own.Reveal()):
		return Caller{User: "(data folder)", Role: Admin}, nil
	case sameToken(token, g.cfg.Token.Reveal()):
		return Caller{User: "(admin.token)", Role: Admin}, nil
	case strings.HasPrefix(token, ticketPrefix):
		holder, err := g.readTicket(token)
		if err != nil {
			return Caller{}, &denial{code: http.StatusUnauthorized, why: err.Error()}
		}
		return holder, nil
	}
	id, err := g.realm.Identify(ctx, access.Credentials{Token: token})
	switch {
	case errors.Is(err, access.ErrBusy):
		return Caller{}, &denial{http.StatusServiceUnavailable, access.ErrBusy.Error(), err.Error()}
	case err != nil:
		return Caller{}, &denial{http.StatusUnauthorized, "the admin token is wrong or has expired; the audit log says which", err.Error()}
	}
	return Caller{User: id.User, Role: g.cfg.roleOf(id), Expires: id.Expires}, nil
}

// sameToken takes as long whatever the tokens are. An empty one matches none.
func sameToken(got, want string) bool {
	x, y := sha256.Sum256([]byte(got)), sha256.Sum256([]byte(want))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1 && want != ""
}

// require lets only callers with the role through. All that takes more than a viewer is audited.
func (g *guard) require(needed Role, next http.Handler) http.Handler {
	if needed == public {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, denied := g.authorize(r, needed)
		record := func(event string, attrs ...any) {
			request := r.Method + " " + r.URL.Path
			g.audit.Info(event, append([]any{"request", request[:min(len(request), 256)], "address", r.RemoteAddr, "user", caller.User}, attrs...)...)
		}
		if denied != nil {
			if g.refusals.Allow() {
				record("admin refused", "reason", denied.why, "detail", denied.detail)
			}
			if denied.code == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
			}
			refuse(w, denied.code, "%s", denied.why)
			return
		}
		if needed != Viewer {
			w = &answer{ResponseWriter: w, tell: func(code int) { record("admin", "role", caller.Role, "status", code) }}
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
	})
}

// An answer tells its status before the client hears it. So a drain is on record while
// it lasts, and even if it ends with the process.
type answer struct {
	http.ResponseWriter
	tell func(code int)
	told bool
}

func (a *answer) WriteHeader(code int) {
	a.told = true
	a.tell(code)
	a.ResponseWriter.WriteHeader(code)
}

func (a *answer) Write(body []byte) (int, error) {
	if !a.told {
		a.WriteHeader(http.StatusOK)
	}
	return a.ResponseWriter.Write(body)
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
