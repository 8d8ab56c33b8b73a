package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"sluice/ingress"
	"sluice/internal/message"
)

const (
	tapLife    = 15 * time.Minute // so that a forgotten tab does not tap for ever
	tapDecoded = 48 << 10         // bytes
	tapStall   = 10 * time.Second // for a reader that has stopped reading
)

// A tapLine is one line of a tap's answer. One with no message comes every second.
type tapLine struct {
	Message *ingress.Sighting `json:"message,omitempty"`
	Skipped uint64            `json:"skipped"`
	Expired bool              `json:"expired,omitempty"` // this is the last line, since tapLife is up
}

// decode returns the start of a payload as a route decodes it, or nothing.
func (s *Server) decode(ctx context.Context, seen *ingress.Sighting) string {
	if len(seen.Payload) < seen.Size {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second) // for a registry that is down
	defer cancel()
	site := s.gateway.Rehearsal()
	m := &message.Message{Topic: seen.Topic, Ingress: seen.Ingress, Payload: seen.Payload, Time: seen.Time.UnixNano()}
	decoded := site.Routes.Decoded(ctx, &site.Codecs, m)
	return strings.ToValidUTF8(string(decoded[:min(len(decoded), tapDecoded)]), "")
}

// tap is a POST, so that the guard keeps other sites' pages from opening one.
func (s *Server) tap(w http.ResponseWriter, r *http.Request) {
	filter, client := cmp.Or(r.URL.Query().Get("filter"), "#"), r.URL.Query().Get("client")
	tap, done, err := s.gateway.Tap(filter, client)
	if errors.Is(err, ingress.ErrTooManyTaps) {
		refuse(w, http.StatusTooManyRequests, "%v", err)
		return
	} else if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	defer done()
	s.audit.Info("tap opened", "filter", filter[:min(len(filter), 256)], "client", client[:min(len(client), 256)], "address", r.RemoteAddr, "user", CallerOf(r.Context()).User)

	begin(w, http.StatusOK, "application/x-ndjson")
	control, lines := http.NewResponseController(w), json.NewEncoder(w)
	pulse, end := time.Tick(time.Second), time.After(tapLife)
	for line := (tapLine{}); ; line.Skipped = tap.Skipped() {
		_ = control.SetWriteDeadline(time.Now().Add(tapStall))
		if lines.Encode(line) != nil || control.Flush() != nil || line.Expired {
			return
		}
		select {
		case seen := <-tap.Seen():
			seen.Decoded = s.decode(r.Context(), &seen)
			line.Message = &seen
		case <-pulse:
			line.Message = nil
		case <-end:
			line.Message, line.Expired = nil, true
		case <-r.Context().Done():
			return
		}
	}
}
