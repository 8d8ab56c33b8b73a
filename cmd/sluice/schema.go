package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"sluice/gateway/conf"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the config, for an editor",
		Long: `Print the JSON Schema of the config. An editor that has the YAML language server
completes and explains the keys of a file whose first line is

  # yaml-language-server: $schema=sluice.schema.json`,
		Example: "  sluice schema > sluice.schema.json",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), conf.Schema)
			return err
		},
	}
}
