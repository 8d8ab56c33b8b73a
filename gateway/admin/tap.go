package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"sluice/ingress"
)

const (
	tapLife  = 15 * time.Minute // so that a forgotten tab does not tap for ever
	tapStall = 10 * time.Second // for a reader that has stopped reading
)

// A tapLine is one line of a tap's answer. One with no message comes every second.
type tapLine struct {
	Message *ingress.Sighting `json:"message,omitempty"`
	Skipped uint64            `json:"skipped"`
}

// tap is a POST, so that the guard keeps other sites' pages from opening one.
func (s *Server) tap(w http.ResponseWriter, r *http.Request) {
	filter := cmp.Or(r.URL.Query().Get("filter"), "#")
	tap, done, err := s.gateway.Tap(filter)
	if errors.Is(err, ingress.ErrTooManyTaps) {
		refuse(w, http.StatusTooManyRequests, "%v", err)
		return
	} else if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	defer done()
	s.audit.Info("tap opened", "filter", filter[:min(len(filter), 256)], "address", r.RemoteAddr, "user", CallerOf(r.Context()).User)

	begin(w, http.StatusOK, "application/x-ndjson")
	control, lines := http.NewResponseController(w), json.NewEncoder(w)
	pulse, end := time.Tick(time.Second), time.After(tapLife)
	for line := (tapLine{}); ; line.Skipped = tap.Skipped() {
		_ = control.SetWriteDeadline(time.Now().Add(tapStall))
		if lines.Encode(line) != nil || control.Flush() != nil {
			return
		}
		select {
		case seen := <-tap.Seen():
			line.Message = &seen
		case <-pulse:
			line.Message = nil
		case <-end:
			return
		case <-r.Context().Done():
			return
		}
	}
}
