package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/gateway/status"
)

func lossesCommand() *cobra.Command {
	list := printingLosses("Nothing is recorded as lost.", listLosses, &cobra.Command{
		Use:     "list",
		Short:   "List what has expired, been dropped or been damaged since the last clearing",
		Example: "  sluice losses list",
	})
	clearing := func(ctx context.Context, client *admin.Client) ([]status.Loss, error) { return client.ClearLosses(ctx) }
	cmd := group("losses", "List and clear the record of lost messages", list, printingLosses("There was nothing to clear.", clearing, &cobra.Command{
		Use:     "clear",
		Short:   "End the findings of what has been lost so far, and list it a last time",
		Example: "  sluice losses clear",
	}))
	addAdminFlag(cmd)
	return cmd
}

func listLosses(ctx context.Context, client *admin.Client) ([]status.Loss, error) {
	s, err := client.Status(ctx)
	return s.Losses, err
}

func printingLosses(none string, ask func(context.Context, *admin.Client) ([]status.Loss, error), cmd *cobra.Command) *cobra.Command {
	cmd.Args = arguments(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := adminClient(cmd)
		if err != nil {
			return err
		}
		losses, err := ask(cmd.Context(), client)
		if err != nil {
			return err
		}
		printLosses(cmd.OutOrStdout(), losses, none)
		return nil
	}
	return cmd
}

func printLosses(w io.Writer, losses []status.Loss, none string) {
	if len(losses) == 0 {
		fmt.Fprintln(w, none)
		return
	}
	t := newTable(w, "KIND", "OF", "COUNT", "FIRST", "LAST")
	for _, loss := range losses {
		t.row(loss.Kind, loss.Name, loss.Count, loss.First.Local().Format(time.DateTime), loss.Last.Local().Format(time.DateTime))
	}
	t.end()
}
