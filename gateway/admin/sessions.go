package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/broker"
)

// sessions is the body of GET /api/v1/sessions.
type sessions struct {
	Total    int              `json:"total"`
	More     bool             `json:"more"` // follow this page
	Sessions []broker.Session `json:"sessions"`
}

func byID(x, y broker.Session) int { return cmp.Compare(x.ID, y.ID) }

func (s *Server) listSessions(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	after, limit, err := paging(r, "a session's id")
	if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	order := map[string]func(x, y broker.Session) int{"id": byID, "size": broker.LargestFirst}[cmp.Or(query.Get("order"), "id")]
	if order == nil || query.Get("order") == "size" && after != 0 {
		refuse(w, http.StatusBadRequest, "order must be id or size, and only id can be paged with after, since sizes change")
		return
	}
	sought := strings.ToLower(query.Get("search"))
	page := sessions{Sessions: []broker.Session{}}
	for session := range s.gateway.Subscribers().Sessions {
		page.Total++
		if session.ID > after && mentions(sought, session.Name, session.User, session.Tenant) && (!query.Has("name") || session.Name == query.Get("name")) {
			page.Sessions = append(page.Sessions, session)
		}
	}
	slices.SortFunc(page.Sessions, order)
	page.More, page.Sessions = len(page.Sessions) > limit, page.Sessions[:min(len(page.Sessions), limit)]
	reply(w, page)
}

func (s *Server) showSession(w http.ResponseWriter, r *http.Request) {
	serveSession(w, r, s.gateway.Subscribers().Session)
}

func (s *Server) dropSession(w http.ResponseWriter, r *http.Request) {
	serveSession(w, r, func(id uint64) (broker.Session, error) {
		was, err := s.gateway.Subscribers().Drop(r.Context(), id)
		if err == nil {
			s.log.Info("session dropped", "name", was.Name, "kind", was.Kind, "messages", was.Messages, "by", r.RemoteAddr)
		}
		return was, err
	})
}

func serveSession(w http.ResponseWriter, r *http.Request, do func(id uint64) (broker.Session, error)) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		refuse(w, http.StatusBadRequest, "%.64q is not a session's id; GET /api/v1/sessions?name=NAME finds it", r.PathValue("id"))
		return
	}
	session, err := do(id)
	switch {
	case errors.Is(err, broker.ErrNoSession):
		refuse(w, http.StatusNotFound, "there is no session %d; `sluice sessions list` shows those that there are", id)
	case err != nil:
		refuse(w, http.StatusServiceUnavailable, "%v", err)
	default:
		reply(w, session)
	}
}

// Sessions returns the limit sessions that have most waiting, or all if limit is zero,
// the largest first, and how many there are.
func (c *Client) Sessions(ctx context.Context, limit int) (found []broker.Session, total int, err error) {
	if limit > 0 && limit <= largestPage {
		var page sessions
		err = c.call(ctx, http.MethodGet, fmt.Sprintf("/sessions?order=size&limit=%d", limit), &page)
		return page.Sessions, page.Total, err
	}
	found, err = c.allSessions(ctx, url.Values{})
	total = len(found)
	slices.SortFunc(found, broker.LargestFirst)
	return found[:min(cmp.Or(limit, total), total)], total, err
}

// SessionsNamed returns those with this name. Clients of different users can have the same.
func (c *Client) SessionsNamed(ctx context.Context, name string) ([]broker.Session, error) {
	return c.allSessions(ctx, url.Values{"name": {name}})
}

func (c *Client) allSessions(ctx context.Context, query url.Values) ([]broker.Session, error) {
	all := []broker.Session{}
	query.Set("limit", strconv.Itoa(largestPage))
	for {
		var page sessions
		err := c.call(ctx, http.MethodGet, "/sessions?"+query.Encode(), &page)
		all = append(all, page.Sessions...)
		if err != nil || !page.More || len(page.Sessions) == 0 {
			return all, err
		}
		query.Set("after", strconv.FormatUint(all[len(all)-1].ID, 10))
	}
}

// Session returns one session in full.
func (c *Client) Session(ctx context.Context, id uint64) (session broker.Session, err error) {
	err = c.call(ctx, http.MethodGet, fmt.Sprintf("/sessions/%d", id), &session)
	return session, err
}

// DropSession ends a session, or empties a queue, and returns what it was.
func (c *Client) DropSession(ctx context.Context, id uint64) (was broker.Session, err error) {
	err = c.call(ctx, http.MethodDelete, fmt.Sprintf("/sessions/%d", id), &was)
	return was, err
}
