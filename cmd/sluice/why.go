package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"sluice/gateway/status"
)

func whyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "why CLIENT",
		Short: "Show what became of one client's connections and messages",
		Long: `Show when a client was last heard, why it was refused, how its connections ended, and
what became of its last messages. CLIENT is its client id or its user name. For a sender
that gives no name it is the ingress, and for one that fails before it gives one, its IP address.`,
		Example: `  sluice why pump-1
  sluice why pump-1 --json | jq .messages`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			story, err := client.Why(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), story)
			}
			printStory(cmd.OutOrStdout(), story, time.Now())
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print everything, as JSON")
	addAdminFlag(cmd)
	return cmd
}

func printStory(w io.Writer, s *status.Story, now time.Time) {
	ago := func(at time.Time) string { return span(now.Sub(at)) + " ago" }
	section := func(rows int, headings ...any) (t table) {
		if rows == 0 {
			return newTable(io.Discard)
		}
		fmt.Fprintln(w)
		return newTable(w, headings...)
	}
	printFinding(w, printable(s.Name)+": ", "  ", s.Answer, now)
	if s.Known {
		fmt.Fprintf(w, "\nLast heard %s, by %s: %d accepted, %d of them unrouted, and %d refused\n", ago(s.Heard), printable(s.Ingress), s.Accepted, s.Unrouted, s.Refused)
	}
	for _, f := range s.Totals {
		fmt.Fprintf(w, "  %d %s\n", f.Count, printable(f.What))
	}

	t := section(len(s.Messages), "PUBLISHED", "TOPIC", "COUNT", "WHAT BECAME OF IT")
	for _, m := range s.Messages {
		for _, f := range m.Fates {
			t.row(ago(m.Time), m.Topic, f.Count, f.What)
		}
	}
	t.end()

	t = section(len(s.Refusals), "REFUSED", "TIMES", "ADDRESS", "WHY")
	for _, r := range s.Refusals {
		t.row(ago(r.Time), r.Count, r.Address, r.Cause)
	}
	t.end()

	t = section(len(s.Connections), "CONNECTED", "FOR", "INGRESS", "USER", "ADDRESS", "HOW IT ENDED")
	for _, c := range s.Connections {
		t.row(ago(c.Since), span(cmp.Or(c.Ended, now).Sub(c.Since)), c.Ingress, c.User, c.Address, cmp.Or(c.Cause, "it is open"))
	}
	t.end()

	t = section(len(s.Sessions), "SESSION", "KIND", "WAITING", "SIZE", "SUBSCRIPTIONS")
	for _, session := range s.Sessions {
		var filters []string
		for _, f := range session.Subscriptions {
			filters = append(filters, f.Filter)
		}
		t.row(session.ID, session.Kind, session.Messages, humanize.IBytes(uint64(session.Bytes)), strings.Join(filters, " "))
	}
	t.end()
}
