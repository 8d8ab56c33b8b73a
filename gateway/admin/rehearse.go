package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"sluice/egress"
	"sluice/internal/message"
	"sluice/routing/rehearsal"
)

const (
	largestTrial  = 1 << 20 // bytes of a request
	listedResults = 100     // of one route, which a split can multiply
)

// A trial is the body of POST /api/v1/routes/test.
type trial struct {
	Topic   string     `json:"topic"`
	Payload string     `json:"payload"`
	Base64  bool       `json:"base64"`
	Headers headerList `json:"headers"`
	Key     *string    `json:"key"`
	Ingress string     `json:"ingress"`
	Client  string     `json:"client"`
	Site    string     `json:"site"`
	User    string     `json:"user"`
}

// A headerList is a list of names and values, or an object if no name repeats.
type headerList []message.Header

// UnmarshalJSON puts an object's headers in the order of their names.
func (list *headerList) UnmarshalJSON(data []byte) error {
	var named map[string]string
	if json.Unmarshal(data, &named) == nil {
		for _, name := range slices.Sorted(maps.Keys(named)) {
			*list = append(*list, message.Header{Name: name, Value: named[name]})
		}
		return nil
	}
	var pairs [][2]string
	err := json.Unmarshal(data, &pairs)
	for _, pair := range pairs {
		*list = append(*list, message.Header{Name: pair[0], Value: pair[1]})
	}
	return err
}

// A routeAnswer is a rehearsal.Explanation in JSON.
type routeAnswer struct {
	Route   string            `json:"route"`
	WhyNot  string            `json:"why_not,omitempty"`
	Saw     [][2]string       `json:"saw,omitempty"`
	Dropped map[string]uint64 `json:"dropped,omitempty"`
	Count   int               `json:"count"` // of results, listed or not
	Results []result          `json:"results,omitempty"`
}

// A result is what one egress would get. Key and Payload are base64 in JSON.
type result struct {
	Egress    string       `json:"egress"`
	Lane      message.Lane `json:"lane"`
	Dead      string       `json:"dead,omitempty"`
	After     float64      `json:"after_seconds,omitempty"`
	Expire    float64      `json:"expire_seconds,omitempty"`
	Site      string       `json:"site,omitempty"`
	Topic     string       `json:"topic,omitempty"`
	Key       []byte       `json:"key,omitempty"`
	Headers   [][2]string  `json:"headers,omitempty"`
	Payload   []byte       `json:"payload,omitempty"`
	Encoded   string       `json:"encoded,omitempty"`   // the format that Payload is then encoded in
	Encrypted bool         `json:"encrypted,omitempty"` // Payload is what is then encrypted
}

func (s *Server) rehearse(w http.ResponseWriter, r *http.Request) {
	var t trial
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, largestTrial))
	body.DisallowUnknownFields()
	err := body.Decode(&t)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		refuse(w, http.StatusRequestEntityTooLarge, "a message to try may take 1 MiB; use `sluice route test` for a larger one")
		return
	} else if err != nil {
		refuse(w, http.StatusBadRequest, `%v; send JSON such as {"topic":"a/b","payload":"text"}`, err)
		return
	}
	in := rehearsal.Input{
		Topic: t.Topic, Payload: t.Payload, Base64: t.Base64, Listed: t.Headers, Key: t.Key, Ingress: t.Ingress, Client: t.Client, Site: t.Site,
	}
	site := s.gateway.Rehearsal()
	if input := s.gateway.Input(cmp.Or(in.Ingress, cmp.Or(site.Ingresses...))); input != nil && site.Check(in) == nil {
		in.Topic, err = input.Rehearse(t.User, t.Client, t.Topic)
		if err != nil {
			refuse(w, http.StatusUnprocessableEntity, "ingress %s would refuse this message from %s: %v", input.Name, sender(t.User), err)
			return
		}
	}
	routes, err := site.Explain(in, time.Now())
	if err != nil {
		refuse(w, http.StatusBadRequest, "%v", err)
		return
	}
	answers := make([]routeAnswer, len(routes))
	for i, e := range routes {
		answers[i] = routeAnswer{Route: e.Route, WhyNot: e.WhyNot, Saw: e.Saw, Dropped: e.Dropped, Count: len(e.Outcomes)}
		for _, o := range e.Outcomes[:min(len(e.Outcomes), listedResults)] {
			answers[i].Results = append(answers[i].Results, resultOf(o))
		}
	}
	reply(w, answers)
}

func sender(user string) string {
	if user == "" {
		return "a client with no user name"
	}
	return fmt.Sprintf("user %.200q", user)
}

func resultOf(o rehearsal.Outcome) result {
	r := result{Egress: o.Egress, Lane: o.Lane, Dead: o.Dead}
	if o.Dead != "" {
		return r
	}
	r.After, r.Expire, r.Site, r.Topic = o.At.Seconds(), o.Expire.Seconds(), o.Site, o.Topic
	r.Key, r.Payload, r.Encrypted = o.Key, o.Message.Payload, o.Recipient != nil
	if o.Encoder != nil {
		r.Encoded = o.Encoder.Format
	}
	for name, value := range (&egress.Item{Message: o.Message}).Headers() {
		if name != message.HeaderID { // which only a buffer can give
			r.Headers = append(r.Headers, [2]string{name, value})
		}
	}
	return r
}
