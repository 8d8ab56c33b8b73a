package admin

import (
	"context"
	"net/http"
	"net/url"

	"sluice/gateway/status"
	"sluice/internal/story"
)

func (s *Server) why(w http.ResponseWriter, r *http.Request) {
	client := r.URL.Query().Get("client")
	if client == "" {
		refuse(w, http.StatusBadRequest, "name a client, as in /api/v1/why?client=pump-1; GET /api/v1/stories lists them")
		return
	}
	reply(w, s.gateway.Why(client))
}

// stories is the body of GET /api/v1/stories. It has no pages, since its order changes all the time.
type stories struct {
	Matching int             `json:"matching"`
	Clients  []story.Summary `json:"clients"`
}

func (s *Server) listStories(w http.ResponseWriter, r *http.Request) {
	_, limit, err := paging(r, "absent")
	if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	found := s.gateway.Stories().Search(r.URL.Query().Get("search"))
	reply(w, stories{Matching: len(found), Clients: append([]story.Summary{}, found[:min(len(found), limit)]...)})
}

// Why returns one client's story.
func (c *Client) Why(ctx context.Context, client string) (*status.Story, error) {
	told := new(status.Story)
	return told, c.call(ctx, http.MethodGet, "/why?"+url.Values{"client": {client}}.Encode(), told)
}
