package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"sluice/buffer"
	"sluice/egress"
	"sluice/egress/log"
	"sluice/gateway/conf"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/sparkplug"
	"sluice/routing"
	"sluice/routing/codec"
)

func tailCommand() *cobra.Command {
	var from, format, name string
	var follow, raw bool
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Print the embedded log, whether or not Sluice is running",
		Example: `  sluice tail                               # every payload, oldest first
  sluice tail --from 15m --format json
  sluice tail --from end --follow`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			out, err := newItemPrinter(cmd.OutOrStdout(), format)
			if err != nil {
				return err
			}
			reader, err := parseFrom(from, time.Now())
			if err != nil {
				return err
			}
			cfg, err := peekConfig(cmd, "data", "egress", "buffer")
			if err != nil {
				return err
			}
			reader.Dir, err = findLog(cfg, name)
			if err != nil {
				return err
			}
			reader.Encryption = cfg.Buffer.Encryption
			if follow {
				reader.Idle = out.Flush
			}
			var skipped uint64
			reader.Skipped = func(d buffer.Damage) {
				skipped += d.Records
				cmd.PrintErrf("sluice: skipped %s after byte %d of %s\n", count(d.Records, "message"), d.Offset, printable(d.File))
			}
			show := out.print
			if !raw {
				show = decoding(cmd.Context(), cfg.Table(), out.print)
			}
			err = reader.Read(cmd.Context(), show)
			if follow && errors.Is(err, context.Canceled) {
				err = nil
			}
			if flushErr := out.Flush(); err == nil {
				err = flushErr
			}
			if err == nil && skipped > 0 {
				err = fmt.Errorf("skipped %s in all, damaged or dropped by retention ahead of this reader; the rest were printed", count(skipped, "message"))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "start", "`WHERE` to begin: start, end, a time, a duration ago or a message id")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for more at the end")
	cmd.Flags().BoolVar(&raw, "raw", false, "print a binary payload as it is, even if a route decodes its topic")
	cmd.Flags().StringVar(&format, "format", "payload", "payload, or json for an object a line")
	cmd.Flags().StringVar(&name, "egress", "", "the log's `NAME`, if the config has several")
	return cmd
}

// maxBirths bounds the bytes of Sparkplug births that are remembered for their aliases.
const maxBirths = 64 << 20

// decoding shows a binary payload as the config's routes decode it, if one does.
func decoding(ctx context.Context, routes *routing.Table, show func(*egress.Item) error) func(*egress.Item) error {
	births, size := map[string][]byte{}, 0
	env := &codec.Env{Retained: func(topic string) ([]byte, error) { return births[topic], nil }}
	return func(item *egress.Item) error {
		m := *item.Message
		if topic, ok := sparkplug.ParseTopic(m.Topic); ok && topic.Verb == sparkplug.Birth && isBinary(m.Payload) {
			size += len(m.Payload) - len(births[topic.Certificate()])
			if size > maxBirths {
				births, size = map[string][]byte{}, len(m.Payload)
			}
			births[topic.Certificate()] = slices.Clone(m.Payload)
		}
		if !isBinary(m.Payload) {
			return show(item)
		}
		m.Ingress = "" // the log does not keep it
		if decoded := routes.Decoded(ctx, env, &m); decoded != nil {
			m.Payload, m.ContentType = decoded, "application/json"
		}
		shown := *item
		shown.Message = &m
		return show(&shown)
	}
}

func isBinary(payload []byte) bool {
	return !utf8.Valid(payload) || slices.ContainsFunc(payload, func(c byte) bool { return c < ' ' && c != '\t' && c != '\r' && c != '\n' })
}

func parseFrom(from string, now time.Time) (log.Reader, error) {
	from = strings.TrimSpace(from)
	switch strings.ToLower(from) {
	case "start":
		return log.Reader{}, nil
	case "end":
		return log.Reader{End: true}, nil
	}
	if id, err := message.ParseID(from); err == nil {
		return log.Reader{ID: id}, nil
	}
	if ago, err := config.ParseDuration(strings.TrimSuffix(strings.ToLower(from), " ago")); err == nil {
		return log.Reader{Since: now.Add(-ago.Abs())}, nil
	}
	stamp := strings.Replace(strings.ToUpper(from), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, stamp, now.Location()); err == nil {
			return log.Reader{Since: t}, nil
		}
	}
	return log.Reader{}, fmt.Errorf("cannot start from %q; give start, end, a duration such as 15m, "+
		"a time such as 2030-05-06T07:08:09Z, or a message id%s", from, config.Suggest(from, []string{"start", "end"}))
}

// findLog returns the folder of the named log, or of the only one.
func findLog(cfg *conf.Config, name string) (string, error) {
	logs := slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Egress)), func(name string) bool { return cfg.Egress[name].Type != log.Type })
	switch {
	case len(logs) == 0:
		return "", fmt.Errorf("%s has no embedded log; add an egress of type log, and a route to it", cfg.File)
	case name == "" && len(logs) == 1:
		name = logs[0]
	case name == "":
		return "", fmt.Errorf("there are several logs; choose one of %s with --egress", strings.Join(logs, ", "))
	case !slices.Contains(logs, name):
		return "", fmt.Errorf("no log is named %q; choose one of %s", name, strings.Join(logs, ", "))
	}
	dir := log.Dir(string(cfg.Data), name)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no log at %s yet; start Sluice with this config, or name the config that it uses with -c", dir)
	}
	return dir, nil
}
