package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
)

func consoleCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a link that opens the console and signs in",
		Long: `Print a link that opens the console and signs in. Whoever has the link has its
role for twelve hours.`,
		Example: "  sluice console\n  sluice console --role viewer",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := gatewayClient(cmd)
			if err != nil {
				return err
			}
			link, expires, err := client.ConsoleLink(cmd.Context(), admin.Role(role))
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), printableLines(link))
			fmt.Fprintf(cmd.ErrOrStderr(), "Whoever has this link is signed in as %s until %s.\n", role, expires.Local().Format(time.DateTime))
			return nil
		},
	}
	cmd.Flags().StringVar(&role, "role", string(admin.Admin), "sign in with this `ROLE`: viewer, operator or admin")
	addGatewayFlags(cmd)
	return cmd
}
