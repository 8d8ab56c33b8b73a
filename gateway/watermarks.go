package gateway

import (
	"context"
	"errors"
	"time"

	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/stage"
)

// relayPatience bounds the wait for a site further out when a hub asks. A link has few requests
// open at once, and sites that are offline must not hold them all.
const relayPatience = 10 * time.Second

// A watermarker is a link ingress.
type watermarker interface {
	Knows(site string) (known, linked bool)
	Watermark(ctx context.Context, site string, q shared.WatermarkQuery) (shared.Watermark, error)
}

// Watermark makes a wiring the stage.Sites of its stages.
func (w *wiring) Watermark(ctx context.Context, path []string, lane message.Lane) (int64, error) {
	nearest := path[len(path)-1]
	var hub watermarker
	for _, p := range w.parts {
		if server, ok := p.opened.Server.(watermarker); ok {
			if known, linked := server.Knows(nearest); known && (hub == nil || linked) {
				hub = server
			}
		}
	}
	if hub == nil {
		return 0, stage.ErrUntold
	}
	mark, err := hub.Watermark(ctx, nearest, shared.WatermarkQuery{Path: path[:len(path)-1], Lane: lane})
	if mark.Untold {
		return 0, stage.ErrUntold
	}
	return mark.Time, err
}

// answers are what a hub can ask of this site, over the link of an egress.
func (g *Gateway) answers(egress string) link.Handlers {
	return link.Handlers{shared.RequestWatermark: g.tellWatermark(egress)}
}

// tellWatermark answers a hub. It takes the time first, and then waits until all that is here
// has gone through the rules and up the link of this egress.
func (g *Gateway) tellWatermark(egress string) link.Handler {
	return link.Answer(func(ctx context.Context, _ *link.Conn, q shared.WatermarkQuery) (mark shared.Watermark, err error) {
		w := g.current()
		if q.Lane >= message.Lanes {
			return mark, errors.New("there is no such lane")
		}
		mark.Time = g.buffer.Date().Add(-stage.Grace).UnixNano()
		if len(q.Path) > 0 {
			asking, cancel := context.WithTimeout(ctx, relayPatience)
			defer cancel()
			mark.Time, err = w.Watermark(asking, q.Path, q.Lane)
			mark.Untold = errors.Is(err, stage.ErrUntold)
		}
		if err != nil && !mark.Untold {
			return mark, err
		}
		var stages []string
		for lineage := range w.stages {
			stages = append(stages, routing.Stage(lineage))
		}
		if err := g.buffer.Passed(ctx, g.buffer.Latest(), stages...); err != nil {
			return mark, err
		}
		return mark, g.buffer.Passed(ctx, g.buffer.Latest().Lane(q.Lane), egress)
	})
}
