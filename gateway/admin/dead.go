package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

const (
	defaultPage = 100
	largestPage = 1000
)

// A Letter is a message that its destination will never take.
type Letter struct {
	Number  uint64       `json:"number"`
	Time    time.Time    `json:"time"`             // when it was set aside
	Arrived time.Time    `json:"arrived,omitzero"` // the message's own time
	Reason  string       `json:"reason"`
	Route   string       `json:"route"`
	Lane    message.Lane `json:"lane"`
	ID      string       `json:"id"`
	Site    string       `json:"site"`
	Client  string       `json:"client,omitempty"`
	Topic   string       `json:"topic"`
	Size    int          `json:"size"` // of the payload

	// A list leaves these out. Key and Payload are base64 in JSON.
	Key     []byte      `json:"key,omitempty"`
	Headers [][2]string `json:"headers,omitempty"`
	Payload []byte      `json:"payload,omitempty"`
}

func summarize(l egress.Letter) Letter {
	m := l.Message
	var arrived time.Time
	if m.Time != 0 {
		arrived = time.Unix(0, m.Time)
	}
	return Letter{
		Number: l.Number, Arrived: arrived, Time: l.Time, Reason: l.Reason, Route: l.RouteName, Lane: l.Lane,
		ID: m.ID.String(), Site: m.Site, Client: m.Client, Topic: m.Topic, Size: len(m.Payload),
	}
}

// Changed is the answer to a retry or a drop.
type Changed struct {
	Count int `json:"count"` // that are dead letters no more
	*egress.Retried
}

// retryPatience is how long a retry waits for the next of its letters to arrive or come back.
const retryPatience = 5 * time.Second

// A letterHandler answers for one egress. numbers is the letter that the path
// names, or empty if it names none.
type letterHandler func(r *http.Request, loop *egress.Loop, numbers ...uint64) (any, error)

var errBadRequest = errors.New("bad request")

func (s *Server) letters(handler letterHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { s.serveLetters(w, r, handler) }
}

// loopOf returns the egress that the path names, or nil once it has refused the request.
func (s *Server) loopOf(w http.ResponseWriter, r *http.Request) *egress.Loop {
	name := r.PathValue("egress")
	loop := s.gateway.Egress(name)
	if loop == nil {
		hint := config.Suggest(name[:min(len(name), 256)], slices.Sorted(maps.Keys(s.gateway.Status().Egress)))
		refuse(w, http.StatusNotFound, "no egress is named %q%s", name, hint)
	}
	return loop
}

func (s *Server) serveLetters(w http.ResponseWriter, r *http.Request, handler letterHandler) {
	name, number := r.PathValue("egress"), r.PathValue("number")
	loop := s.loopOf(w, r)
	if loop == nil {
		return
	}
	var numbers []uint64
	if number != "" {
		n, err := strconv.ParseUint(number, 10, 64)
		if err != nil {
			refuse(w, http.StatusBadRequest, "%q is not the number of a dead letter", number)
			return
		}
		numbers = append(numbers, n)
	}
	body, err := handler(r, loop, numbers...)
	switch {
	case err == nil:
		reply(w, body)
	case errors.Is(err, egress.ErrNoLetter):
		refuse(w, http.StatusNotFound, "egress %q has no dead letter %s", name, number)
	case errors.Is(err, errBadRequest):
		refuse(w, http.StatusBadRequest, "%v", err)
	default:
		refuse(w, http.StatusServiceUnavailable, "%v", err)
	}
}

// paging reads the query of a request for a page. key says what a page comes after.
func paging(r *http.Request, key string) (after uint64, limit int, err error) {
	query := r.URL.Query()
	after, afterErr := strconv.ParseUint(cmp.Or(query.Get("after"), "0"), 10, 64)
	limit, limitErr := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPage)))
	if afterErr != nil || limitErr != nil || limit < 1 || limit > largestPage {
		return 0, 0, fmt.Errorf("%w: after must be %s, and limit from 1 to %d", errBadRequest, key, largestPage)
	}
	return after, limit, nil
}

func listLetters(r *http.Request, loop *egress.Loop, _ ...uint64) (any, error) {
	after, limit, err := paging(r, "a letter's number")
	if err != nil {
		return nil, err
	}
	found, err := loop.Dead(after, limit)
	letters := make([]Letter, len(found))
	for i, l := range found {
		letters[i] = summarize(l)
	}
	return letters, err
}

func showLetter(_ *http.Request, loop *egress.Loop, numbers ...uint64) (any, error) {
	found, err := loop.Letter(numbers[0])
	if err != nil {
		return nil, err
	}
	letter := summarize(found)
	letter.Key, letter.Payload = found.Message.Key, found.Message.Payload
	for name, value := range found.Message.AllHeaders() {
		letter.Headers = append(letter.Headers, [2]string{name, value})
	}
	return letter, nil
}

type changeFunc func(r *http.Request, loop *egress.Loop, numbers ...uint64) (Changed, error)

func retryLetters(r *http.Request, loop *egress.Loop, numbers ...uint64) (Changed, error) {
	wait, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("wait"), "true"))
	if err != nil {
		return Changed{}, fmt.Errorf("%w: wait must be true or false", errBadRequest)
	}
	var patience time.Duration
	if wait {
		patience = retryPatience
	}
	retried, err := loop.Retry(r.Context(), patience, numbers...)
	return Changed{retried.Delivered + retried.Waiting, &retried}, err
}

func dropLetters(r *http.Request, loop *egress.Loop, numbers ...uint64) (Changed, error) {
	n, err := loop.Drop(r.Context(), numbers...)
	return Changed{Count: n}, err
}

func (s *Server) change(done string, do changeFunc) letterHandler {
	return func(r *http.Request, loop *egress.Loop, numbers ...uint64) (any, error) {
		answer, err := do(r, loop, numbers...)
		if answer.Count > 0 {
			s.log.Info("dead letters "+done, "egress", r.PathValue("egress"), "count", answer.Count, "by", r.RemoteAddr)
		}
		return answer, err
	}
}

func lettersPath(egress string) string { return "/egress/" + url.PathEscape(egress) + "/dead" }

// Letters returns a page of the dead letters that follow the one numbered after,
// oldest first. An empty page is the end.
func (c *Client) Letters(ctx context.Context, egress string, after uint64) (letters []Letter, err error) {
	err = c.call(ctx, http.MethodGet, fmt.Sprintf("%s?after=%d&limit=%d", lettersPath(egress), after, largestPage), &letters)
	return letters, err
}

// Letter returns one dead letter, whole.
func (c *Client) Letter(ctx context.Context, egress string, number uint64) (letter Letter, err error) {
	err = c.call(ctx, http.MethodGet, fmt.Sprintf("%s/%d", lettersPath(egress), number), &letter)
	return letter, err
}

// Retry sends the numbered dead letters again, or all if none is numbered, and says what has become of them.
func (c *Client) Retry(ctx context.Context, name string, numbers ...uint64) (Changed, error) {
	total := Changed{Retried: new(egress.Retried)}
	for _, path := range letterPaths(name, numbers) {
		// Once one has had to wait, so will those behind it.
		answer := Changed{Retried: new(egress.Retried)}
		if err := c.call(ctx, http.MethodPost, fmt.Sprintf("%s/retry?wait=%t", path, total.Waiting == 0), &answer); err != nil {
			return total, err
		}
		total.Count += answer.Count
		total.Delivered += answer.Delivered
		total.Waiting += answer.Waiting
		total.Kept += answer.Kept
		total.Reason = cmp.Or(total.Reason, answer.Reason)
	}
	return total, nil
}

// Drop deletes the numbered dead letters, or all if none is numbered, and says how many.
func (c *Client) Drop(ctx context.Context, name string, numbers ...uint64) (total Changed, err error) {
	for _, path := range letterPaths(name, numbers) {
		var answer Changed
		if err := c.call(ctx, http.MethodDelete, path, &answer); err != nil {
			return total, err
		}
		total.Count += answer.Count
	}
	return total, nil
}

// letterPaths returns the path of each numbered letter, or with none the path of all.
func letterPaths(egress string, numbers []uint64) (paths []string) {
	if len(numbers) == 0 {
		return []string{lettersPath(egress)}
	}
	for _, number := range numbers {
		paths = append(paths, fmt.Sprintf("%s/%d", lettersPath(egress), number))
	}
	return paths
}
