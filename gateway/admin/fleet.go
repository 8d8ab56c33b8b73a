package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"sluice/gateway/fleet"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
)

const (
	maxOrder       = 2 * fleet.MaxPacked // which base64 and the rest fit
	defaultHistory = 50
)

// A fleetAction answers one of the fleet's routes.
type fleetAction func(hub *control.Hub, r *http.Request) (any, error)

// hub returns the gateway's end of its fleet, or refuses the request.
func (s *Server) hub(w http.ResponseWriter) *control.Hub {
	hub := s.gateway.Fleet()
	if hub == nil {
		refuse(w, http.StatusNotFound, "this gateway keeps no fleet; name a hub's config with -c, or add fleet: {ca_key, addresses} to this one and restart it")
	}
	return hub
}

func (s *Server) onFleet(act fleetAction) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		hub := s.hub(w)
		if hub == nil {
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxOrder)
		body, err := act(hub, r)
		switch {
		case errors.Is(err, control.ErrNoSite):
			refuse(w, http.StatusNotFound, "%v", err)
		case err != nil:
			refuse(w, http.StatusUnprocessableEntity, "%v", err)
		default:
			reply(w, body)
		}
	}
}

// by names the maker of a request for the audit logs.
func by(r *http.Request) string { return cmp.Or(CallerOf(r.Context()).User, "(anonymous)") }

// bodyOf reads a request's JSON. No body gives the zero value.
func bodyOf[T any](r *http.Request) (body T, err error) {
	if r.ContentLength == 0 {
		return body, nil
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	return body, err
}

func (s *Server) showFleet(*control.Hub, *http.Request) (any, error) {
	return s.gateway.Status().Fleet, nil
}

type invited struct {
	Token string `json:"token"`
}

func invite(hub *control.Hub, r *http.Request) (any, error) {
	asked, err := bodyOf[control.Invitation](r)
	if err != nil {
		return nil, err
	}
	token, err := hub.Invite(r.Context(), by(r), r.PathValue("site"), asked)
	return invited{token}, err
}

func setTraits(hub *control.Hub, r *http.Request) (any, error) {
	change, err := bodyOf[control.Traits](r)
	if err != nil {
		return nil, err
	}
	return struct{}{}, hub.Set(r.Context(), by(r), r.PathValue("site"), change)
}

func revoke(forget bool) fleetAction {
	return func(hub *control.Hub, r *http.Request) (any, error) {
		return struct{}{}, hub.Revoke(r.Context(), by(r), r.PathValue("site"), forget)
	}
}

func roll(hub *control.Hub, r *http.Request) (any, error) {
	order, err := bodyOf[control.Order](r)
	if err != nil {
		return nil, err
	}
	return hub.Roll(r.Context(), by(r), order)
}

func listRollouts(hub *control.Hub, r *http.Request) (any, error) {
	id, idErr := strconv.ParseInt(cmp.Or(r.URL.Query().Get("id"), "0"), 10, 64)
	limit, limitErr := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), strconv.Itoa(defaultHistory)))
	if idErr != nil || limitErr != nil || limit < 1 {
		return nil, errors.New("id and limit must be whole numbers above zero")
	}
	return hub.History(id, limit), nil
}

// send is call with a body, and waits as long as the gateway takes.
func (c *Client) send(ctx context.Context, method, path string, body, into any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	patient := *c
	patient.http.Timeout = 0
	return patient.exchange(ctx, method, path, bytes.NewReader(text), func(answer *json.Decoder) error { return answer.Decode(into) })
}

func sitePath(site string) string { return "/fleet/sites/" + url.PathEscape(site) }

// Fleet returns what a hub knows of its sites.
func (c *Client) Fleet(ctx context.Context) (*status.Fleet, error) {
	f := new(status.Fleet)
	return f, c.call(ctx, http.MethodGet, "/fleet", f)
}

// Invite returns a token by which a site may join.
func (c *Client) Invite(ctx context.Context, site string, asked control.Invitation) (string, error) {
	var answer invited
	err := c.send(ctx, http.MethodPost, sitePath(site)+"/invite", asked, &answer)
	return answer.Token, err
}

// SetTraits changes a site's labels and variables.
func (c *Client) SetTraits(ctx context.Context, site string, change control.Traits) error {
	return c.send(ctx, http.MethodPatch, sitePath(site), change, new(struct{}))
}

// Revoke ends a site's links at every hub.
func (c *Client) Revoke(ctx context.Context, site string) error {
	return c.call(ctx, http.MethodPost, sitePath(site)+"/revoke", new(struct{}))
}

// Forget revokes a site, and takes it off every list.
func (c *Client) Forget(ctx context.Context, site string) error {
	return c.call(ctx, http.MethodDelete, sitePath(site), new(struct{}))
}

// Roll has sites check an order's config, and begins its rollout if none refuses.
func (c *Client) Roll(ctx context.Context, order control.Order) (*control.Outcome, error) {
	outcome := new(control.Outcome)
	return outcome, c.send(ctx, http.MethodPost, "/fleet/rollouts", order, outcome)
}

// Rollouts returns the latest rollouts, oldest first, or with an ID that one.
func (c *Client) Rollouts(ctx context.Context, id int64, limit int) (all []status.Rollout, err error) {
	query := url.Values{"id": {strconv.FormatInt(id, 10)}, "limit": {strconv.Itoa(limit)}}
	err = c.call(ctx, http.MethodGet, "/fleet/rollouts?"+query.Encode(), &all)
	return all, err
}
