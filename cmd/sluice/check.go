package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"sluice/gateway/backlog"
	"sluice/gateway/conf"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Check a config without running it",
		Long: `Check a config, the files that it names, and that it would strand no message in
the buffer. It prints FILE:LINE:COLUMN and what is wrong for every fault, and exits
with 1 if there is any. It contacts no broker, and is safe beside a running gateway.`,
		Example: "  sluice check -c plant-7.yaml",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := conf.Load(configFlag(cmd))
			if err != nil {
				return err
			}
			printProblems(cmd.ErrOrStderr(), cfg.Warnings)
			if err := backlog.Check(cmd.Context(), cfg); errors.Is(err, backlog.ErrUnchecked) {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", printable(err.Error()))
			} else if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s is valid: %d ingress, %d egress, %s\n",
				printable(cmp.Or(cfg.File, "there is no "+conf.DefaultFile+"; the built-in config")),
				len(cfg.Ingress), len(cfg.Egress), count(len(cfg.Routes), "route"))
			return nil
		},
	}
}
