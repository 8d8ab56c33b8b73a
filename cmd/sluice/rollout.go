package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
)

func orderFlags(cmd *cobra.Command, order *control.Order) {
	cmd.Flags().StringVar(&order.Sites, "sites", "", "a `PATTERN` of names and labels, such as \"plant-*\", a,b or region=west")
	cmd.Flags().BoolVar(&order.DryRun, "dry-run", false, "have each site check it and say what would change, and change nothing")
	cmd.Flags().StringVar(&order.Waves, "waves", control.DefaultWaves, "the `COUNTS` of sites that have it after each wave; a last wave takes the rest")
	durationFlag(cmd, &order.Soak, "soak", "the `TIME` for which a site must run it with no new fault (default 5s)")
}

func applyCommand() *cobra.Command {
	var order control.Order
	var also []string
	cmd := &cobra.Command{
		Use:   "apply FILE --sites PATTERN",
		Short: "Roll a config out to sites",
		Long: `Send FILE, and the files that it names, to the chosen sites. It has the keys ingress,
egress, routes and tenants, and its routes may name the site's link, central.

Every site that is online checks it first, and if one refuses, nothing changes. It then goes
out in waves, and stops at the first in which a site fails. A site that gains a fault, or
loses its hub, goes back to its last good config by itself. An offline site gets the config
when it returns.

The command exits with 0 once every chosen site that is online runs the config. The
rollout goes on if the command is interrupted.`,
		Example: `  sluice fleet apply site.yaml --sites "plant-*"
  sluice fleet apply site.yaml --sites region=west --dry-run
  sluice fleet apply site.yaml --sites "*" --waves 5,25% --soak 10m`,
		Args: arguments(1, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) error {
			if order.Sites == "" {
				return errors.New(`say which sites, such as --sites "plant-*", --sites region=west or --sites "*"`)
			}
			named, err := conf.Preview(args[0])
			if err != nil {
				return err
			}
			bundle, err := fleet.Gather(args[0], append(named, also...))
			if err != nil {
				return err
			}
			order.Config, err = bundle.Pack()
			if err != nil {
				return err
			}
			return roll(cmd, hub, order)
		}),
	}
	orderFlags(cmd, &order)
	cmd.Flags().StringArrayVar(&also, "with", nil, "also send this `PATH` in FILE's folder, such as one whose name has a variable; may be repeated")
	return cmd
}

func rollbackCommand() *cobra.Command {
	var order control.Order
	cmd := &cobra.Command{
		Use:   "rollback [NUMBER]",
		Short: "Undo the latest rollout, or go back to an earlier one",
		Long: `Give the sites of the latest rollout the configs and variables that they had before it. With
a NUMBER from sluice fleet history, give that rollout's sites what it gave them. Either is
a rollout of its own, with the same checks and waves.`,
		Example: `  sluice fleet rollback
  sluice fleet rollback 12 --sites plant-7`,
		Args: arguments(0, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) (err error) {
			if len(args) > 0 {
				order.To, err = strconv.Atoi(args[0])
			}
			if len(args) > 0 && (err != nil || order.To < 1) {
				return fmt.Errorf("%q is not the number of a rollout; `sluice fleet history` lists them, and --sites chooses sites", args[0])
			}
			return roll(cmd, hub, order)
		}),
	}
	orderFlags(cmd, &order)
	return cmd
}

func roll(cmd *cobra.Command, hub *admin.Client, order control.Order) error {
	stop := showProgress(cmd.ErrOrStderr(), func() string { return "waiting for the sites to check it" })
	outcome, err := hub.Roll(cmd.Context(), order)
	stop()
	if err != nil {
		return err
	}
	refusals := printVerdicts(cmd.OutOrStdout(), outcome)
	switch {
	case len(refusals) > 0:
		return errors.New("nothing has changed, since the config does not check\n" + strings.Join(refusals, "\n"))
	case outcome.Rollout == nil:
		return nil
	}
	return follow(cmd.Context(), cmd.OutOrStdout(), hub, *outcome.Rollout)
}

// printVerdicts tells what would change, once for all the sites that say the same, and returns the refusals.
func printVerdicts(w io.Writer, outcome *control.Outcome) (refusals []string) {
	accepted, refused := map[string][]string{}, map[string][]string{}
	for site, v := range sorted(outcome.Verdicts) {
		if v.Refusal != "" {
			refused[v.Refusal] = append(refused[v.Refusal], site)
			continue
		}
		lines := cmp.Or(strings.Join(slices.Concat(v.Changes, v.Warnings), "\n"), "no change")
		accepted[lines] = append(accepted[lines], site)
	}
	indented := func(sites []string, lines string) string {
		return printableLines(someOf(sites) + ":\n  " + strings.ReplaceAll(lines, "\n", "\n  "))
	}
	for lines, sites := range sorted(accepted) {
		fmt.Fprintln(w, indented(sites, lines))
	}
	for _, why := range sorted(outcome.Unchecked) {
		fmt.Fprintln(w, "not checked:", printable(why))
	}
	for lines, sites := range sorted(refused) {
		refusals = append(refusals, indented(sites, lines))
	}
	return refusals
}

func someOf(sites []string) string {
	const most = 10
	if len(sites) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(sites[:most], ", "), len(sites)-most)
	}
	return strings.Join(sites, ", ")
}

const (
	followEvery = 200 * time.Millisecond
	hubPatience = 10 * time.Second
)

// follow prints a rollout's progress until it is over: each wave, and within one at most every few seconds.
func follow(ctx context.Context, w io.Writer, hub *admin.Client, r status.Rollout) error {
	var shown status.Rollout
	var shownAt time.Time
	for heard := time.Now(); r.State == status.RolloutRunning; {
		if r.Wave != shown.Wave || r != shown && time.Since(shownAt) > reportEvery {
			fmt.Fprintln(w, printable(describeRollout(r)))
			shown, shownAt = r, time.Now()
		}
		time.Sleep(followEvery)
		latest, err := hub.Rollouts(ctx, r.ID, 1)
		switch {
		case len(latest) == 1:
			r, heard = latest[0], time.Now()
		case ctx.Err() != nil || time.Since(heard) > hubPatience:
			return errors.Join(err, fmt.Errorf("rollout %d goes on at any hub that runs; `sluice fleet history` shows how far it is", r.Number))
		}
	}
	if r.State == status.RolloutStopped {
		return errors.New(describeRollout(r) + "\nA site that failed runs its last good config. `sluice fleet rollback` takes the others back too")
	}
	fmt.Fprintln(w, printable(describeRollout(r)))
	return nil
}

func tally(r status.Rollout) string {
	counts := []string{fmt.Sprint(r.Running, " running")}
	for i, n := range []int{r.Trying, r.Failed, r.Waiting, r.Offline, r.Replaced} {
		if n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", []string{"trying", "failed", "not begun", "offline", "replaced since"}[i]))
		}
	}
	return strings.Join(counts, ", ")
}

func describeRollout(r status.Rollout) string {
	switch r.State {
	case status.RolloutDone:
		return fmt.Sprintf("Rollout %d is done: %s", r.Number, tally(r))
	case status.RolloutStopped:
		return fmt.Sprintf("Rollout %d stopped in wave %d of %d, with %s: %s", r.Number, r.Wave, r.Waves, tally(r), r.Cause)
	}
	return fmt.Sprintf("Rollout %d, wave %d of %d: %s", r.Number, r.Wave, r.Waves, tally(r))
}

func historyCommand() *cobra.Command {
	var asJSON bool
	var limit int
	cmd := &cobra.Command{
		Use:     "history",
		Short:   "List the rollouts, and how each went",
		Example: "  sluice fleet history",
		Args:    arguments(0, 0),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, _ []string) error {
			all, err := hub.Rollouts(cmd.Context(), 0, limit)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), all)
			}
			t := newTable(cmd.OutOrStdout(), "ROLLOUT", "TIME", "BY", "WHAT", "CONFIG", "CHOSEN", "STATE", "SITES", "CAUSE")
			for _, r := range all {
				t.row(r.Number, r.Time.Format(time.DateTime), r.By, r.What, r.Config, r.Chosen, r.State, tally(r), r.Cause)
			}
			t.end()
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print them as JSON")
	cmd.Flags().IntVarP(&limit, "limit", "n", 50, "list at most this `NUMBER`, the latest")
	return cmd
}
