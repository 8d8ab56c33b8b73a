package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"sluice/gateway/conf"
	"sluice/gateway/mosquitto"
)

func importCommand() *cobra.Command {
	return group("import", "Turn another broker's config into one of Sluice's", &cobra.Command{
		Use:   "mosquitto FILE",
		Short: "Print a config with a mosquitto.conf's listeners, TLS, passwords, ACLs, bridges and data",
		Long: `Print a config for Sluice. At its first start, the gateway takes over the retained
messages and sessions in mosquitto.db. What will differ is listed on standard error,
the most harmful first, and in comments at the top. It exits with 1 if the result does not pass
` + "`sluice check`" + ` on this machine, as when a file that it names is not here.`,
		Example: "  sluice import mosquitto /etc/mosquitto/mosquitto.conf > sluice.yaml",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			host, err := os.Hostname()
			if err != nil {
				return err
			}
			yaml, notes, err := mosquitto.Import(os.DirFS("/"), file, host)
			if err != nil {
				return err
			}
			if isTerminal(cmd.OutOrStdout()) {
				yaml = printableLines(yaml) + "\n"
			}
			if _, err := io.WriteString(cmd.OutOrStdout(), yaml); err != nil {
				return err
			}
			for _, note := range notes {
				fmt.Fprintln(cmd.ErrOrStderr(), printable(note))
			}
			_, err = conf.Parse("output", []byte(yaml))
			return err
		},
	})
}
