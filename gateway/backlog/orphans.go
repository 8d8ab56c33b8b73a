// Package backlog looks at what waits in a buffer, and gives it up when an operator says so.
package backlog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/link/hub"
	"sluice/gateway/status"
	"sluice/routing"
	"sluice/routing/stage"
)

// ErrUnchecked is Check's error when it cannot see into the buffer.
var ErrUnchecked = errors.New("the backlog was not checked")

// In lists the routes by which messages are still to be delivered.
func In(b *buffer.Buffer) ([]status.Waiting, error) {
	found, err := b.Waiting()
	all := make([]status.Waiting, 0, len(found))
	for _, w := range slices.DeleteFunc(found, func(w buffer.Waiting) bool { return w.Backlog == 0 }) {
		all = append(all, status.Waiting{Egress: w.Consumer, Route: w.Route, Backlog: w.Backlog})
	}
	for name, n := range egress.Stranded(b) {
		all = append(all, status.Waiting{Egress: name, Backlog: uint64(n)})
	}
	for name, n := range hub.Queued(b) {
		all = append(all, status.Waiting{Egress: name, Commands: true, Backlog: uint64(n)})
	}
	held, heldErr := stage.Held(b)
	for _, h := range held {
		all = append(all, status.Waiting{Egress: routing.Stage(h.Route), Rule: h.Rule, Backlog: h.Messages})
	}
	return all, errors.Join(err, heldErr)
}

// carriesOut reports whether c has the stage, and the rule in it, that w waits for.
func carriesOut(c *conf.Config, w status.Waiting) bool {
	route := c.Table().Route(strings.TrimPrefix(w.Egress, routing.StagePrefix))
	return route != nil && slices.ContainsFunc(route.Steps, func(s *routing.Step) bool { return w.Rule == "" || s.Name == w.Rule })
}

func describeRule(name string) string {
	if name == "" {
		return "rules that remember"
	}
	return "the rule " + name
}

// RefuseOrphans returns an error that names each backlog which c has no way to deliver.
func RefuseOrphans(c *conf.Config, waiting []status.Waiting) error {
	var lines []string
	for _, w := range waiting {
		release := "sluice buffer release " + shellWord(w.Egress)
		switch route, staged := strings.CutPrefix(w.Egress, routing.StagePrefix); {
		case staged && carriesOut(c, w):
			continue
		case staged:
			lines = append(lines, fmt.Sprintf("the config has no route %q with %s, but messages wait for that (%d); "+
				"put it back until they have passed, or give them up with: %s", route, describeRule(w.Rule), w.Backlog, release))
		case w.Commands && !c.HasHub(w.Egress):
			lines = append(lines, fmt.Sprintf("the config has no link ingress %q, but commands wait there for their sites (%d); "+
				"put it back until they are delivered, or give them up with: %s", w.Egress, w.Backlog, release))
		case !c.HasEgress(w.Egress):
			lines = append(lines, fmt.Sprintf("egress %q is not in the config, but messages wait for it (%d); "+
				"put it back until they are delivered, or give them up with: %s", w.Egress, heldFor(w.Egress, waiting), release))
		case w.Route != "" && !c.Sends(w.Route, w.Egress):
			lines = append(lines, fmt.Sprintf("the config has no route %q to egress %q, but messages wait to go that way; "+
				"put it back until they are delivered, or give them up with: %s --route %s", w.Route, w.Egress, release, shellWord(w.Route)))
		default:
			continue
		}
		if c.File != "" {
			lines[len(lines)-1] += " -c " + shellWord(c.File)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(slices.Compact(lines), "\n"))
}

// heldFor counts an egress's backlog, parked messages, dead letters and queued commands.
func heldFor(name string, waiting []status.Waiting) uint64 {
	var inLanes, setAside uint64
	for _, w := range waiting {
		if w.Egress == name && w.Route == "" {
			setAside += w.Backlog
		} else if w.Egress == name {
			inLanes = w.Backlog
		}
	}
	return inLanes + setAside
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Check returns the error that Start would if c orphans a backlog. It asks
// the gateway that is running on the data folder, if there is one.
func Check(ctx context.Context, c *conf.Config) error {
	var waiting []status.Waiting
	err := withBuffer(c, func(b *buffer.Buffer) (err error) {
		waiting, err = In(b)
		return err
	})
	if errors.Is(err, buffer.ErrLocked) {
		var client *admin.Client
		if client, err = c.AdminClient(); err == nil {
			waiting, err = client.Waiting(ctx)
		}
	}
	if err != nil && !errors.Is(err, errNoBuffer) {
		return fmt.Errorf("%w: %w", ErrUnchecked, err)
	}
	return RefuseOrphans(c, waiting)
}
