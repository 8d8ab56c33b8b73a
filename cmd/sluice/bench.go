package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"sluice/gateway/conf"
	"sluice/gateway/replay"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	benchDevices = 100
	benchChunk   = 256 // the most messages that are submitted, and so timed, together
	benchWarmUp  = time.Minute
)

// A bench is the flags of one `sluice bench`.
type bench struct {
	topic          string
	duration       time.Duration
	size           config.Size
	rate, inFlight int
}

type benchResult struct {
	Egress    string  `json:"egress"`
	Type      string  `json:"type"`
	Messages  int     `json:"messages"`
	Rate      float64 `json:"messages_per_second"`
	Bytes     float64 `json:"bytes_per_second"`
	P50       float64 `json:"p50_ms"`
	P90       float64 `json:"p90_ms"`
	P99       float64 `json:"p99_ms"`
	Max       float64 `json:"max_ms"`
	Cores     float64 `json:"cpu_cores"`
	CPUMicros float64 `json:"cpu_us_per_message"`
}

func benchCommand() *cobra.Command {
	var b bench
	var size string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "bench EGRESS...",
		Short: "Measure egresses under one load, which is written to the real destinations",
		Long: "Send the same load through each egress in turn, and print its rate, latency and CPU.\n" +
			"The messages are WRITTEN TO THE REAL DESTINATION, under a topic of their own, and stay there.",
		Example: `  sluice bench kafka rabbit                # the most that each takes
  sluice bench core --rate 2000 --size 1KiB  # latency at your own load`,
		Args: arguments(1, 64),
		RunE: func(cmd *cobra.Command, names []string) error {
			switch err := errors.Join(b.size.UnmarshalText([]byte(size)), message.CheckTopic(b.topic)); {
			case err != nil:
				return err
			case b.duration <= 0 || b.inFlight < 1 || b.rate < 0 || b.size > 16<<20:
				return errors.New("--duration and --in-flight must be above zero, --rate not below, and --size at most 16MiB")
			}
			cfg, err := peekForSending(cmd, names)
			if err != nil {
				return err
			}
			var results []benchResult
			for _, name := range names {
				var r benchResult
				r, err = b.run(cmd, cfg, name)
				if err != nil {
					break
				}
				results = append(results, r)
			}
			if len(results) == 0 {
				return err
			} else if asJSON {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), results))
			}
			t := newTable(cmd.OutOrStdout(), "EGRESS", "TYPE", "MESSAGES/S", "MB/S", "P50 MS", "P90 MS", "P99 MS", "MAX MS", "CPU CORES", "CPU US/MESSAGE")
			for _, r := range results {
				f := func(v float64, digits int) string { return strconv.FormatFloat(v, 'f', digits, 64) }
				t.row(r.Egress, r.Type, f(r.Rate, 0), f(r.Bytes/1e6, 2), f(r.P50, 1), f(r.P90, 1), f(r.P99, 1), f(r.Max, 1), f(r.Cores, 2), f(r.CPUMicros, 1))
			}
			t.end()
			return err
		},
	}
	cmd.Flags().StringVar(&b.topic, "topic", "sluice/bench", "the `TOPIC` to write to")
	cmd.Flags().DurationVar(&b.duration, "duration", 10*time.Second, "how long to send to each egress")
	cmd.Flags().StringVar(&size, "size", "256B", "the `SIZE` of a payload")
	cmd.Flags().IntVar(&b.rate, "rate", 0, "messages a second (default as many as the egress takes)")
	cmd.Flags().IntVar(&b.inFlight, "in-flight", 65536, "the most messages sent and not yet delivered")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// A chunk is messages that were submitted together.
type chunk struct {
	messages int
	due      time.Time
	passed   func(context.Context) error
	latency  time.Duration
}

func (b *bench) run(cmd *cobra.Command, cfg *conf.Config, name string) (r benchResult, err error) {
	route := routing.Config{Name: "bench", Match: b.topic, To: []routing.Destination{{Egress: name}}}
	sender, err := replay.Start(cfg, name, []routing.Config{route}, version())
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, sender.Close()) }()
	cmd.PrintErrf("writing to the real destination of %s, under the topic %s, for %v\n", name, printable(b.topic), b.duration)
	defer showSender(cmd, sender, func() string { return name })()

	// The first message pays for connecting, and finds a missing topic.
	add := b.load(sender)
	add(0)
	warming, cancel := context.WithTimeout(cmd.Context(), benchWarmUp)
	defer cancel()
	if err := sender.Finish(warming); errors.Is(err, context.DeadlineExceeded) {
		return r, fmt.Errorf("%s took no message in %v; mend what it waits for, or name a topic that exists with --topic", name, benchWarmUp)
	} else if err != nil {
		return r, err
	}

	began, cpu := time.Now(), cpuTime()
	chunks, err := b.drive(cmd.Context(), sender, add)
	elapsed, cpu := time.Since(began), cpuTime()-cpu
	if err == nil {
		err = sender.Finish(cmd.Context())
	}
	if err != nil {
		return r, err
	}
	r = summarize(chunks)
	r.Egress, r.Type, r.Rate = name, cfg.Egress[name].Type.Name, float64(r.Messages)/elapsed.Seconds()
	r.Bytes, r.Cores, r.CPUMicros = r.Rate*float64(b.size), cpu.Seconds()/elapsed.Seconds(), cpu.Seconds()*1e6/float64(r.Messages)
	return r, nil
}

// load returns a function that stages the nth message. A payload is JSON padded with
// random digits, so that it compresses about as readings do, and is the same in each run.
func (b *bench) load(sender *replay.Sender) func(n int) {
	random, digits := rand.New(rand.NewPCG(1, 1)), make([]byte, int(b.size)+1<<20)
	for i := range digits {
		digits[i] = '0' + byte(random.IntN(10))
	}
	var keys [benchDevices][]byte
	var clients [benchDevices]string // so that an egress in lockstep sends theirs side by side
	for i := range keys {
		keys[i], clients[i] = fmt.Append(nil, "device-", i), fmt.Sprint("sluice-bench-", i)
	}
	m := message.Message{Topic: b.topic, QoS: 1}
	return func(n int) {
		p := append(strconv.AppendInt(append(m.Payload[:0], `{"seq":`...), int64(n), 10), `,"pad":"`...)
		p = append(p, digits[random.IntN(1<<20):][:max(int(b.size)-len(p)-2, 0)]...)
		m.Payload, m.Key, m.Client = append(p, `"}`...)[:b.size], keys[n%benchDevices], clients[n%benchDevices]
		sender.Add(&m)
	}
}

// drive sends for the duration, and returns when all is delivered. The window opens as
// deliveries come back, so that a slow egress is not left with hours of backlog.
func (b *bench) drive(ctx context.Context, sender *replay.Sender, add func(int)) (chunks []chunk, err error) {
	group, ctx := errgroup.WithContext(ctx)
	flying, landed := make(chan chunk, 1<<16), make(chan int, 1<<16+2)
	group.Go(func() error {
		for c := range flying {
			if err := c.passed(ctx); err != nil {
				return err
			}
			c.latency, c.passed = time.Since(c.due), nil
			chunks = append(chunks, c)
			landed <- c.messages
		}
		return nil
	})
	group.Go(func() error {
		defer close(flying)
		began, sent, done := time.Now(), 0, 0
		for sent == 0 || time.Since(began) < b.duration {
			for len(landed) > 0 {
				done += <-landed
			}
			c := chunk{due: time.Now()}
			c.messages = min(benchChunk, 1+(1<<20)/int(b.size+1), b.window(sender, done, c.due.Sub(began))-(sent-done))
			var wake <-chan time.Time
			if b.rate > 0 {
				// Latency counts from when a message was due, or a stall would hide its own cost.
				c.due = began.Add(time.Duration(float64(sent) / float64(b.rate) * float64(time.Second)))
				if early := time.Until(c.due); early > 0 {
					c.messages, wake = 0, time.After(early)
				}
				c.messages = min(c.messages, 1+int(time.Since(c.due).Seconds()*float64(b.rate)))
			}
			if c.messages <= 0 {
				select {
				case n := <-landed:
					done += n
				case <-wake:
				case <-ctx.Done():
					return ctx.Err()
				}
				continue
			}
			for range c.messages {
				sent++
				add(sent)
			}
			var err error
			c.passed, err = sender.Submit(ctx)
			if err != nil {
				return err
			}
			select {
			case flying <- c:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	err = group.Wait()
	return chunks, err
}

// window is about a second's worth of deliveries. An egress that fills batches gets the
// whole window at once, since it would otherwise be measured waiting for them.
func (b *bench) window(sender *replay.Sender, done int, elapsed time.Duration) int {
	if sender.Lingers() {
		return b.inFlight
	}
	return int(min(float64(b.inFlight), max(benchChunk, float64(b.rate), float64(done)/max(elapsed.Seconds(), 0.001))))
}

func summarize(chunks []chunk) (r benchResult) {
	slices.SortFunc(chunks, func(a, b chunk) int { return cmp.Compare(a.latency, b.latency) })
	for _, c := range chunks {
		r.Messages += c.messages
	}
	percentile := func(share float64) float64 {
		i := 0
		for seen := chunks[0].messages; float64(seen) < share*float64(r.Messages); seen += chunks[i].messages {
			i++
		}
		return float64(chunks[i].latency) / float64(time.Millisecond)
	}
	r.P50, r.P90, r.P99, r.Max = percentile(0.5), percentile(0.9), percentile(0.99), percentile(1)
	return r
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
