package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
)

func deadCommand() *cobra.Command {
	cmd := group("dead", "Work on the messages that a destination will never take",
		deadListCommand(), deadShowCommand(),
		deadChangeCommand("retry", "Retried", "Send dead letters again, by today's routes and under their own ids", (*admin.Client).Retry),
		deadChangeCommand("drop", "Dropped", "Delete dead letters for good", (*admin.Client).Drop),
	)
	addAdminFlag(cmd)
	return cmd
}

type listedLetter struct {
	Egress string `json:"egress"`
	admin.Letter
}

func deadListCommand() *cobra.Command {
	var asJSON bool
	var limit int
	cmd := &cobra.Command{
		Use:   "list [EGRESS]",
		Short: "List dead letters, oldest first, with their reasons",
		Example: `  sluice dead list
  sluice dead list core --limit 0 --json | jq -r '.[].reason' | sort | uniq -c`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, egresses []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			if limit <= 0 {
				limit = math.MaxInt
			}
			letters, err := listLetters(cmd.Context(), client, egresses, limit)
			if err != nil {
				return err
			}
			if len(letters) > limit {
				letters = letters[:limit]
				defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the first %d; --limit 0 lists all.\n", limit)
			}
			w := cmd.OutOrStdout()
			switch {
			case asJSON:
				return printJSON(w, letters)
			case len(letters) == 0:
				fmt.Fprintln(w, "No dead letters.")
			default:
				t := newTable(w, "EGRESS", "NUMBER", "TIME", "TOPIC", "BYTES", "REASON")
				for _, l := range letters {
					t.row(l.Egress, l.Number, l.Time.Format(time.RFC3339), l.Topic, l.Size, l.Reason)
				}
				t.end()
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().IntVar(&limit, "limit", 100, "list at most `N`, or all if 0")
	return cmd
}

// listLetters reads the letters of the egresses, or of all, until it has more than enough.
func listLetters(ctx context.Context, client *admin.Client, egresses []string, enough int) ([]listedLetter, error) {
	if len(egresses) == 0 {
		status, err := client.Status(ctx)
		if err != nil {
			return nil, err
		}
		egresses = slices.Sorted(maps.Keys(status.Egress))
	}
	letters := []listedLetter{}
	for _, egress := range egresses {
		for after := uint64(0); len(letters) <= enough; {
			page, err := client.Letters(ctx, egress, after)
			if err != nil {
				return nil, err
			}
			if len(page) == 0 {
				break
			}
			for _, l := range page {
				letters, after = append(letters, listedLetter{egress, l}), l.Number
			}
		}
	}
	return letters, nil
}

func deadShowCommand() *cobra.Command {
	var asJSON, payloadOnly bool
	cmd := &cobra.Command{
		Use:   "show EGRESS NUMBER",
		Short: "Show one dead letter in full",
		Example: `  sluice dead show core 17
  sluice dead show core 17 --payload > message.bin`,
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, numbers, err := clientAndNumbers(cmd, args[1:])
			if err != nil {
				return err
			}
			l, err := client.Letter(cmd.Context(), args[0], numbers[0])
			w := cmd.OutOrStdout()
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(w, listedLetter{args[0], l})
			case payloadOnly && isTerminal(w):
				_, err = fmt.Fprintln(w, printable(string(l.Payload)))
				return err
			case payloadOnly:
				_, err = w.Write(l.Payload)
				return err
			}
			t := newTable(w, "Reason:", l.Reason)
			for _, field := range [][2]string{
				{"Time:", l.Time.Format(time.RFC3339)}, {"Route:", l.Route}, {"Lane:", l.Lane.String()}, {"ID:", l.ID},
				{"Site:", l.Site}, {"Client:", l.Client}, {"Topic:", l.Topic}, {"Key:", string(l.Key)},
			} {
				t.row(field[0], field[1])
			}
			for _, header := range l.Headers {
				t.row("Header:", header[0]+": "+header[1])
			}
			t.row("Payload:", string(l.Payload))
			t.end()
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the key and payload in base64")
	cmd.Flags().BoolVar(&payloadOnly, "payload", false, "print only the payload: its exact bytes, unless to a terminal")
	cmd.MarkFlagsMutuallyExclusive("json", "payload")
	return cmd
}

func deadChangeCommand(verb, done, short string, change func(*admin.Client, context.Context, string, ...uint64) (admin.Changed, error)) *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:     verb + " EGRESS (NUMBER... | --all)",
		Short:   short,
		Example: fmt.Sprintf("  sluice dead %s core 17 18\n  sluice dead %[1]s core --all", verb),
		Args:    arguments(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			if all == (len(args) > 1) {
				return errors.New("give either the letters' numbers, from `sluice dead list`, or --all")
			}
			client, numbers, err := clientAndNumbers(cmd, args[1:])
			if err != nil {
				return err
			}
			answer, err := change(client, cmd.Context(), args[0], numbers...)
			if err != nil && answer.Count == 0 {
				return err
			}
			if asJSON {
				return cmp.Or(printJSON(cmd.OutOrStdout(), answer), err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s.\n", done, count(answer.Count, "dead letter"))
			if answer.Retried != nil {
				printRetried(cmd, args[0], answer)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, verb+" all of the egress's dead letters")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the counts as JSON")
	return cmd
}

func printRetried(cmd *cobra.Command, egress string, answer admin.Changed) {
	if answer.Kept > 0 {
		verb := "stay"
		if answer.Kept == 1 {
			verb = "stays"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%d %s: %s\n", answer.Kept, verb, printable(answer.Reason))
		fmt.Fprintf(cmd.ErrOrStderr(), "`sluice dead list %s` gives each its reason.\n", egress)
	}
	if answer.Waiting > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Delivered so far: %d. Still on the way: %d. Any that cannot be delivered is a dead letter again.\n", answer.Delivered, answer.Waiting)
	}
}

func clientAndNumbers(cmd *cobra.Command, args []string) (*admin.Client, []uint64, error) {
	numbers := make([]uint64, len(args))
	for i, arg := range args {
		var err error
		numbers[i], err = strconv.ParseUint(arg, 10, 64)
		if err != nil {
			return nil, nil, fmt.Errorf("%q is not the number of a dead letter; `sluice dead list` shows them", arg)
		}
	}
	client, err := adminClient(cmd)
	return client, numbers, err
}
