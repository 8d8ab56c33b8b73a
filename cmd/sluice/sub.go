package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/egress"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

func subCommand() *cobra.Command {
	var broker brokerFlags
	var format string
	var count uint
	var topics bool
	cmd := &cobra.Command{
		Use:   "sub [FILTER...]",
		Short: "Subscribe over MQTT, and print a message a line",
		Long:  "Subscribe over MQTT, and print a message a line. The default filter is #, which is everything.",
		Example: `  sluice sub 'telemetry/#' --verbose
  sluice sub 'reply/+' --count 1 --format json`,
		RunE: func(cmd *cobra.Command, filters []string) error {
			if len(filters) == 0 {
				filters = []string{"#"}
			}
			var subs []mqtt.Subscription
			for _, filter := range filters {
				if err := message.CheckFilter(filter); err != nil {
					return err
				}
				subs = append(subs, mqtt.Subscription{Filter: filter, QoS: broker.qos})
			}
			out, err := newItemPrinter(cmd.OutOrStdout(), format)
			if err != nil {
				return err
			}
			out.topics = topics
			ctx, finish := context.WithCancelCause(cmd.Context())
			defer finish(nil)
			c, err := broker.dial(cmd, printUpTo(ctx, finish, out, count))
			if err != nil {
				return err
			}
			if err := c.Subscribe(subs...).Wait(ctx); err != nil && ctx.Err() == nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "subscribed to %s at %s\n", printable(strings.Join(filters, " ")), broker.address)
			select {
			case <-c.Done():
				if ctx.Err() == nil {
					return fmt.Errorf("%s: %w", broker.address, c.Err())
				}
			case <-ctx.Done():
				_ = sayGoodbye(c) // at worst, a queue gives what was printed to another consumer too
			}
			if err := context.Cause(ctx); cmd.Context().Err() == nil && !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		},
	}
	broker.add(cmd)
	cmd.Flags().StringVar(&format, "format", "payload", "payload or json")
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` messages")
	cmd.Flags().BoolVarP(&topics, "verbose", "v", false, "print each message's topic before its payload")
	return cmd
}

// printUpTo acknowledges only what it has printed, so that a queue keeps the rest.
// A count of zero is no limit.
func printUpTo(ctx context.Context, finish context.CancelCauseFunc, out *itemPrinter, count uint) func(*mqtt.Client, *mqtt.Publish) {
	var printed uint
	return func(c *mqtt.Client, p *mqtt.Publish) {
		if ctx.Err() != nil {
			return
		}
		m := &p.Message
		m.Time = time.Now().UnixNano()
		if err := errors.Join(out.print(&egress.Item{Message: m, Topic: m.Topic}), out.Flush()); err != nil {
			finish(err)
			return
		}
		c.Ack(m.QoS, p.ID)
		printed++
		if printed == count {
			finish(nil)
		}
	}
}
