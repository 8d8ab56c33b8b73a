package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"sluice/gateway/status"
	"sluice/internal/config"
)

// paused is the answer to a pause or a resumption.
type paused struct {
	Paused bool `json:"paused"`
}

func (s *Server) pause(on bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.loopOf(w, r) == nil {
			return
		}
		if err := s.gateway.Pause(r.PathValue("egress"), on); err != nil {
			refuse(w, http.StatusServiceUnavailable, "%v", err)
			return
		}
		reply(w, paused{on})
	}
}

// Pause stops delivery to an egress, or with false lets it go on.
func (c *Client) Pause(ctx context.Context, egress string, on bool) error {
	verb := "/resume"
	if on {
		verb = "/pause"
	}
	return c.call(ctx, http.MethodPost, "/egress/"+url.PathEscape(egress)+verb, new(paused))
}

func (s *Server) reload(w http.ResponseWriter, _ *http.Request) {
	outcome, err := s.gateway.Reload()
	if err != nil {
		refuse(w, http.StatusUnprocessableEntity, "the config was not reloaded, and the last one stays in force:\n%v", err)
		return
	}
	reply(w, outcome)
}

// Reload has the gateway read its config again. After an error nothing has changed.
func (c *Client) Reload(ctx context.Context) (outcome status.Reload, err error) {
	err = c.call(ctx, http.MethodPost, "/reload", &outcome)
	return outcome, err
}

// DrainTimeout is how long a drain may take, unless its request says otherwise.
const DrainTimeout = 10 * time.Minute

// drain lasts as long as its request does, so no gateway is left shut by a caller that has gone.
func (s *Server) drain(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	timeout, err := config.ParseDuration(cmp.Or(query.Get("timeout"), DrainTimeout.String()))
	ignoreSubscribers, flagErr := strconv.ParseBool(cmp.Or(query.Get("ignore_subscribers"), "false"))
	if err != nil || timeout <= 0 || flagErr != nil {
		refuse(w, http.StatusBadRequest, "timeout must be a length of time such as 10m, and ignore_subscribers true or false")
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()

	begin(w, http.StatusOK, "application/x-ndjson")
	var last status.Drain
	control := http.NewResponseController(w)
	tell := func(d status.Drain) {
		last = d
		_ = control.SetWriteDeadline(time.Now().Add(time.Minute))
		_ = json.NewEncoder(w).Encode(d)
		_ = control.Flush()
	}
	if err := s.gateway.Drain(ctx, ignoreSubscribers, tell); err != nil {
		last.Failure = err.Error()
		if errors.Is(err, context.DeadlineExceeded) {
			last.Failure = fmt.Sprintf("not drained in %v, with %d left; the gateway takes messages again", timeout, last.Left)
		}
		tell(last)
	}
}

// Drain has the gateway deliver all that it holds and exit, and tells how that goes.
func (c *Client) Drain(ctx context.Context, timeout time.Duration, ignoreSubscribers bool, tell func(status.Drain)) error {
	patient := *c
	patient.http.Timeout = 0
	query := url.Values{"timeout": {timeout.String()}, "ignore_subscribers": {strconv.FormatBool(ignoreSubscribers)}}
	var last status.Drain
	err := patient.stream(ctx, http.MethodPost, "/drain?"+query.Encode(), func(body *json.Decoder) error {
		for !last.Done && last.Failure == "" {
			last = (status.Drain{})
			if body.Decode(&last) != nil {
				last.Failure = "the gateway stopped answering before it was drained; see its log"
			}
			tell(last)
		}
		return nil
	})
	if err == nil && !last.Done {
		return errors.New(strings.Join(append([]string{last.Failure}, last.Blockers...), "\n"))
	}
	return err
}
