package backlog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sluice/buffer"
	"sluice/egress/subscribers"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/routing"
	"sluice/routing/versions"
)

// Stranded sums up, for each name, the backlogs that a config has nothing to take from.
// The config must have the buffer's versions of its routes.
func Stranded(all []Backlog, c *conf.Config) (stranded []status.Stranded) {
	for _, b := range all {
		w := b.Waiting()
		if w.Backlog > 0 && b.Stranded(c) {
			stranded = addStranded(stranded, w)
		}
	}
	return stranded
}

func addStranded(all []status.Stranded, w status.Waiting) []status.Stranded {
	i := slices.IndexFunc(all, func(s status.Stranded) bool { return s.Name == w.Egress })
	if i < 0 {
		i, all = len(all), append(all, status.Stranded{Name: w.Egress})
	}
	all[i].Messages += w.Backlog
	all[i].Commands = all[i].Commands || w.Commands
	return all
}

// Rows lists the backlogs as the API does: those in the lanes once for each route.
func Rows(all []Backlog, c *conf.Config) []status.Waiting {
	rows := []status.Waiting{}
	for _, b := range all {
		w := b.Waiting()
		if w.Backlog == 0 {
			continue
		}
		var routes []string
		for _, ref := range w.Refs {
			routes = append(routes, c.Table().RouteName(ref))
		}
		if routes == nil {
			routes = []string{""}
		}
		for _, w.Route = range slices.Compact(slices.Sorted(slices.Values(routes))) {
			rows = append(rows, w)
		}
	}
	return rows
}

// Check returns what would be stranded under a config. It asks the gateway that is running
// on the data folder, if there is one.
func Check(ctx context.Context, c *conf.Config) (stranded []status.Stranded, err error) {
	err = withBacklogs(c, func(_ *buffer.Buffer, c *conf.Config, all []Backlog) error {
		stranded = Stranded(all, c)
		return nil
	})
	if errors.Is(err, buffer.ErrLocked) {
		stranded, err = checkRunning(ctx, c)
	}
	if err != nil && !errors.Is(err, errNoBuffer) {
		return nil, fmt.Errorf("the backlog was not checked: %w", err)
	}
	return stranded, nil
}

// checkRunning looks only for egresses, since a gateway that runs has stored its routes.
func checkRunning(ctx context.Context, c *conf.Config) (stranded []status.Stranded, err error) {
	client, err := c.AdminClient("")
	if err != nil {
		return nil, err
	}
	rows, err := client.Waiting(ctx)
	sameBacklog := func(a, b status.Waiting) bool { return a.Route != "" && a.Egress == b.Egress && b.Route != "" }
	for _, w := range slices.CompactFunc(rows, sameBacklog) {
		builtIn := w.Egress == subscribers.Name || routing.IsStage(w.Egress)
		if !builtIn && (!c.HasEgress(w.Egress) || w.Commands && !c.HasHub(w.Egress)) {
			stranded = addStranded(stranded, w)
		}
	}
	return stranded, err
}

// withBacklogs opens a stopped gateway's buffer. work gets the config with its stored versions.
func withBacklogs(c *conf.Config, work func(*buffer.Buffer, *conf.Config, []Backlog) error) error {
	return withBuffer(c, func(b *buffer.Buffer) error {
		adoption, err := versions.Adopt(b, c.Table())
		if err != nil {
			return err
		}
		all, err := In(b)
		if err != nil {
			return err
		}
		return work(b, c.WithTable(adoption.Table), all)
	})
}
