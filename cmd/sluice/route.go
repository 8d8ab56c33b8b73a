package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/rehearsal"
)

func routeCommand() *cobra.Command {
	return group("route", "Try a config's routes and rules", routeTestCommand())
}

func routeTestCommand() *cobra.Command {
	var in rehearsal.Input
	var cases, key string
	var headers []string
	cmd := &cobra.Command{
		Use:   "test {TOPIC [PAYLOAD] | --cases FILE}",
		Short: "Show what the routes would do with a message, or check a file of cases",
		Long: `Show which routes take a message, why the others do not, and what each destination
would get. With --cases, check a file of messages and expected results, and exit with
1 if any fails. Nothing is sent, and no gateway need be running.`,
		Example: `  sluice route test telemetry/pump-1/temp '{"severity":4}'
  sluice route test -H x-delay=5s cmd/plant-7/valve - < command.json
  sluice route test --cases cases.yaml`,
		Args: arguments(0, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (cases == "") == (len(args) == 0) {
				return errors.New("give either a topic and a payload, or --cases FILE; see `sluice route test --help`")
			}
			cfg, err := peekConfig(cmd, "routes", "site")
			if err != nil {
				return err
			}
			if cases != "" {
				return tryCases(cmd.OutOrStdout(), cfg.Rehearsal(), cases)
			}
			in.Topic, in.Payload, in.Headers = args[0], strings.Join(args[1:], ""), map[string]string{}
			if in.Payload == "-" {
				payload, err := io.ReadAll(interruptible(cmd.Context(), cmd.InOrStdin()))
				in.Payload = string(payload)
				if err != nil {
					return err
				}
			}
			if cmd.Flag("key").Changed {
				in.Key = &key
			}
			for _, header := range headers {
				name, value, ok := strings.Cut(header, "=")
				in.Headers[name] = value
				if !ok {
					return fmt.Errorf("%q is not a header; write NAME=VALUE", header)
				}
			}
			return tryMessage(cmd.OutOrStdout(), cfg.Rehearsal(), in)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cases, "cases", "", "check the cases in this YAML `FILE`")
	flags.StringArrayVarP(&headers, "header", "H", nil, "give the message a header, as `NAME=VALUE`")
	flags.BoolVar(&in.Base64, "base64", false, "the payload spells bytes in base64")
	flags.StringVar(&key, "key", "", "give the message this `KEY`")
	flags.StringVar(&in.Ingress, "ingress", "", "the `NAME` of the ingress that it comes by (default the first by name)")
	flags.StringVar(&in.Client, "client", "", "the `NAME` of its publisher")
	flags.StringVar(&in.Site, "site", "", "the `NAME` of the site where it first came in (default this one)")
	return cmd
}

func tryMessage(w io.Writer, site *rehearsal.Site, in rehearsal.Input) error {
	routes, err := site.Explain(in, time.Now())
	if err != nil {
		return err
	}
	linef := func(format string, args ...any) { fmt.Fprintln(w, printable(fmt.Sprintf(format, args...))) }
	for _, e := range routes {
		if e.WhyNot != "" {
			linef("%s: no, %s", e.Route, e.WhyNot)
			continue
		}
		linef("%s: matches", e.Route)
		for reason, n := range sorted(e.Dropped) {
			linef("  %s left out by %s", count(n, "message"), reason)
		}
		if e.MissingRows > 0 {
			linef("  a lookup finds no row for %s", count(e.MissingRows, "message"))
		}
		for _, o := range e.Outcomes {
			printOutcome(linef, o)
		}
		if len(e.Outcomes)+len(e.Dropped) == 0 {
			linef("  an earlier route already sends the same copy")
		}
	}
	return nil
}

func printOutcome(linef func(string, ...any), o rehearsal.Outcome) {
	if o.Dead != "" {
		linef("  to %s, a dead letter: %s", o.Egress, o.Dead)
		return
	}
	detail := func(name, value string) {
		if value != "" {
			linef("    %-8s %s", name, value)
		}
	}
	linef("  to %s, in lane %v", o.Egress, o.Lane)
	if o.At > 0 {
		detail("after", o.At.Round(time.Millisecond).String())
	}
	detail("topic", o.Topic)
	detail("key", string(o.Key))
	detail("site", o.Site)
	if o.Expire > 0 {
		detail("expire", o.Expire.String())
	}
	for name, value := range (&egress.Item{Message: o.Message}).Headers() {
		if name != message.HeaderID { // which only a buffer can give
			detail("header", name+": "+value)
		}
	}
	detail("payload", string(o.Message.Payload))
	if o.Encoder != nil {
		detail("", fmt.Sprintf("which is then encoded as %s, in %s", o.Encoder.Format, count(len(o.Encoded), "byte")))
	}
	if o.Recipient != nil {
		detail("", fmt.Sprintf("which is then encrypted for key %v", o.Recipient.ID()))
	}
}

func tryCases(w io.Writer, site *rehearsal.Site, file string) error {
	cases := rehearsal.Cases{Site: site}
	if _, err := config.Load(file, &cases); err != nil {
		return err
	}
	failed := 0
	for _, one := range cases.Cases {
		failures, verdict := cases.Try(one), "ok  "
		if len(failures) > 0 {
			failed, verdict = failed+1, "FAIL"
		}
		fmt.Fprintln(w, verdict, printable(one.Name))
		for _, failure := range failures {
			fmt.Fprintln(w, "      ", printable(failure))
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s failed", failed, count(len(cases.Cases), "case"))
	}
	fmt.Fprintln(w, count(len(cases.Cases), "case"), "passed")
	return nil
}
