package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/buffer"
	"sluice/gateway/admin"
	"sluice/gateway/status"
	"sluice/internal/config"
)

func statusCommand() *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether messages are flowing and, if not, why",
		Example: `  sluice status
  sluice status --watch
  sluice status --json | jq .egress.core.backlog
  sluice status --admin 10.0.0.7:9600`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			if watch {
				watchStatus(cmd.Context(), cmd.OutOrStdout(), client, asJSON)
				return nil
			}
			status, err := client.Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), status)
			}
			printStatus(cmd.OutOrStdout(), status, time.Now())
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print everything, as JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it anew each second, until interrupted")
	addAdminFlag(cmd)
	return cmd
}

// watchStatus outlasts a restart of the gateway. A terminal shows the latest status, and
// anything else gets one after another.
func watchStatus(ctx context.Context, w io.Writer, client *admin.Client, asJSON bool) {
	screen := screen{w: w}
	for tick := time.Tick(time.Second); ; {
		var frame strings.Builder
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		status, err := client.Status(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && asJSON:
			_ = printJSON(&frame, map[string]string{"error": err.Error()}) // text always has a JSON form
		case err != nil:
			fmt.Fprintln(&frame, "NO ANSWER:", printable(err.Error()))
		case asJSON:
			_ = printJSON(&frame, status) // it came as JSON
		default:
			printStatus(&frame, status, time.Now())
		}
		if isTerminal(w) && !asJSON {
			screen.draw(frame.String())
		} else {
			fmt.Fprintln(w, frame.String())
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// printVerdict says whether messages are flowing and, if not, why and what to do. It
// returns the findings that it has left unsaid.
func printVerdict(w io.Writer, s *status.Status, now time.Time) (rest []status.Finding) {
	var lead string
	v, joint := s.Verdict, "; but "
	switch v.State {
	case status.Flowing:
		lead = fmt.Sprintf("Flowing: %s in, %s out", perSecond(v.In), perSecond(v.Out))
	case status.Holding:
		lead = fmt.Sprintf("Waiting: %s in, and %s on disk for delivery", perSecond(v.In), count(v.Backlog, "message"))
	case status.Idle:
		lead = "Idle: ready for messages, and none is waiting"
	case status.Discarding:
		lead, joint = "DISCARDING", ": "
	default:
		lead, joint = "NOT FLOWING", ": "
	}
	if v.Finding == nil || *v.Finding < 0 || *v.Finding >= len(s.Attention) {
		fmt.Fprintln(w, lead)
		return s.Attention
	}
	told := s.Attention[*v.Finding]
	if v.Level == status.Fault && told.Level != status.Fault {
		joint += "nothing is being delivered: "
	}
	printFinding(w, lead+joint, "  ", told, now)
	return slices.Delete(slices.Clone(s.Attention), *v.Finding, *v.Finding+1)
}

func printFinding(w io.Writer, lead, indent string, f status.Finding, now time.Time) {
	if !f.Since.IsZero() {
		f.What += fmt.Sprintf(" (for %s)", span(now.Sub(f.Since)))
	}
	if !f.Last.IsZero() {
		f.What += fmt.Sprintf(" (%s ago)", span(now.Sub(f.Last)))
	}
	fmt.Fprintln(w, lead+printable(f.What))
	if f.Cause != "" {
		fmt.Fprintln(w, indent+"Why: "+printable(f.Cause))
	}
	if f.Advice != "" {
		fmt.Fprintln(w, indent+"Do:  "+printable(f.Advice))
	}
}

func printStatus(w io.Writer, s *status.Status, now time.Time) {
	if s.Verdict.State == "" { // a site of an older version gives none
		s.Judge()
	}
	rest := printVerdict(w, s, now)
	fmt.Fprintln(w)
	fmt.Fprintln(w, printable(fmt.Sprintf("Site %s, Sluice %s, up %s", s.Site, s.Version, span(now.Sub(s.Started)))))
	fmt.Fprintf(w, "Buffer %v of %v", config.Size(s.Buffer.Bytes), config.Size(s.Buffer.MaxBytes))
	if s.Buffer.FullSeconds > 0 {
		fmt.Fprintf(w, ", and full in %s at this rate", seconds(s.Buffer.FullSeconds))
	}
	fmt.Fprintln(w)
	printKeys(w, s.Buffer)
	if m := s.Managed; m != nil && m.Config != "" {
		fmt.Fprintf(w, "Managed, with config %s of rollout %d\n", printable(m.Config), m.Number)
	} else if m != nil {
		fmt.Fprintln(w, "Managed, with no config from its hub")
	}
	if len(s.Certificates) > 0 && s.Certificates[0].Days >= 0 {
		first := s.Certificates[0]
		fmt.Fprintf(w, "Certificates are good for %s; %s expires first\n", count(int(first.Days), "more day"), printable(first.File))
	}
	if subs := s.Subscribers; subs.Subscriptions+subs.Queued+subs.Retained > 0 {
		fmt.Fprintf(w, "%s, with %d queued and %d retained\n", count(subs.Subscriptions, "subscription"), subs.Queued, subs.Retained)
	}
	fmt.Fprintln(w)

	t := newTable(w, "INGRESS", "TYPE", "LISTEN", "CONNECTIONS", "ACCEPTED", "RATE")
	for name, in := range sorted(s.Ingress) {
		t.row(name, in.Type, in.Listen, in.Connections, in.Accepted, perSecond(in.Rate))
	}
	t.end()
	fmt.Fprintln(w)

	t = newTable(w, "EGRESS", "TYPE", "STATE", "BACKLOG", "DELIVERED", "RATE", "DRAINS IN", "DEAD")
	for name, e := range sorted(s.Egress) {
		state, drain := "disconnected", ""
		if e.Paused {
			state = "paused"
		} else if e.Connected {
			state = "connected"
		}
		if e.DrainSeconds > 0 {
			drain = seconds(e.DrainSeconds)
		}
		t.row(name, e.Type, state, e.Waiting(), e.Delivered, perSecond(e.Rate), drain, e.Dead)
	}
	t.end()

	printRules(w, s)
	printTenants(w, s)
	printSites(w, s, now)

	if len(rest) > 0 {
		fmt.Fprintln(w, "\nNeeds attention:")
	}
	for _, f := range rest {
		printFinding(w, "  ", "    ", f, now)
	}
}

func printTenants(w io.Writer, s *status.Status) {
	if len(s.Tenants) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := newTable(w, "TENANT", "CONNECTIONS", "ACCEPTED", "PUSHED BACK", "BUFFER")
	for name, tenant := range sorted(s.Tenants) {
		t.row(name, tenant.Connections, tenant.Accepted, tenant.PushedBack, fmt.Sprint(config.Size(tenant.Buffer), " of ", config.Size(tenant.MaxBuffer)))
	}
	t.end()
}

func printKeys(w io.Writer, b status.Buffer) {
	for id, bytes := range sorted(b.KeyBytes) {
		switch id, size := printable(id), config.Size(bytes); {
		case id == buffer.Unencrypted && bytes > 0:
			fmt.Fprintf(w, "%v on disk is not encrypted\n", size)
		case id == buffer.Unencrypted:
		case id == b.Key:
			fmt.Fprintf(w, "Key %s encrypts %v, and all that is new\n", id, size)
		case bytes > 0:
			fmt.Fprintf(w, "Old key %s still encrypts %v\n", id, size)
		default:
			fmt.Fprintf(w, "Old key %s encrypts nothing, and can be taken out of the config\n", id)
		}
	}
}

// printRules lists the routes whose rules have dropped anything, or have anything in hand.
func printRules(w io.Writer, s *status.Status) {
	routes := maps.Clone(s.Routes)
	maps.DeleteFunc(routes, func(_ string, r status.Route) bool { return len(r.Dropped) == 0 && r.Backlog+r.Keys+r.Held == 0 })
	if len(routes) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := newTable(w, "ROUTE", "BACKLOG", "HELD", "KEYS", "DROPPED")
	for name, r := range sorted(routes) {
		var dropped []string
		for reason, n := range sorted(r.Dropped) {
			dropped = append(dropped, fmt.Sprintf("%d by %s", n, reason))
		}
		t.row(name, r.Backlog, r.Held, r.Keys, strings.Join(dropped, ", "))
	}
	t.end()
}

// printSites lists the edges of each link ingress.
func printSites(w io.Writer, s *status.Status, now time.Time) {
	for _, in := range sorted(s.Ingress) {
		if len(in.Sites) == 0 {
			continue
		}
		fmt.Fprintln(w)
		t := newTable(w, "SITE", "STATE", "LAST SEEN", "BACKLOG", "LAG", "RECEIVED", "SENT", "COMMANDS", "VERSION")
		for name, site := range sorted(in.Sites) {
			state, seen := "offline", "never"
			switch {
			case site.Connected:
				state = "on " + string(site.Transport)
			case site.Elsewhere != "":
				state = "at " + site.Elsewhere
			case s.Fleet != nil && s.Fleet.Sites[name].State == status.SiteRevoked:
				state = status.SiteRevoked
			case !site.Offline:
				state = "awaited"
			}
			if !site.LastSeen.IsZero() {
				seen = span(now.Sub(site.LastSeen)) + " ago"
			}
			backlog, lag := fmt.Sprint(site.Backlog), seconds(site.LagSeconds)
			if !site.Connected { // It has gone on taking messages since it last said.
				backlog, lag = "was "+backlog, ""
			}
			t.row(name, state, seen, backlog, lag,
				config.Size(site.BytesIn), config.Size(site.BytesOut), site.Commands, site.Version)
		}
		t.end()
	}
}

// span gives the two largest units of a duration, such as 3d4h or 1m30s.
func span(d time.Duration) string { return seconds(d.Seconds()) }

func seconds(total float64) string {
	switch s := int64(math.Round(max(total, 0))); {
	case s >= 24*3600:
		return fmt.Sprintf("%dd%dh", s/(24*3600), s/3600%24)
	case s >= 3600:
		return fmt.Sprintf("%dh%dm", s/3600, s/60%60)
	default:
		return (time.Duration(s) * time.Second).String()
	}
}

func perSecond(rate float64) string {
	if rate > 0 && rate < 10 {
		return fmt.Sprintf("%.1f/s", rate)
	}
	return fmt.Sprintf("%.0f/s", rate)
}

func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, name := range slices.Sorted(maps.Keys(m)) {
			if !yield(name, m[name]) {
				return
			}
		}
	}
}
