package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"sluice/buffer"
	"sluice/egress"
	"sluice/egress/log"
	"sluice/gateway/conf"
	"sluice/gateway/replay"
	"sluice/internal/message"
	"sluice/routing"
)

const replayCommit = 1 << 20

// replayFlags are the flags of one `sluice replay`.
type replayFlags struct {
	from, to, site, match, topic string
	since, until                 time.Time
	dryRun, noRoutes             bool
}

func replayCommand() *cobra.Command {
	var r replayFlags
	var since, until string
	cmd := &cobra.Command{
		Use:   "replay SOURCE EGRESS",
		Short: "Send an S3 archive or an embedded log to an egress again",
		Long: "Send an S3 archive or an embedded log to an egress again, with each message's id, site and time.\n" +
			"The routes to that egress choose the messages and name their topics; if it has none, it gets them all.\n" +
			"The gateway may be running, and its own delivery is not disturbed.",
		Example: `  sluice replay cold core --since 2030-05-06T07:00Z --until 2030-05-06T09:00Z
  sluice replay archive core --since 2h --match 'alarms/#' --topic alarms.again`,
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			r.from, r.to = args[0], args[1]
			var sinceErr, untilErr error
			r.since, sinceErr = parseMoment("since", since)
			r.until, untilErr = parseMoment("until", until)
			switch err := cmp.Or(sinceErr, untilErr, message.CheckFilter(r.match)); {
			case err != nil:
				return err
			case !r.until.IsZero() && !r.since.Before(r.until):
				return errors.New("--since must be earlier than --until")
			case r.from == r.to:
				return errors.New("a replay into its own source would store every message twice; name another egress")
			}
			cfg, err := peekForSending(cmd, []string{r.to}, "routes", "egress."+r.from)
			if err != nil {
				return err
			}
			if typ := cfg.Egress[r.from].Type; typ == nil || typ != log.Type && !typ.Archives {
				return fmt.Errorf("%q cannot be replayed; name an egress of type s3 or log", r.from)
			}
			return r.run(cmd, cfg)
		},
	}
	cmd.Flags().StringVar(&since, "since", "", "only messages that first came in at this `TIME` or later; 2h is two hours ago")
	cmd.Flags().StringVar(&until, "until", "", "only messages that first came in before this `TIME`")
	cmd.Flags().StringVar(&r.site, "site", "", "only messages that first came in at this `SITE`")
	cmd.Flags().StringVar(&r.match, "match", "#", "only messages whose own topic matches this `FILTER`")
	cmd.Flags().StringVar(&r.topic, "topic", "", "send to this topic, a `TEMPLATE`, instead of the routes'")
	cmd.Flags().BoolVar(&r.noRoutes, "no-routes", false, "send every message as it is, without the routes' rules, topics or encrypt_for")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "count the messages that these flags choose, and send nothing")
	return cmd
}

// peekForSending is peekConfig for sending to these egresses, which needs the buckets that they offload to.
func peekForSending(cmd *cobra.Command, egresses []string, keys ...string) (*conf.Config, error) {
	cfg, err := peekConfig(cmd, "site", "data", "buffer")
	if err != nil {
		return nil, err
	}
	for _, name := range egresses {
		bucket, _ := cfg.OffloadBucket(name)
		keys = append(keys, "egress."+name, "egress."+cmp.Or(bucket.Name, name))
	}
	return peekConfig(cmd, keys...)
}

func parseMoment(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if reader, _ := parseFrom(text, time.Now()); !reader.Since.IsZero() {
		return reader.Since, nil
	}
	return time.Time{}, fmt.Errorf("--%s %q is not a time; write it like 2030-05-06T07:08:09Z, 2030-05-06, or 15m for so long ago", flag, text)
}

func (r *replayFlags) run(cmd *cobra.Command, cfg *conf.Config) (err error) {
	var read, routed, latest atomic.Int64
	if r.dryRun {
		if err := r.read(cmd.Context(), cfg, func(*message.Message) error { read.Add(1); return nil }); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s in %s, before the routes choose; nothing was sent\n", count(read.Load(), "message"), printable(r.from))
		return nil
	}
	sender, err := replay.Start(cfg, r.to, r.routes(cfg), version())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sender.Close()) }()
	stop := showSender(cmd, sender, func() string {
		if read.Load() == 0 {
			return "read 0"
		}
		return fmt.Sprintf("read %d, up to %s", read.Load(), time.Unix(0, latest.Load()).UTC().Format(time.RFC3339))
	})
	err = r.read(cmd.Context(), cfg, func(m *message.Message) (err error) {
		read.Add(1)
		latest.Store(m.Time)
		if sender.Add(m) {
			routed.Add(1)
		}
		if sender.Staged() >= replayCommit {
			_, err = sender.Submit(cmd.Context())
		}
		return err
	})
	// What was read before a fault in the source is still sent.
	err = errors.Join(err, sender.Finish(cmd.Context()))
	stop()
	fmt.Fprintf(cmd.OutOrStdout(), "read %s from %s, and delivered %d to %s\n", count(read.Load(), "message"), r.from, sender.Status().Delivered, r.to)
	if unrouted := read.Load() - routed.Load(); unrouted > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "%d matched no route to %s\n", unrouted, r.to)
	}
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; a second replay sends all of them again, under the same ids")
	}
	return err
}

func (r *replayFlags) routes(cfg *conf.Config) []routing.Config {
	routes := cfg.RoutesTo(r.to)
	if len(routes) == 0 || r.noRoutes {
		routes = []routing.Config{{Name: "replay", Match: r.match, To: []routing.Destination{{Egress: r.to}}}}
	}
	for _, route := range routes {
		for i := range route.To {
			route.To[i].Topic = cmp.Or(r.topic, route.To[i].Topic)
		}
	}
	return routes
}

// read visits the messages that the flags choose.
func (r *replayFlags) read(ctx context.Context, cfg *conf.Config, visit func(*message.Message) error) error {
	choose := func(item *egress.Item) error {
		m := item.Message
		at := time.Unix(0, m.Time)
		if at.Before(r.since) || !r.until.IsZero() && !at.Before(r.until) || r.site != "" && m.Site != r.site || r.match != "#" && !message.Match(r.match, m.Topic) {
			return nil
		}
		return visit(m)
	}
	if archive, err := cfg.Egress[r.from].Settings.Archive(); err != nil {
		return err
	} else if archive != nil {
		return archive.Read(ctx, r.site, r.since, r.until, choose)
	}
	dir, err := findLog(cfg, r.from)
	if err != nil {
		return err
	}
	var skipped uint64
	reader := log.Reader{Dir: dir, Since: r.since, Encryption: cfg.Buffer.Encryption, Skipped: func(d buffer.Damage) { skipped += d.Records }}
	err = reader.Read(ctx, choose)
	if err == nil && skipped > 0 {
		err = fmt.Errorf("skipped %s, damaged or dropped by retention ahead of the replay", count(skipped, "message"))
	}
	return err
}

// showSender shows how a sender is doing, and why it waits.
func showSender(cmd *cobra.Command, sender *replay.Sender, own func() string) (stop func()) {
	return showProgress(cmd.ErrOrStderr(), func() string {
		s := sender.Status()
		line := fmt.Sprintf("%s; delivered %d", own(), s.Delivered)
		if s.Cause != "" {
			line += "; waiting: " + s.Cause
		} else if len(s.Parked) > 0 {
			line += fmt.Sprintf("; waiting for the topic %s: %s", s.Parked[0].Topic, s.Parked[0].Reason)
		}
		return line
	})
}
