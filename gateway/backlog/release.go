package backlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/conf"
	"sluice/gateway/link/hub"
	"sluice/gateway/status"
	"sluice/routing"
	"sluice/routing/stage"
)

// Release gives up what waits for an egress in a stopped gateway's buffer: all of
// it, or what came by one route. It refuses while c could still deliver that. It
// returns how many messages the egress had.
func Release(ctx context.Context, c *conf.Config, name, route string) (held uint64, err error) {
	switch {
	case strings.HasPrefix(name, routing.StagePrefix):
		return releaseStage(ctx, c, name)
	case route == "" && c.HasEgress(name):
		if held, err = releaseCommands(ctx, c, name); held > 0 {
			return held, err
		}
		return 0, fmt.Errorf("egress %q is still in the config, so its backlog can be delivered; remove it first", name)
	case route != "" && c.Sends(route, name):
		return 0, fmt.Errorf("route %q still sends to egress %q, so its backlog can be delivered; remove it first", route, name)
	case route != "" && !c.HasEgress(name):
		return 0, fmt.Errorf("egress %q is not in the config, so none of its backlog can be delivered; leave out --route", name)
	}
	err = withBuffer(c, func(b *buffer.Buffer) error {
		waiting, err := In(b)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(waiting, func(w status.Waiting) bool { return w.Egress == name && (route == "" || w.Route == route) }) {
			return errors.New("no such backlog is waiting; `sluice check` names those that need releasing")
		}
		held = heldFor(name, waiting)
		if err := b.Release(ctx, name, route); err != nil || route != "" {
			return err
		}
		return errors.Join(egress.Abandon(ctx, b, name), hub.Abandon(ctx, b, name))
	})
	return held, explainLock(c, err)
}

// releaseStage gives up what waits in a stage for rules that c lacks, and keeps the rest.
func releaseStage(ctx context.Context, c *conf.Config, name string) (held uint64, err error) {
	err = withBuffer(c, func(b *buffer.Buffer) error {
		waiting, err := In(b)
		for _, w := range waiting {
			if err != nil || w.Egress != name || carriesOut(c, w) {
				continue
			}
			if held += w.Backlog; w.Rule == "" {
				err = b.Release(ctx, name, "")
			} else {
				err = stage.Abandon(ctx, b, strings.TrimPrefix(name, routing.StagePrefix), w.Rule)
			}
		}
		if err == nil && held == 0 {
			return errors.New("no such backlog is stranded; `sluice check` names those that need releasing")
		}
		return err
	})
	return held, explainLock(c, err)
}

// releaseCommands is for a link ingress whose name has gone to another kind of egress.
func releaseCommands(ctx context.Context, c *conf.Config, name string) (held uint64, err error) {
	if c.HasHub(name) {
		return 0, nil
	}
	err = withBuffer(c, func(b *buffer.Buffer) error {
		held = uint64(hub.Queued(b)[name])
		return hub.Abandon(ctx, b, name)
	})
	return held, err
}
