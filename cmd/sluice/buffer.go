package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/backlog"
	"sluice/internal/config"
)

func bufferCommand() *cobra.Command {
	return group("buffer", "Work on the buffer of a stopped gateway", verifyCommand(), releaseCommand())
}

func verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify",
		Short: "Read the whole buffer and report any damage",
		Long: `Read every record in the buffer against its checksum, and change nothing.
It exits with 1 if any is damaged. The gateway must be stopped.`,
		Example: "  sluice buffer verify -c /etc/sluice/sluice.yaml",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := peekConfig(cmd, "data", "buffer")
			if err != nil {
				return err
			}
			var done, total atomic.Int64
			began := time.Now()
			stop := showProgress(cmd.ErrOrStderr(), func() string { return "read " + bytesDone(done.Load(), total.Load(), time.Since(began)) })
			report, err := backlog.Verify(cfg, func(read, all int64) error {
				done.Store(read)
				total.Store(all)
				return cmd.Context().Err()
			})
			stop()
			if errors.Is(err, context.Canceled) {
				return errors.New("interrupted; nothing was changed")
			} else if err != nil {
				return err
			}
			var messages uint64
			for _, n := range report.Messages {
				messages += n
			}
			w := cmd.OutOrStdout()
			fmt.Fprintf(w, "Read %s in %s (%v).\n", count(messages, "sound message"), count(report.Segments, "segment"), config.Size(report.Bytes))
			if report.TornBytes > 0 {
				fmt.Fprintln(w, "The last write was cut short. It was never acknowledged, and the next start sets it aside.")
			}
			for _, damage := range report.Damage {
				fmt.Fprintln(w, printable(damage.String()))
			}
			if len(report.Damage) > 0 {
				return errors.New("the buffer is damaged; the gateway will start and deliver the rest, but check the disk")
			}
			fmt.Fprintln(w, "No damage.")
			return nil
		},
	}
}

func releaseCommand() *cobra.Command {
	var route string
	cmd := &cobra.Command{
		Use:   "release EGRESS",
		Short: "Delete the backlog of an egress or a route that was removed",
		Long: `Give up, for good, the messages that wait for an egress or a route that has been
taken out of the config. Otherwise a removed route's messages are still delivered, and
a removed egress's wait until it is put back. The gateway must be stopped.`,
		Example: `  sluice buffer release old-core
  sluice buffer release core --route alarms`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := peekConfig(cmd, "data", "buffer")
			if err != nil {
				return err
			}
			released, err := backlog.Release(cmd.Context(), cfg, args[0], route)
			switch {
			case err != nil:
				return err
			case route != "":
				fmt.Fprintf(cmd.OutOrStdout(), "Released what route %q left for egress %q.\n", route, args[0])
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "Released %s that waited for egress %q.\n", count(released, "message"), args[0])
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&route, "route", "", "give up only what came by the route of this `NAME`")
	return cmd
}
