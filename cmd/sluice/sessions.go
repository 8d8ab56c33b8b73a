package main

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/internal/broker"
)

func sessionsCommand() *cobra.Command {
	cmd := group("sessions", "See what waits for local subscribers, and end their sessions",
		sessionsListCommand(), sessionsShowCommand(), sessionsDropCommand())
	addAdminFlag(cmd)
	return cmd
}

func sessionsListCommand() *cobra.Command {
	var asJSON bool
	var limit int
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List sessions, shared subscriptions and queues, those with most waiting first",
		Example: `  sluice sessions list
  sluice sessions list --json | jq -r '.[] | select(.connected | not) | .name'`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			if asJSON && !cmd.Flags().Changed("limit") {
				limit = 0
			}
			sessions, total, err := client.Sessions(cmd.Context(), max(limit, 0))
			if err != nil {
				return err
			}
			if total > len(sessions) {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the largest %d of %d; --limit 0 lists all.\n", len(sessions), total)
			}
			w := cmd.OutOrStdout()
			switch {
			case asJSON:
				return printJSON(w, sessions)
			case len(sessions) == 0:
				fmt.Fprintln(w, "No sessions.")
			default:
				t := newTable(w, "ID", "NAME", "USER", "KIND", "CONNECTED", "MESSAGES", "SIZE", "QUIET")
				for _, s := range sessions {
					t.row(s.ID, s.Name, sessionOwner(s), s.Kind, yesOrNo(s.Connected), s.Messages, humanize.IBytes(uint64(s.Bytes)), wholeSeconds(s.QuietSeconds))
				}
				t.end()
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, of all unless --limit is given")
	cmd.Flags().IntVar(&limit, "limit", 100, "list at most `N`, or all if 0")
	return cmd
}

func sessionsShowCommand() *cobra.Command {
	var asJSON bool
	var id uint64
	cmd := &cobra.Command{
		Use:     "show (NAME | --id ID)",
		Short:   "Show one session with its subscriptions, or one queue with its consumers",
		Example: "  sluice sessions show historian\n  sluice sessions show '$queue/jobs'",
		Args:    arguments(0, 1),
		RunE: func(cmd *cobra.Command, names []string) error {
			client, ids, err := findSessions(cmd, names, id)
			if err != nil {
				return err
			}
			s, err := client.Session(cmd.Context(), ids[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), s)
			}
			t := newTable(cmd.OutOrStdout(), "Name:", s.Name)
			t.row("ID:", s.ID)
			t.row("User:", sessionOwner(s))
			t.row("Kind:", s.Kind)
			t.row("Connected:", yesOrNo(s.Connected))
			t.row("Waiting:", fmt.Sprintf("%s of %s, %d in flight", count(s.Messages, "message"), humanize.IBytes(uint64(s.Bytes)), s.InFlight))
			t.row("Quiet for:", wholeSeconds(s.QuietSeconds))
			if s.ExpirySeconds > 0 {
				t.row("Expiry:", wholeSeconds(s.ExpirySeconds))
			}
			for _, sub := range s.Subscriptions {
				t.row("Subscription:", fmt.Sprintf("%s at QoS %d", sub.Filter, sub.QoS))
			}
			for _, member := range s.Members {
				t.row("Member:", member)
			}
			t.end()
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	addSessionIDFlag(cmd, &id)
	return cmd
}

func sessionsDropCommand() *cobra.Command {
	var asJSON bool
	var id uint64
	cmd := &cobra.Command{
		Use:     "drop (NAME... | --id ID)",
		Short:   "End sessions, or empty queues, and delete their messages for good",
		Example: "  sluice sessions drop old-laptop\n  sluice sessions drop '$queue/jobs'",
		Args:    arguments(0, math.MaxInt),
		RunE: func(cmd *cobra.Command, names []string) error {
			client, ids, err := findSessions(cmd, names, id)
			if err != nil {
				return err
			}
			var dropped []broker.Session
			for _, id := range ids {
				was, err := client.DropSession(cmd.Context(), id)
				if err != nil {
					return err
				}
				dropped = append(dropped, was)
				verb := "Dropped"
				if was.Kind == broker.KindQueue || was.Kind == broker.KindShared {
					verb = "Emptied"
				}
				if !asJSON {
					fmt.Fprintf(cmd.OutOrStdout(), "%s %s, which had %s.\n", verb, was.Label(), count(was.Messages, "message"))
				}
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), dropped)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array of what was dropped")
	addSessionIDFlag(cmd, &id)
	return cmd
}

func addSessionIDFlag(cmd *cobra.Command, id *uint64) {
	cmd.Flags().Uint64Var(id, "id", 0, "the `ID` from the list, for a session that has no name or shares it")
}

// findSessions returns the id of each name, or else the id that was given.
func findSessions(cmd *cobra.Command, names []string, id uint64) (*admin.Client, []uint64, error) {
	if (id == 0) == (len(names) == 0) {
		return nil, nil, errors.New("give either a name from `sluice sessions list`, or --id")
	}
	client, err := adminClient(cmd)
	if err != nil || id != 0 {
		return client, []uint64{id}, err
	}
	var ids []uint64
	for _, name := range names {
		found, err := client.SessionsNamed(cmd.Context(), name)
		switch {
		case err != nil:
			return nil, nil, err
		case len(found) == 0:
			return nil, nil, fmt.Errorf("no session is named %q; `sluice sessions list` shows those that there are", name)
		case len(found) > 1:
			var choices []string
			for _, s := range found[:min(len(found), 10)] {
				choices = append(choices, fmt.Sprintf("--id %d (user %q)", s.ID, sessionOwner(s)))
			}
			return nil, nil, fmt.Errorf("%d sessions are named %q; choose one with %s", len(found), name, strings.Join(choices, " or "))
		}
		ids = append(ids, found[0].ID)
	}
	return client, ids, nil
}

func sessionOwner(s broker.Session) string {
	if s.Tenant == "" {
		return s.User
	}
	return s.Tenant + "/" + s.User
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func wholeSeconds(seconds float64) string {
	if seconds < 1 {
		return ""
	}
	return (time.Duration(seconds) * time.Second).String()
}
