package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"sluice/ingress"
	"sluice/internal/config"
	"sluice/tls"
)

// defaultListen is where the admin listener is unless the config says otherwise.
const defaultListen = "127.0.0.1:9600"

// minToken makes guessing hopeless, so that failures need no lock-out.
const minToken = 16

// Config is the admin listener's settings.
type Config struct {
	// Listen is a host and a port. The default is 127.0.0.1:9600.
	Listen string `yaml:"listen"`
	// Token is required of all but the health checks. The default is none.
	Token config.Secret `yaml:"token"`
	// TLS is off by default.
	TLS *tls.Config `yaml:"tls"`
	// Anonymous allows a Listen off loopback with no Token.
	Anonymous bool `yaml:"anonymous"`
	// Pprof serves Go's profiles from the start. By default the API must ask for them.
	Pprof bool `yaml:"pprof"`
}

// Check reports what is wrong with c, and fills in its default.
func (c *Config) Check(f config.Faults) {
	if c.Listen == "" {
		c.Listen = defaultListen
	}
	(&ingress.Endpoint{Listen: c.Listen, TLS: c.TLS, Anonymous: true}).Check(f)
	if c.TLS != nil && c.TLS.CA != "" {
		f.At("tls", "ca").Addf("client certificates would shut out health checks; remove this, and set admin.token")
	}
	token := c.Token.Reveal()
	if token != "" && (len(token) < minToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })) {
		f.At("token").Addf("must be %d or more ASCII characters, with no spaces; `openssl rand -hex 24` makes one", minToken)
	}
	switch host, _, err := net.SplitHostPort(c.Listen); {
	case token != "" && c.Anonymous:
		f.At("anonymous").Addf("has no effect beside a token; remove one of them")
	case err != nil || loopback(host) || c.Anonymous:
	case token == "":
		f.At("listen").Addf("anyone who can reach %s could read and drop dead letters; "+
			"set admin.token, listen on 127.0.0.1, or add anonymous: true", c.Listen)
	case c.TLS == nil:
		f.At("token").Warnf("the token crosses the network unencrypted; add admin.tls")
	}
}

func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// A guard stands before all that tells of the gateway or changes it.
type guard struct {
	cfg      Config
	audit    *slog.Logger
	origins  *http.CrossOriginProtection
	refusals *rate.Limiter // so that strangers cannot fill the audit log
}

func newGuard(cfg Config, audit *slog.Logger) *guard {
	return &guard{cfg, audit, http.NewCrossOriginProtection(), rate.NewLimiter(rate.Every(time.Second), 20)}
}

// refusal says why a request may not pass, or gives a zero code. A page that has
// pointed its own name at this machine passes for its origin, but has no token and
// cannot help giving that name as the Host.
func (g *guard) refusal(r *http.Request) (code int, why string) {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notIP := netip.ParseAddr(host)
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(g.cfg.Token.Reveal()))
	if strings.HasPrefix(r.URL.Path, profilesPath) { // a GET, but not a harmless one
		r = r.Clone(r.Context())
		r.Method = http.MethodPost
	}
	switch {
	case g.origins.Check(r) != nil:
		return http.StatusForbidden, "a page from another site may not change or profile this gateway"
	case g.cfg.Token == "":
		if loopback(host) || g.cfg.Anonymous && (notIP == nil || r.URL.Path == "/metrics") {
			return 0, ""
		}
		return http.StatusForbidden, "with no token, the API answers to no name but localhost; set admin.token to serve others"
	case !strings.EqualFold(scheme, "Bearer"):
		return http.StatusUnauthorized, "this gateway needs its admin token; set SLUICE_ADMIN_TOKEN, or send Authorization: Bearer TOKEN"
	case subtle.ConstantTimeCompare(got[:], want[:]) != 1:
		return http.StatusUnauthorized, "the admin token is wrong; use the admin.token that the gateway was started with"
	}
	return 0, ""
}

func (g *guard) before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		record := func(event string, attrs ...any) {
			request := r.Method + " " + r.URL.Path
			g.audit.Info(event, append([]any{"request", request[:min(len(request), 256)], "address", r.RemoteAddr}, attrs...)...)
		}
		switch code, why := g.refusal(r); {
		case code != 0:
			if g.refusals.Allow() {
				record("admin refused", "reason", why)
			}
			if code == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
			}
			refuse(w, code, "%s", why)
		case r.Method == http.MethodGet || r.Method == http.MethodHead:
			next.ServeHTTP(w, r)
		default:
			next.ServeHTTP(&answer{w, func(code int) { record("admin", "status", code) }}, r)
		}
	})
}

// An answer tells its status before the client hears it. So a drain is on record while
// it lasts, and even if it ends with the process.
type answer struct {
	http.ResponseWriter
	tell func(code int)
}

func (a *answer) WriteHeader(code int) {
	a.tell(code)
	a.ResponseWriter.WriteHeader(code)
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
