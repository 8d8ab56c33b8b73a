package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"sluice/gateway/backlog"
	"sluice/gateway/conf"
	"sluice/gateway/status"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Check a config without running it",
		Long: `Check a config and the files that it names. It prints FILE:LINE:COLUMN and what is
wrong for every fault, and exits with 1 if there is any. It warns of messages that wait
for an egress which the config lacks. It contacts no broker, and is safe beside a
running gateway.`,
		Example: "  sluice check -c plant-7.yaml",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadInForce(cmd)
			if err != nil {
				return err
			}
			printProblems(cmd.ErrOrStderr(), cfg.Warnings)
			stranded, err := backlog.Check(cmd.Context(), cfg)
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", printable(err.Error()))
			}
			for _, s := range stranded {
				warning := s.String()
				if cfg.File != "" {
					warning += " -c " + status.ShellWord(cfg.File)
				}
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", printable(warning))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s is valid: %d ingress, %d egress, %s\n",
				printable(cmp.Or(cfg.File, "there is no "+conf.DefaultFile+"; the built-in config")),
				len(cfg.Ingress), len(cfg.Egress), count(len(cfg.Routes), "route"))
			return nil
		},
	}
}
