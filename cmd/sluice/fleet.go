package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/gateway/fleet/control"
	"sluice/gateway/status"
	"sluice/internal/config"
)

func fleetCommand() *cobra.Command {
	cmd := group("fleet", "At a hub: let sites join, change their configs, and see their faults",
		inviteCommand(), applyCommand(), fleetStatusCommand(), historyCommand(), rollbackCommand(), setCommand(), revokeCommand(), forgetCommand())
	addGatewayFlags(cmd)
	return cmd
}

// atHub returns the RunE of a command that calls the hub.
func atHub(run func(cmd *cobra.Command, hub *admin.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		hub, err := gatewayClient(cmd)
		if err != nil {
			return err
		}
		return run(cmd, hub, args)
	}
}

// durationFlag adds a flag that takes days too.
func durationFlag(cmd *cobra.Command, into *time.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		*into, err = config.ParseDuration(strings.ToLower(text))
		if err != nil || *into <= 0 {
			return errors.New("write a length of time above zero, like 30s, 5m or 7d")
		}
		return nil
	})
}

// traitFlags adds --label and --var. NAME=VALUE sets one, and NAME- removes it.
func traitFlags(cmd *cobra.Command, traits *control.Traits) {
	add := func(flag, usage string, into *map[string]*string) {
		cmd.Flags().Func(flag, usage, func(text string) error {
			if *into == nil {
				*into = map[string]*string{}
			}
			name, value, sets := strings.Cut(text, "=")
			switch {
			case sets:
				(*into)[name] = &value
			case strings.HasSuffix(name, "-"):
				(*into)[name[:len(name)-1]] = nil
			default:
				return errors.New("write NAME=VALUE, or NAME- to remove one")
			}
			return nil
		})
	}
	add("label", "a `NAME=VALUE` by which --sites can choose the site; may be repeated", &traits.Labels)
	add("var", "a `NAME=VALUE` that the site's configs read as ${NAME}; may be repeated", &traits.Variables)
}

func inviteCommand() *cobra.Command {
	var asked control.Invitation
	cmd := &cobra.Command{
		Use:   "invite SITE",
		Short: "Print a token by which a site can join",
		Long: `Print a token, alone on standard output, for sluice join at the site. It names the hubs, pins
their CA, and is good for this one name, once. If a site already has the name, its
certificate is revoked when the token is used, and the new machine gets its config.`,
		Example: `  sluice fleet invite plant-7
  sluice fleet invite plant-8 --label region=west --var PLC=10.8.0.5 --valid 7d`,
		Args: arguments(1, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) error {
			token, err := hub.Invite(cmd.Context(), args[0], asked)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), printable(token))
			}
			return err
		}),
	}
	traitFlags(cmd, &asked.Traits)
	durationFlag(cmd, &asked.Validity, "valid", "the `TIME` for which the token is good (default 1d)")
	return cmd
}

func setCommand() *cobra.Command {
	var change control.Traits
	cmd := &cobra.Command{
		Use:   "set SITE",
		Short: "Change a site's labels and variables",
		Long: `Change a site's labels and variables. NAME- removes one. The site gets its new
variables with the next sluice fleet apply.`,
		Example: "  sluice fleet set plant-7 --label region=west --var PLC=10.7.0.5 --var OLD-",
		Args:    arguments(1, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) error {
			return hub.SetTraits(cmd.Context(), args[0], change)
		}),
	}
	traitFlags(cmd, &change)
	cmd.MarkFlagsOneRequired("label", "var")
	return cmd
}

func revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke SITE",
		Short: "End a site's links at every hub, and refuse its certificate",
		Long: `End a site's links at every hub, and refuse its certificate and its unused tokens. The
site keeps what it has not sent, and sends it if it is invited and joins again.`,
		Example: "  sluice fleet revoke plant-7",
		Args:    arguments(1, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) error {
			if err := hub.Revoke(cmd.Context(), args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s is revoked\n", printable(args[0]))
			return nil
		}),
	}
}

func forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget SITE",
		Short: "Revoke a site, and take it off every list",
		Long: `Revoke a site, and take it off status, metrics and the console. A site that later joins
under its name starts with no config, labels or variables.`,
		Example: "  sluice fleet forget plant-7",
		Args:    arguments(1, 1),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, args []string) error {
			if err := hub.Forget(cmd.Context(), args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s is revoked and forgotten\n", printable(args[0]))
			return nil
		}),
	}
}

func fleetStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every site, worst first",
		Example: `  sluice fleet status
  sluice fleet status --json | jq '.sites["plant-7"].findings'`,
		Args: arguments(0, 0),
		RunE: atHub(func(cmd *cobra.Command, hub *admin.Client, _ []string) error {
			f, err := hub.Fleet(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), f)
			}
			printFleet(cmd.OutOrStdout(), f, time.Now())
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print everything, as JSON")
	return cmd
}

func printFleet(w io.Writer, f *status.Fleet, now time.Time) {
	if f.Unshared != "" {
		fmt.Fprintf(w, "This hub cannot hear from the others, so their sites may seem offline: %s\n\n", printable(f.Unshared))
	}
	if len(f.Sites) == 0 {
		fmt.Fprintln(w, "No site has joined yet; `sluice fleet invite SITE` prints a token")
		return
	}
	names, online, unknown := f.WorstFirst(), 0, 0
	t := newTable(w, "SITE", "STATE", "AS OF", "CONFIG", "BACKLOG", "DEAD", "FULL IN", "VERSION", "LABELS")
	for _, name := range names {
		site := f.Sites[name]
		state, asOf, backlog, dead, full := site.State, "", "", "", ""
		if site.State == status.SiteUnknown {
			unknown++
		}
		if site.State == status.SiteOnline {
			online++
			state, asOf = strings.TrimSuffix("online at "+site.Hub, " at "), "now"
		} else if !site.AsOf.IsZero() {
			asOf = span(now.Sub(site.AsOf)) + " ago"
		}
		if asOf != "" {
			backlog = fmt.Sprint(site.Backlog)
		}
		if asOf != "" && site.IsManaged {
			dead = fmt.Sprint(site.Dead)
		}
		if site.FullSeconds > 0 {
			full = seconds(site.FullSeconds)
		}
		var labels []string
		for label, value := range sorted(site.Labels) {
			labels = append(labels, label+"="+value)
		}
		t.row(name, state, asOf, configOf(site), backlog, dead, full, site.Version, strings.Join(labels, ","))
	}
	t.end()
	if unknown > 0 {
		fmt.Fprintf(w, "\nThis hub has just started, and does not know yet about %d of %s\n", unknown, count(len(names), "site"))
	} else {
		fmt.Fprintf(w, "\n%d of %s online\n", online, count(len(names), "site"))
	}
	if r := f.Rollout; r != nil {
		fmt.Fprintln(w, printable(describeRollout(*r)))
	}
	heading := "\nNeeds attention:\n"
	for _, name := range names {
		for _, finding := range f.Sites[name].Findings {
			fmt.Fprint(w, heading)
			heading = ""
			printFinding(w, "  "+printable(name)+": ", "    ", finding, now)
		}
	}
}

func configOf(site status.FleetSite) string {
	switch {
	case !site.IsManaged:
		return "not managed"
	case site.Trial != nil:
		return fmt.Sprintf("%s, trying rollout %d", cmp.Or(site.Config, "none"), site.Trial.Number)
	case site.Pending != 0:
		return fmt.Sprintf("%s, due rollout %d", cmp.Or(site.Config, "none"), site.Pending)
	}
	return site.Config
}
