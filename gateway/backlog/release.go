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
	"sluice/gateway/status"
	"sluice/routing"
	"sluice/routing/stage"
)

// Release deletes what waits in a stopped gateway's buffer for an egress or a route's stage:
// all of it, or what came by one route. It deletes only what waits for something that the
// config no longer has. It returns how many messages, unless a route is named.
func Release(ctx context.Context, c *conf.Config, name, route string) (released uint64, err error) {
	if route != "" && c.Sends(route, name) {
		return 0, fmt.Errorf("route %q still sends to egress %q, so its backlog can be delivered; remove it first", route, name)
	}
	err = withBacklogs(c, func(b *buffer.Buffer, stored *conf.Config, all []Backlog) error {
		table := stored.Table()
		if renamed := table.Route(strings.TrimPrefix(name, routing.StagePrefix)); renamed != nil && routing.IsStage(name) {
			name = routing.Stage(renamed.Lineage)
		}
		var chosen func(ref string) bool
		if route != "" {
			chosen = func(ref string) bool { return table.RouteName(ref) == route }
		}
		if released, err = releaseQueued(ctx, b, table, name); err != nil {
			return err
		}
		all = slices.DeleteFunc(all, func(each Backlog) bool { return each.Waiting().Egress != name || !unwanted(each, c, table, chosen) })
		if len(all) == 0 && released > 0 {
			return nil
		}
		if len(all) == 0 && route == "" && c.HasEgress(name) {
			return fmt.Errorf("egress %q is still in the config, so its backlog can be delivered; remove it first", name)
		}
		if len(all) == 0 {
			return errors.New("no such backlog waits for something that the config lacks; `sluice check` names those that are stranded")
		}
		for _, each := range all {
			n, err := each.Release(ctx, chosen)
			released += n
			if err != nil {
				return err
			}
		}
		if route != "" || c.HasEgress(name) {
			return nil
		}
		return egress.Forget(ctx, b, name)
	})
	return released, explainLock(c, err)
}

// releaseQueued gives up the other sites' messages that wait in the queue for the steps that a route no longer has.
func releaseQueued(ctx context.Context, b *buffer.Buffer, table *routing.Table, name string) (uint64, error) {
	lineage, inStage := strings.CutPrefix(name, routing.StagePrefix)
	h := table.History(lineage)
	if !inStage || h == nil || lineage == routing.Queue || hasSteps(h) {
		return 0, nil
	}
	return stage.ReleaseQueued(ctx, b, h)
}

func hasSteps(h *routing.History) bool { return h != nil && h.InForce && len(h.Last().Steps) > 0 }

// unwanted reports whether a backlog has messages of the chosen routes, or with no choice
// whether it waits for something that the config file itself no longer has.
func unwanted(b Backlog, file *conf.Config, table *routing.Table, chosen func(string) bool) (found bool) {
	w := b.Waiting()
	lineage, inStage := strings.CutPrefix(w.Egress, routing.StagePrefix)
	switch {
	case w.Backlog == 0:
		return false
	case inStage && lineage == routing.Queue:
		return table.History(lineage) == nil // Otherwise it has the messages of routes that are in force.
	case inStage:
		h := table.History(lineage)
		return !hasSteps(h) || w.Kind == status.Held && h.Last().StepOf(w.Rule) < 0
	case chosen == nil:
		return b.Stranded(file)
	}
	err := b.Versions(func(ref string) bool {
		found = chosen(ref)
		return !found
	})
	return found || err != nil // Release then meets the error too
}
