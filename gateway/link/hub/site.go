package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	shared "sluice/gateway/link"
	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A site has at most one link. Server.mu guards its fields.
type site struct {
	past     link.Site     // without what the present link has added
	entering chan struct{} // held while a link is being admitted
	present  *session
	heard    bool // it has had its link here since the hub started
}

func newSite(past link.Site) *site { return &site{past: past, entering: make(chan struct{}, 1)} }

func (st *site) status() link.Site {
	s := st.past
	if e := st.present; e != nil {
		c, stats := e.conn, e.conn.Stats()
		s.Connected, s.LastSeen = c.Err() == nil && !c.Visit, time.Now().Add(-stats.Silence).Round(time.Second)
		s.Address, s.Transport, s.Version, s.Protocol = c.Address, c.Transport, c.Release, c.Version
		s.Roams = c.Roams
		s.Backlog, s.LagSeconds = stats.Backlog, stats.Lag.Seconds()
		s.Messages, s.BytesIn, s.BytesOut = s.Messages+e.messages.Load(), s.BytesIn+stats.BytesIn, s.BytesOut+stats.BytesOut
	}
	return s
}

// Sites returns every site that has ever connected, or that commands wait for.
func (s *Server) Sites() map[string]link.Site {
	s.mu.Lock()
	all := make(map[string]link.Site, len(s.sites))
	for name, st := range s.sites {
		all[name] = s.judge(st)
	}
	s.mu.Unlock()
	s.commands.Tally(func(name string, waiting int, expired uint64) {
		site, known := all[name]
		site.Offline = site.Offline || !known
		site.Commands, site.CommandsExpired = site.Commands+waiting, site.CommandsExpired+expired
		all[name] = site
	})
	return all
}

// An edge tries a hub that has been away at least every five minutes.
const restartGrace = 6 * time.Minute

// judge decides whether a site that is not connected is offline, or with another hub.
func (s *Server) judge(st *site) link.Site {
	site := st.status()
	if site.Connected || time.Since(site.LastSeen) > 2*shared.VisitEvery {
		site.Elsewhere = ""
	}
	unheard := site.Roams && !st.heard && time.Since(s.started) < restartGrace
	site.Offline = !site.Connected && site.Elsewhere == "" && !unheard && (st.present == nil || !st.present.conn.Visit)
	return site
}

// sessionOf returns a link's session, or nil.
func (s *Server) sessionOf(c *link.Conn) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.sites[c.Site]; st != nil && st.present != nil && st.present.conn == c {
		return st.present
	}
	return nil
}

// Conn returns a site's link, once it has one that is not just a visit.
func (s *Server) Conn(ctx context.Context, name string) (*link.Conn, error) {
	for {
		var conn *link.Conn
		s.mu.Lock()
		if st := s.sites[name]; st != nil && st.present != nil {
			conn = st.present.conn
		}
		linked := s.linked
		s.mu.Unlock()
		if conn != nil && conn.Err() == nil && !conn.Visit {
			return conn, nil
		}
		select {
		case <-linked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Server) loadSites() error {
	s.sites = map[string]*site{}
	return s.input.Scan(s.prefix+"site/", func(key string, value []byte) error {
		var past link.Site
		err := json.Unmarshal(value, &past)
		past.Connected, past.Messages, past.BytesIn, past.BytesOut = false, 0, 0, 0
		s.sites[strings.TrimPrefix(key, s.prefix+"site/")] = newSite(past)
		return err
	})
}

// save returns once the site's record is on disk, and with it all that came before.
func (s *Server) save(ctx context.Context, name string, status link.Site) error {
	record, err := json.Marshal(status)
	if err != nil {
		return err
	}
	p := s.input.Publisher("")
	p.Put(s.prefix+"site/"+name, record)
	receipt, err := p.Submit(ctx)
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

// hub keeps the methods of link.Hub out of Server's.
type hub struct{ *Server }

func (h hub) Refused(address string, reason error) { h.input.Refused(reason, "address", address) }

var errAlreadyHere = errors.New("this edge is already linked to this hub")

func (h hub) Admit(c *link.Conn) (_ link.Receiver, stored [message.Lanes]message.Cursor, err error) {
	defer func() {
		if err != nil && !errors.Is(err, errAlreadyHere) && c.Err() == nil {
			h.Refused(c.Address, err)
		}
	}()
	if c.Site == h.input.Site() {
		return nil, stored, fmt.Errorf("the edge and the hub are both site %q; give each a name of its own", c.Site)
	}
	if h.fleet.Linked != nil {
		if err := h.fleet.Linked(c); err != nil {
			return nil, stored, err
		}
	}
	principal, err := h.input.Login(c.Context(), ingress.Credentials{Site: true, Client: c.Site, Address: c.Address, TLS: c.TLS, Request: c.Visit})
	if err != nil {
		return nil, stored, err
	}
	principal.Watch(c.Close)
	context.AfterFunc(c.Context(), func() {
		principal.Ended(c.Err())
		principal.Close()
	})
	h.mu.Lock()
	st := h.sites[c.Site]
	if st == nil {
		st = newSite(link.Site{})
		h.sites[c.Site] = st
	}
	h.mu.Unlock()
	select {
	case st.entering <- struct{}{}:
		defer func() { <-st.entering }()
	case <-c.Context().Done():
		return nil, stored, c.Err()
	}
	if err := h.makeWay(st, c); err != nil {
		return nil, stored, err
	}

	e := newSession(c.Context(), h.Server, c)
	h.mu.Lock()
	st.present = e
	if !c.Visit {
		st.past.Elsewhere, st.heard = "", true
	}
	close(h.linked)
	h.linked = make(chan struct{})
	status := st.status()
	h.mu.Unlock()
	// Saving first means that the cursors read next are synced, and are the last link's last.
	err = h.save(c.Context(), c.Site, status)
	if err == nil {
		stored, err = e.resume()
	}
	h.host(st, e, err == nil)
	return e, stored, err
}

// makeWay ends the site's earlier link, unless that is another edge and is alive.
func (s *Server) makeWay(st *site, c *link.Conn) error {
	s.mu.Lock()
	e := st.present
	s.mu.Unlock()
	if e == nil {
		return nil
	}
	old := e.conn
	switch {
	case old.Err() != nil:
	case old.Run == c.Run && old.Egress == c.Egress:
		if c.Visit {
			return errAlreadyHere
		}
	case !old.Answers():
	case old.Run == c.Run:
		return fmt.Errorf("site %q is already linked to this hub by its egress %.80q; use one link egress for each hub", c.Site, old.Egress)
	default:
		return fmt.Errorf("two live edges are named %q, at %s and at %s, and the first keeps the link; give each a site name and a certificate of its own",
			c.Site, old.Address, c.Address)
	}
	e.conn.Close(fmt.Errorf("site %q has connected again, from %s", c.Site, c.Address))
	<-e.gone
	return nil
}

// host sends an admitted link its commands, and clears up once it has ended.
func (s *Server) host(st *site, e *session, admitted bool) {
	c, closed, commandsStopped := e.conn, s.input.Connected(), func() {}
	if admitted {
		commandsStopped = s.commands.Serve(c)
		<-e.finishing
	}
	log := s.input.Log.Info
	if c.Visit {
		log = s.input.Log.Debug
	}
	log("site connected", "site", c.Site, "address", c.Address, "transport", c.Transport, "version", c.Release)
	s.leaving.Add(1)
	context.AfterFunc(c.Context(), func() {
		defer s.leaving.Done()
		defer close(e.gone)
		<-c.Ended()
		commandsStopped()
		if admitted { // The next link must find the cursors as a hand-back leaves them.
			e.finishing <- struct{}{}
		}
		e.telling.Wait()
		closed()
		log("site disconnected", "site", c.Site, "cause", c.Err())
		s.mu.Lock()
		status := st.status()
		st.past, st.present = status, nil
		s.mu.Unlock()
		_ = s.save(context.Background(), c.Site, status) // a disk that fails is reported by the buffer
	})
}
