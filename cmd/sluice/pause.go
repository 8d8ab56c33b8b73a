package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"sluice/gateway/status"
)

func pauseCommand() *cobra.Command {
	return pausing(true, "%s is paused; its messages wait on disk until `sluice resume %[1]s`\n", &cobra.Command{
		Use:   "pause EGRESS",
		Short: "Stop delivering to an egress",
		Long: `Stop delivering to an egress, as for work on its destination. It returns once nothing
is in flight. Messages are still taken, and wait on disk as in an outage. The pause
lasts through reloads and restarts, until sluice resume.`,
		Example: "  sluice pause core",
	})
}

func resumeCommand() *cobra.Command {
	return pausing(false, "%s is resumed\n", &cobra.Command{
		Use:     "resume EGRESS",
		Short:   "Deliver to a paused egress again",
		Example: "  sluice resume core",
	})
}

func pausing(on bool, outcome string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = arguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := adminClient(cmd)
		if err != nil {
			return err
		}
		if err := client.Pause(cmd.Context(), args[0], on); err != nil {
			return err
		}
		fmt.Fprint(cmd.OutOrStdout(), status.AtSite(fmt.Sprintf(outcome, args[0]), cmd.Flag("site").Value.String()))
		return nil
	}
	addAdminFlag(cmd)
	return cmd
}
