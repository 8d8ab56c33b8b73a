package admin

import (
	"context"
	"net/http"

	"sluice/gateway/status"
)

// clearLosses logs what it clears, since nothing else then records it.
func (s *Server) clearLosses(w http.ResponseWriter, r *http.Request) {
	cleared, err := s.gateway.ClearLosses(r.Context())
	if err != nil {
		refuse(w, http.StatusServiceUnavailable, "%v", err)
		return
	}
	for _, loss := range cleared {
		s.log.Info("loss cleared", "kind", loss.Kind, "name", loss.Name, "count", loss.Count, "by", r.RemoteAddr)
	}
	reply(w, append([]status.Loss{}, cleared...))
}

// ClearLosses ends the findings of what has been lost so far, and returns those losses.
func (c *Client) ClearLosses(ctx context.Context) (cleared []status.Loss, err error) {
	err = c.call(ctx, http.MethodDelete, "/losses", &cleared)
	return cleared, err
}
