// Package hub is the listening end of site links. Its Server takes the edges' messages,
// and its Outbox keeps and sends their commands.
//
// The Server keeps in the buffer:
//
//	link/NAME/site/SITE                 when a site was last seen, as JSON
//	link/NAME/cursor/SITE/EGRESS/LANE   what the hub has stored of a site's lane
//	link/NAME/used/SITE/EGRESS/LANE     the consumers that the lane's messages have gone to
//	link/NAME/back/SITE/EGRESS/LANE     what the hub last handed back, as JSON
package hub

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/link"
)

// A Server is a hub's listener.
type Server struct {
	cfg      Config
	input    *ingress.Input
	buffer   *buffer.Buffer
	loops    func() map[string]*egress.Loop
	started  time.Time
	commands *Outbox
	prefix   string
	links    *link.Listener
	streams  net.Listener
	fleet    link.Management

	surveys sync.Map // by link egress

	leaving sync.WaitGroup // one for each link admitted and not yet cleared away

	mu      sync.Mutex // guards the rest, and each site's fields
	sites   map[string]*site
	linked  chan struct{} // closed and replaced when a link is admitted
	stalled chan struct{} // closed and replaced every second or so while an egress is stalled
}

// Options are what a hub needs of its site.
type Options struct {
	Input  *ingress.Input
	Buffer *buffer.Buffer
	// Egresses returns the loops of this site's egresses, by name.
	Egresses func() map[string]*egress.Loop
	// Fleet is nil unless this hub lets sites join.
	Fleet *link.Management

	// Streams, if set, replaces the network.
	Streams net.Listener
}

// Open binds the hub's port. The caller serves it, and closes its Outbox last.
func Open(cfg Config, opts Options) (*Server, error) {
	secure, err := cfg.TLS.Server()
	if err != nil {
		return nil, err
	}
	input := opts.Input
	s := &Server{
		cfg: cfg, input: input, buffer: opts.Buffer, loops: opts.Egresses, started: time.Now(),
		prefix: storePrefix + input.Name + "/", streams: opts.Streams, linked: make(chan struct{}), stalled: make(chan struct{}),
	}
	if s.streams == nil { // The turns are the process's, which a simulated network must not wait on.
		ingress.PaceHandshakes(secure)
	}
	s.links = link.NewListener(input.Site(), secure, hub{s})
	s.links.Memory = link.NewMemory(input.Budget())
	if opts.Fleet != nil {
		s.fleet = *opts.Fleet
	}
	s.links.Handlers, s.links.Enroller, s.links.Stopping = s.handlers(s.fleet.Handlers), s.fleet.Enroller, s.handOver
	if err := s.loadSites(); err != nil {
		return nil, fmt.Errorf("reading the list of sites: %w", err)
	}
	if s.streams == nil {
		s.links.Enter = input.Enter
		bound, err := s.links.Bind(cfg.Listen, cfg.Transport != link.TCP)
		if err != nil {
			return nil, err
		}
		s.streams = ingress.Paced(ingress.BehindProxies(input.Limit(bound), cfg.ProxyFrom))
	}
	s.commands = NewOutbox(cfg.Queue, input.Name, opts.Buffer, input.Log)
	return s, nil
}

// Outbox returns the destination of the commands for this hub's sites.
func (s *Server) Outbox() *Outbox { return s.commands }

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.streams.Addr() }

// Serve takes links until ctx ends, and then hands each edge over.
func (s *Server) Serve(ctx context.Context) error {
	var serving sync.WaitGroup
	serving.Go(func() { s.watch(ctx) })
	serving.Go(func() { s.links.ServeQUIC(ctx) })
	ingress.Accept(ctx, s.streams, s.links.ServeStream)
	serving.Wait()
	s.leaving.Wait()
	s.links.Close()
	return nil
}
