package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"sluice/gateway/fleet"
)

// A hub calls a site over its own link if it has one. Otherwise it asks the hub that has, through
// the topic. An ask names one start of that hub, and is later than the last, so it cannot be replayed.

const (
	callTimeout = 2 * time.Minute // a check may have a config to fetch over a slow line
	askLife     = 10 * time.Minute
	maxRelayed  = 512 << 10 // which fits a Kafka record after base64
)

type ask struct {
	ID      string          `json:"id"`
	To      string          `json:"to"` // a hub's run
	Site    string          `json:"site"`
	Request string          `json:"request"`
	Body    json.RawMessage `json:"body"`
}

type answer struct {
	ID      string `json:"id"`
	Body    []byte `json:"body,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// API passes a request to a site's own admin API.
func (h *Hub) API(ctx context.Context, site string, request fleet.APIRequest) (fleet.APIReply, error) {
	if request.Call == "" {
		h.calls.Record(h.opts.Audit, request, "site", site)
	}
	return call[fleet.APIReply](ctx, h, site, fleet.RequestAPI, request)
}

func call[Reply any](ctx context.Context, h *Hub, site, request string, body any) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	a := ask{ID: rand.Text(), Site: site, Request: request}
	a.Body, err = json.Marshal(body)
	if err != nil {
		return reply, err
	}
	h.mu.Lock()
	seen, err := h.reach(site)
	h.mu.Unlock()
	var answered []byte
	switch {
	case err != nil:
	case seen.run == h.run:
		answered, err = h.callHere(ctx, a)
	default:
		answered, err = h.callThrough(ctx, seen, a)
	}
	if err == nil {
		err = json.Unmarshal(answered, &reply)
	}
	return reply, err
}

// reach returns the sighting of the hub that can call a site.
func (h *Hub) reach(site string) (sighting, error) {
	seen, online := h.latest(site)
	switch {
	case online && seen.Report != nil:
		return seen, nil
	case online || seen.hub == "" && len(h.sessions[site]) > 0 && h.members[site].Key == "":
		return seen, fmt.Errorf("site %s is not managed; only its own file can allow that, with fleet: {managed: true}", site)
	}
	if h.members[site].Key != "" {
		return seen, fmt.Errorf("site %s is offline", site)
	}
	if err := h.find(site); err != nil {
		return seen, err
	}
	return seen, fmt.Errorf("site %s is %s", site, h.states()[site])
}

func (h *Hub) callHere(ctx context.Context, a ask) ([]byte, error) {
	var target fleet.Target
	if a.Request == fleet.RequestCheck {
		if err := json.Unmarshal(a.Body, &target); err != nil {
			return nil, err
		}
	}
	h.mu.Lock()
	s := h.inUse(a.Site)
	if s != nil && target.Config != "" {
		s.checked = target.Config
	}
	h.mu.Unlock()
	if s == nil {
		return nil, fmt.Errorf("site %s has just lost its link", a.Site)
	}
	reply, err := s.conn.Request(ctx, a.Request, a.Body)
	if err != nil {
		return nil, fmt.Errorf("site %s: %w", a.Site, err)
	}
	return reply, nil
}

func (h *Hub) callThrough(ctx context.Context, via sighting, a ask) ([]byte, error) {
	answered := make(chan answer, 1)
	a.To = via.run
	h.mu.Lock()
	h.asked[a.ID] = answered
	h.send(h.next(keyOf(kindAsk, h.opts.Name), a, askLife))
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.asked, a.ID)
	}()
	for tick, there := time.Tick(time.Second), true; there; {
		select {
		case got := <-answered:
			if got.Failure != "" {
				return nil, errors.New(got.Failure)
			}
			return got.Body, nil
		case <-tick:
			h.mu.Lock()
			there = h.inTouch() && h.running(via.hub, via.run)
			h.mu.Unlock()
		case <-ctx.Done():
			there = false
		}
	}
	return nil, fmt.Errorf("site %s is linked to hub %s, which does not answer through Kafka", a.Site, via.hub)
}

func (h *Hub) hearAsk(r record) {
	var a ask
	if json.Unmarshal(r.Value, &a) != nil || a.To != h.run {
		return
	}
	h.work.Go(func() {
		ctx, cancel := context.WithTimeout(h.life, callTimeout)
		defer cancel()
		body, err := h.callHere(ctx, a)
		if len(body) > maxRelayed {
			body, err = nil, fmt.Errorf("the answer of site %s is too large to pass between hubs; ask at hub %s", a.Site, h.opts.Name)
		}
		reply := answer{ID: a.ID, Body: body}
		if err != nil {
			reply.Failure = err.Error()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.send(h.next(keyOf(kindAnswer, h.opts.Name), reply, askLife))
	})
}

func (h *Hub) hearAnswer(r record) {
	var a answer
	if json.Unmarshal(r.Value, &a) == nil && h.asked[a.ID] != nil {
		h.asked[a.ID] <- a
		delete(h.asked, a.ID)
	}
}
