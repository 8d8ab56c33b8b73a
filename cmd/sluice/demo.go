package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"sluice/gateway/demo"
)

func demoCommand() *cobra.Command {
	var outage time.Duration
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Watch simulated devices publish through an outage, and count what arrives",
		Example: "  sluice demo\n  sluice demo --outage 20s",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if outage <= 0 || outage > time.Minute {
				return errors.New("--outage must be above zero, and a minute at most")
			}
			w := cmd.OutOrStdout()
			screen := demoScreen{w: w, live: isTerminal(w), peak: outage.Seconds() * demo.Devices * demo.Rate}
			result, err := demo.Run(cmd.Context(), outage, screen.show)
			screen.endRow()
			if errors.Is(err, context.Canceled) {
				return errors.New("the demo was interrupted")
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(w, demoCount, comma(result.Sent), comma(result.Arrived), result.Lost, result.Duplicated, result.Reordered)
			if err := result.Err(); err != nil {
				return err
			}
			fmt.Fprint(w, demoClosing)
			return nil
		},
	}
	cmd.Flags().DurationVar(&outage, "outage", 5*time.Second, "how long the core is away")
	return cmd
}

const demoOpening = `  %d devices --MQTT--> gateway --link--> core

Each device sends %d numbered messages a second. The gateway acknowledges one
only when it is on its disk. All of it runs here, in a temporary folder.
While it runs, its console is at %s (--outage 1m gives time to look).

          acknowledged   delivered    waiting on disk
`

const demoCount = `
Read back from the core's disk, and checked against what each device sent:

  sent %s, stored %s: %d lost, %d duplicated, %d out of order
`

const demoClosing = `
Next, start a gateway with "sluice run", publish to 127.0.0.1:1883, and read it
back with "sluice tail". "sluice console" prints a link to its console.
`

var demoCaptions = map[demo.Phase]string{
	demo.Steady:    "The core is up.",
	demo.Outage:    "The core has gone away. The devices do not notice.",
	demo.Drain:     "The core is back. The gateway redials, and sends the oldest first.",
	demo.Recovered: "Caught up.",
}

// A demoScreen gives each second of a phase one row. A terminal also sees the row
// change until its second is over.
type demoScreen struct {
	w    io.Writer
	live bool
	peak float64 // the backlog that the outage should leave

	row   string
	first demo.Progress // the row's
}

func (s *demoScreen) show(p demo.Progress) {
	if s.row == "" {
		fmt.Fprintf(s.w, demoOpening, demo.Devices, demo.Rate, p.Console)
	}
	newPhase := s.row == "" || p.Phase != s.first.Phase
	if newPhase || p.Elapsed-s.first.Elapsed >= time.Second {
		s.endRow()
		s.first = p
	}
	if newPhase {
		fmt.Fprintln(s.w, demoCaptions[p.Phase])
	}
	bar := strings.Repeat("█", min(int(24*float64(p.Waiting)/s.peak), 32))
	row := fmt.Sprintf("%7.1fs %13s %11s %10s %s", p.Elapsed.Seconds(), comma(p.Acked), comma(p.Delivered), comma(p.Waiting), bar)
	s.row = strings.TrimRight(row, " ")
	if s.live {
		fmt.Fprintf(s.w, "\r%-78s", s.row)
	}
}

func (s *demoScreen) endRow() {
	if s.live && s.row != "" {
		fmt.Fprintln(s.w)
	} else if s.row != "" {
		fmt.Fprintln(s.w, s.row)
	}
}

func comma(n int) string { return humanize.Comma(int64(n)) }
