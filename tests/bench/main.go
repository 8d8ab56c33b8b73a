// Bench measures Sluice beside its peers, and writes what it finds into the manual.
//
// The contenders of a scenario take turns, each on a fresh server, and a figure is
// the median of its runs. So a ratio holds even if the machine's speed drifts. Each
// scenario runs in a process of its own, so one that fails costs no other its results.
// It asks for Linux, an otherwise idle machine, and a TMPDIR on the disk to be measured.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"sluice/internal/config"
	"sluice/tests/harness"
)

// A scenario owns the block of the manual that has its name. The block holds about, then
// whatever run shows, then the rows that run returns. A scenario that gives neither has
// no block, and publishes its rows in tables that it shares.
type scenario struct {
	name, about string
	run         func(*bench) []row
}

var scenarios = []scenario{
	deviceToKafka, toKafkaOnceASecond,
	ingest, sustained, latency, payloads, scale, idle, receiveMemory, rules, remembering, stories, codecs, guarded, encryption, protocols, remoteWrite, syslogLines, polling, opcuaChanges, fanOut, backlogs, wear,
	toKafka, rabbitMQ, toPulsar, rocketMQ, activeMQ, toGRPC, toZeroMQ, webhook, toS3, toPostgres, badLine, metered, managedIdle, rollout, sites, takeover,
}

// A bench is the settings of this run, and the scope of the scenario in hand.
type bench struct {
	harness.T
	program   harness.Scope
	duration  time.Duration
	runs      int
	backlog   config.Size
	printOnly bool

	scenario string
	shown    []string
}

// scenarioVariable names the scenario that this process was started to run.
const scenarioVariable = "SLUICE_BENCH_SCENARIO"

func main() {
	b := &bench{backlog: 10e9}
	b.T = &b.program
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "how long a run is measured; some scenarios take a multiple")
	flag.IntVar(&b.runs, "runs", 3, "how many runs each contender has")
	flag.Func("backlog", "the `size` to restart on (default 10GB)", func(s string) error { return b.backlog.UnmarshalText([]byte(s)) })
	flag.BoolVar(&b.printOnly, "print", false, "print the results, and leave the manual as it is")
	flag.Usage = usage
	flag.Parse()
	if b.runs < 1 || b.duration <= 0 {
		refuse("-runs and -duration must be above zero")
	}

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if addr := os.Getenv(webhookVariable); addr != "" {
		b.Fatalf("%v", serveWebhook(addr))
	}
	if name := os.Getenv(scenarioVariable); name != "" {
		defer context.AfterFunc(interrupted, func() { b.program.Fatalf("interrupted") })()
		b.runScenario(named(name))
		return
	}
	chosen := scenarios
	if flag.NArg() > 0 {
		chosen = nil
	}
	for _, name := range flag.Args() {
		chosen = append(chosen, named(name))
	}
	b.runAll(interrupted, chosen)
}

func named(name string) scenario {
	i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
	if i < 0 {
		refuse("no scenario is named %q", name)
	}
	return scenarios[i]
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: bench [flags] [scenario ...]")
	flag.PrintDefaults()
	for _, s := range scenarios {
		summary, _, _ := strings.Cut(s.about, ". ")
		fmt.Fprintf(os.Stderr, "  %-11s %s\n", s.name, strings.TrimSuffix(summary, "."))
	}
}

func refuse(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	usage()
	os.Exit(2)
}

// runAll takes a missed target as a result, not as a failure.
func (b *bench) runAll(ctx context.Context, chosen []scenario) {
	defer harness.Close()
	if _, err := os.Stat(pages[0]); err != nil && !b.printOnly {
		b.Fatalf("%v; run this at the top of the repository, or with -print", err)
	}
	b.usePeers()
	self, err := os.Executable()
	b.must(err)
	env := append(os.Environ(), "SLUICE_BINARY="+harness.Binary(b))
	var printed strings.Builder
	var failed []string
	for _, s := range chosen {
		fmt.Printf("## %s\n\n", s.name)
		cmd := exec.CommandContext(ctx, self, os.Args[1:len(os.Args)-flag.NArg()]...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(env, scenarioVariable+"="+s.name), io.MultiWriter(os.Stdout, &printed), os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		if needsLine(s) {
			cmd.SysProcAttr = ownNetwork()
		}
		began := time.Now()
		if err := cmd.Run(); err != nil {
			b.Logf("%s failed: %v", s.name, err)
			failed = append(failed, s.name)
		}
		b.Logf("%s took %v\n", s.name, time.Since(began).Round(time.Second))
	}
	fmt.Print(verdict(printed.String()))
	if len(failed) > 0 {
		b.Fatalf("These did not finish, and keep their earlier figures: %s", strings.Join(failed, " "))
	}
}

func (b *bench) runScenario(s scenario) {
	defer harness.Close()
	b.scenario = s.name
	b.within(func() {
		rows := s.run(b)
		if len(rows) > 0 {
			b.show(rowsHead + formatRows(rows))
		}
		if len(b.shown) > 0 {
			b.publish(block{name: s.name, text: paragraphs(s.about, paragraphs(b.shown...), b.provenance())})
		}
	})
}
