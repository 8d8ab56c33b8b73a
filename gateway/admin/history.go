package admin

import (
	"cmp"
	"net/http"
	"strconv"
)

func (s *Server) history(w http.ResponseWriter, r *http.Request) {
	after, err := strconv.ParseInt(cmp.Or(r.URL.Query().Get("after"), "0"), 10, 64)
	if err != nil {
		refuse(w, http.StatusBadRequest, "after must be the time of a moment that an earlier answer gave")
		return
	}
	reply(w, s.gateway.History(after))
}
