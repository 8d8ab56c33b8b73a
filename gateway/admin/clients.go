package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"sluice/gateway/status"
)

// connections is the body of GET /api/v1/clients.
type connections struct {
	Total    int                 `json:"total"`
	Matching int                 `json:"matching"`
	More     bool                `json:"more"` // follow this page
	Clients  []status.Connection `json:"clients"`
}

// mentions reports whether any of the texts, in lower case, has the one that is sought.
func mentions(sought string, texts ...string) bool {
	return sought == "" || slices.ContainsFunc(texts, func(text string) bool {
		return strings.Contains(strings.ToLower(text), sought)
	})
}

func (s *Server) listClients(w http.ResponseWriter, r *http.Request) {
	after, limit, err := paging(r, "a client's id")
	if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	sought, by := strings.ToLower(r.URL.Query().Get("search")), r.URL.Query().Get("ingress")
	page := connections{Clients: []status.Connection{}}
	for c := range s.gateway.Connections {
		page.Total++
		if by != "" && c.Ingress != by || !mentions(sought, c.Name, c.User, c.Tenant, c.Address) {
			continue
		}
		page.Matching++
		if c.ID > after {
			page.Clients = append(page.Clients, c)
		}
	}
	slices.SortFunc(page.Clients, func(a, b status.Connection) int { return cmp.Compare(a.ID, b.ID) })
	page.More, page.Clients = len(page.Clients) > limit, page.Clients[:min(len(page.Clients), limit)]
	reply(w, page)
}

func (s *Server) disconnect(w http.ResponseWriter, r *http.Request) {
	switch id, err := strconv.ParseUint(r.PathValue("id"), 10, 64); {
	case err != nil:
		refuse(w, http.StatusBadRequest, "%.64q is not a client's id; GET /api/v1/clients lists them", r.PathValue("id"))
	case !s.gateway.Disconnect(id):
		refuse(w, http.StatusNotFound, "client %d is not connected; if it has come back, it has a new id", id)
	default:
		reply(w, Changed{Count: 1})
	}
}
