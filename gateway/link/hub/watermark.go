package hub

import (
	"context"
	"errors"
	"fmt"
	"time"

	shared "sluice/gateway/link"
	"sluice/internal/link"
)

// Knows reports whether a site has ever linked to this hub, and whether it does now.
func (s *Server) Knows(name string) (known, linked bool) {
	site, known := s.lookUp(name)
	return known, site.Connected
}

func (s *Server) lookUp(name string) (site link.Site, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.sites[name]; st != nil {
		return s.judge(st), true
	}
	return site, false
}

// Watermark asks a site that links to this hub, and waits while it is offline.
func (s *Server) Watermark(ctx context.Context, name string, q shared.WatermarkQuery) (shared.Watermark, error) {
	for ctx.Err() == nil {
		if site, _ := s.lookUp(name); !site.Connected && !site.Offline && site.Elsewhere != "" {
			return shared.Watermark{Untold: true}, nil // the rest of its messages go to that hub
		}
		waiting, cancel := context.WithTimeout(ctx, time.Minute)
		conn, err := s.Conn(waiting, name)
		cancel()
		if err == nil {
			return s.askWatermark(ctx, conn, q)
		}
	}
	return shared.Watermark{}, ctx.Err()
}

func (s *Server) askWatermark(ctx context.Context, conn *link.Conn, q shared.WatermarkQuery) (shared.Watermark, error) {
	mark, err := link.Call[shared.Watermark](ctx, conn, shared.RequestWatermark, q)
	if !errors.Is(err, link.ErrUnsupported) {
		return mark, err
	}
	if site, _ := s.lookUp(conn.Site); site.Backlog > 0 {
		return mark, fmt.Errorf("site %q is too old to tell its time, and still has a backlog", conn.Site)
	}
	return shared.Watermark{Untold: true}, nil
}
