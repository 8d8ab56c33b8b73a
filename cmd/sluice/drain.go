package main

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/gateway/status"
)

func drainCommand() *cobra.Command {
	var timeout time.Duration
	var ignoreSubscribers bool
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Take no more messages, deliver all that waits, and stop the gateway",
		Long: `Retire a gateway. It pushes every publisher back, delivers all that it has acknowledged,
and exits with 0. Meanwhile this says how much is left, and what is in the way. After
the timeout, or if this command is interrupted, the gateway takes messages again.

Embedded logs and retained messages stay in the data folder.`,
		Example: "  sluice drain --timeout 1h && systemctl disable sluice",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			var latest atomic.Pointer[status.Drain]
			stop := showProgress(cmd.ErrOrStderr(), func() string { return describeDrain(latest.Load()) })
			err = client.Drain(cmd.Context(), timeout, ignoreSubscribers, func(d status.Drain) { latest.Store(&d) })
			stop()
			switch {
			case err != nil && cmd.Context().Err() != nil:
				return errors.New("interrupted; the gateway takes messages again")
			case err != nil:
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "drained; the gateway is exiting, and takes messages again if it is started")
			return nil
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", admin.DrainTimeout, "give up after this long")
	cmd.Flags().BoolVar(&ignoreSubscribers, "ignore-subscribers", false, "do not wait for local subscribers to take what is queued for them")
	addAdminFlag(cmd)
	return cmd
}

func describeDrain(d *status.Drain) string {
	if d == nil {
		return "waiting for the gateway"
	}
	return strings.Join(append([]string{fmt.Sprintf("%d left", d.Left)}, d.Blockers...), " | ")
}
