package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"sluice/gateway/fleet"
	"sluice/gateway/fleet/control"
)

// SiteHeader has a hub pass a request on to the API of the site that it names. The route and its
// role are the same there, so a route that is added to the table works from a hub with no more code.
const SiteHeader = "Sluice-Site"

// ownOnly reports whether a route is for the gateway's own operators. No hub gets a token
// of a site's, and a site that is a hub too does not lend its fleet to the hub above it.
func (r route) ownOnly() bool {
	_, path, _ := strings.Cut(r.pattern, "/")
	return !strings.HasPrefix(path, "api/") || strings.HasPrefix(path, "api/v1/fleet") || strings.HasPrefix(path, "api/v1/tickets")
}

// orAtSite answers a route here, unless the request names a site.
func (s *Server) orAtSite(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch site := r.Header.Get(SiteHeader); {
		case site == "":
			route.handle(w, r)
		case route.ownOnly():
			refuse(w, http.StatusBadRequest, "this is answered only by the gateway that is asked; leave out the site")
		default:
			s.forward(w, r, site)
		}
	}
}

// ForHub returns the API as a hub may call it for one of its users. It checks the role
// again, since the hub may be too old to know what a route needs.
func (s *Server) ForHub(caller Caller) http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.routes() {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case route.ownOnly():
				refuse(w, http.StatusForbidden, "a hub may not ask this of a site")
			case !caller.Role.Covers(route.role):
				refuse(w, http.StatusForbidden, "this needs the role %s", route.role)
			default:
				route.handle(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
			}
		})
	}
	return mux
}

// apiTypes are all that a site's answer may be served as, so that no site can put a page on the hub's origin.
var apiTypes = []string{"application/json", "application/problem+json", "application/x-ndjson"}

func (s *Server) forward(w http.ResponseWriter, r *http.Request, site string) {
	hub := s.hub(w)
	if hub == nil {
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, fleet.MaxAPIBody))
	if err != nil {
		refuse(w, http.StatusRequestEntityTooLarge, "a request for a site takes at most %d bytes: %v", fleet.MaxAPIBody, err)
		return
	}
	request := fleet.APIRequest{Method: r.Method, URI: r.URL.RequestURI(), Body: body, By: by(r), Role: string(CallerOf(r.Context()).Role)}
	begun, out := false, http.NewResponseController(w)
	for {
		part, err := hub.API(r.Context(), site, request)
		if err != nil {
			abandon(r.Context(), hub, site, request.Call)
			failForward(w, err, begun)
			return
		}
		if !begun && part.Status != 0 {
			begun = true
			beginForwarded(w, part)
		}
		if begun {
			_ = out.SetWriteDeadline(time.Now().Add(time.Minute))
			_, _ = w.Write(part.Body) // A client that has gone ends the request's context.
			_ = out.Flush()
		}
		if part.Call == "" {
			return
		}
		request = fleet.APIRequest{Call: part.Call}
	}
}

// beginForwarded keeps a site from redirecting the client, or asking it to sign in.
func beginForwarded(w http.ResponseWriter, part fleet.APIReply) {
	if part.Status != http.StatusOK && (part.Status < http.StatusBadRequest || part.Status > 599 || part.Status == http.StatusUnauthorized) {
		part.Status = http.StatusBadGateway
	}
	if !slices.Contains(apiTypes, part.ContentType) {
		part.ContentType = "application/octet-stream"
	}
	begin(w, part.Status, part.ContentType)
}

func failForward(w http.ResponseWriter, err error, begun bool) {
	switch {
	case begun:
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	case errors.Is(err, control.ErrNoSite):
		refuse(w, http.StatusNotFound, "%v", err)
	default:
		refuse(w, http.StatusBadGateway, "%v", err)
	}
}

// abandon ends a call at its site, which would otherwise wait a minute to be sure.
func abandon(ctx context.Context, hub *control.Hub, site, call string) {
	if call == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, _ = hub.API(ctx, site, fleet.APIRequest{Call: call, Abandon: true})
}

// At returns a client whose calls a hub passes on to a site. With no site it is the same.
func (c *Client) At(site string) *Client {
	at := *c
	at.site = site
	return &at
}
